//! Which samples a Loader's sources come to, as a state records it.

use std::ops::Range;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Digest, Manifest};

use crate::classes::SharedClasses;
use crate::config::LoaderConfig;
use crate::sources::split_of;

/// The rows of a source that its slice keeps, unless that is all.
pub(crate) fn sliced_rows(source: &Manifest, at: usize, config: &LoaderConfig) -> Result<Option<Range<u64>>> {
    let Some(slice) = config.slice_of(at)? else {
        return Ok(None);
    };
    let (_, split) = split_of(source)?;
    let rows: Option<u64> = split.shards().iter().map(|shard| split.files[shard.data].rows).sum();
    let rows = rows.ok_or_else(|| {
        Error::usage("under Streamed, a slice needs each shard's counts").with_hint(
            "use max_shards, or write them with `shardfeed prefetch SOURCE --count-only -o FILE` and open that",
        )
    })?;
    Ok(Some(slice.of(rows)).filter(|kept| *kept != (0..rows)))
}

pub(crate) struct Fingerprints {
    /// Of each source.
    pub each: Vec<String>,
    /// Of the samples that the user has listed.
    pub indices: Option<String>,
    /// The names of all classes, if the sources' own numbers are changed.
    classes: Vec<String>,
    is_mix: bool,
}

impl Fingerprints {
    /// The indices are part of them, for a checkpoint may load only those keys of a state that the new Loader has.
    pub(crate) fn new(sources: &[Arc<Manifest>], config: &LoaderConfig) -> Result<Self> {
        let indices = config.order.indices.as_ref();
        let indices = indices.map(|samples| Digest::of(bytemuck::cast_slice(samples)).to_string());
        let of_source = |(at, source): (usize, &Arc<Manifest>)| {
            let rows = sliced_rows(source, at, config)?.map(|rows| format!("rows={}:{}", rows.start, rows.end));
            let listed = indices.iter().map(|hash| format!("indices={hash}"));
            // Without counts, nothing says whether these change the rows.
            let reading = config
                .order
                .streamed
                .map(|_| serde_json::json!(source.recipe.reading).to_string());
            let narrowings = rows.into_iter().chain(listed).chain(reading);
            let narrowed = |wider: Digest, part| Digest::of_parts([wider.to_string(), part]);
            let whole = source.fingerprint(split_of(source)?.0)?;
            Ok(narrowings.fold(whole, narrowed).to_string())
        };
        let changes_labels =
            |classes: &SharedClasses| sources.iter().any(|source| classes.renumbering(source).is_some());
        let classes = SharedClasses::of(sources).filter(changes_labels);
        Ok(Self {
            each: sources.iter().enumerate().map(of_source).collect::<Result<_>>()?,
            classes: classes.iter().flat_map(SharedClasses::names).cloned().collect(),
            indices,
            is_mix: config.order.mix.is_some(),
        })
    }

    /// Of the first so many sources together.
    pub(crate) fn of_first(&self, sources: usize) -> String {
        if self.is_mix {
            Digest::of_parts(self.each[..sources].iter().chain(&self.classes)).to_string()
        } else {
            self.each[0].clone()
        }
    }

    pub(crate) fn of_all(&self) -> String {
        self.of_first(self.each.len())
    }
}
