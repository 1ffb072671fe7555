//! Decides which dataset a rank's request means, and whether it may have it.

use shardfeed_error::{Error, Result};

use super::dataset::Dataset;
use super::registry::Engine;
use super::served::drop_pinned;
use crate::request::{DatasetSpec, Request, choice, sorted};

/// Who a rank is to an engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The one rank of the engine's process.
    Embedded,
    /// It has the daemon's own rights, and may open anything.
    Trusted,
    /// It gets only what is served.
    Guest,
}

impl Engine {
    pub(super) fn choose(&self, mut request: Request, access: Access) -> Result<Dataset> {
        // A daemon may have narrowed its manifest, and then its own options are the pinned ones.
        let is_served = self.serving().is_some_and(|served| served.is_named_by(&request));
        if let Some(manifest) = request.manifest.as_ref().filter(|_| !is_served) {
            choice::check_against(&choice::parse(&request.options)?, manifest)?;
            drop_pinned(&mut request.options, &manifest.recipe, "the manifest")?;
        }
        if let Some(served) = self.serving() {
            if is_served {
                if served.overlay(&mut request)? {
                    return Ok(served.dataset.clone());
                }
            } else if access == Access::Guest && served.has_samples_of(&request)? {
                return Ok(served.dataset.clone());
            } else {
                served.lend_routes(&mut request);
            }
        }
        if access == Access::Guest {
            return Err(Error::usage(
                "this daemon runs as another user, and serves only the dataset that it was started with",
            )
            .with_hint("leave out the source and the dataset options, or start the daemon with the same ones"));
        }
        if request.sources.is_empty() && request.manifest.is_none() {
            return Err(
                Error::usage("no dataset was named").with_hint("give the Loader a source, or set SHARDFEED_SOURCE")
            );
        }
        // The path of a manifest plays no part, so that ranks with different mounts share the work.
        let sources = if request.manifest.is_some() {
            Vec::new()
        } else {
            request.sources
        };
        Ok(self.dataset(DatasetSpec {
            manifest: request.manifest,
            must_repeat_manifest: !is_served,
            tokenizer_files: request.tokenizer_files,
            wanted_columns: request.columns.and_then(|names| sorted(names.into_iter())),
            offline: request.options.switch("offline")? && !self.settings().fetch.offline,
            ..DatasetSpec::parse(sources, &request.options)?
        }))
    }
}
