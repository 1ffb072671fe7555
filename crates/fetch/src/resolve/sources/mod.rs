//! From a source to its files. No resolver downloads a shard.

mod absolute;
mod gather;
mod hub;
mod iceberg;
mod local;
mod manifest;
mod media;
mod presets;
mod resolver;

use shardfeed_error::{Error, Result};

pub use self::absolute::absolute_source;
pub use self::manifest::local_manifest;
pub use self::presets::torchvision_folder;
use self::resolver::Resolver;
use crate::redact::redact;
use crate::resolve::context::ListContext;
use crate::resolve::listing::Listing;

/// The first that claims a source has it. What none claims is plain files: paths, URLs and buckets.
const RESOLVERS: [&dyn Resolver; 4] = [&hub::Hub, &iceberg::Iceberg, &presets::Presets, &manifest::ManifestFile];

pub(super) fn list(cx: &ListContext) -> Result<Listing> {
    let sources = &cx.selection.sources;
    if sources.is_empty() || sources.iter().any(String::is_empty) {
        return Err(Error::usage("no source was given").with_hint("name one, or set SHARDFEED_SOURCE"));
    }
    let claimed = |source| RESOLVERS.into_iter().find(|resolver| resolver.claims(source));
    let Some((whole, resolver)) = sources.iter().find_map(|source| Some((source, claimed(source)?))) else {
        return gather::list(cx, sources);
    };
    if sources.len() > 1 && !(resolver.joins() && sources.iter().all(|source| resolver.claims(source))) {
        let message = format!(
            "`{}` is a dataset by itself, and cannot be joined to other sources",
            redact(whole)
        );
        return Err(Error::usage(message).with_hint("prefetch each on its own; to train on several, use shardfeed.Mix"));
    }
    resolver.list(cx, sources)
}
