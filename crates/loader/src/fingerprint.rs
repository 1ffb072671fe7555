//! Which samples a Loader's sources come to, as a state records it.

use std::ops::Range;
use std::sync::Arc;

use shardfeed_error::Result;
use shardfeed_manifest::{Digest, Manifest};

use crate::classes::SharedClasses;
use crate::config::LoaderConfig;

/// The rows of a source that the slice keeps, unless that is all.
pub(crate) fn sliced_rows(source: &Manifest, config: &LoaderConfig) -> Result<Option<Range<u64>>> {
    let split = source.split(&config.split)?;
    let rows = split
        .shards()
        .iter()
        .filter_map(|shard| split.files[shard.data].rows)
        .sum();
    Ok(config
        .slice
        .map(|slice| slice.of(rows))
        .filter(|kept| *kept != (0..rows)))
}

pub(crate) fn hash_of_indices(config: &LoaderConfig) -> Option<String> {
    config
        .order
        .indices
        .as_ref()
        .map(|samples| Digest::of(bytemuck::cast_slice(samples)).to_string())
}

/// The indices are part of it, for a checkpoint may load only those keys of a state that the new Loader has.
pub(crate) fn fingerprint(sources: &[Arc<Manifest>], config: &LoaderConfig, indices: Option<&str>) -> Result<String> {
    let of_source = |source: &Arc<Manifest>| {
        let rows = sliced_rows(source, config)?.map(|rows| format!("rows={}:{}", rows.start, rows.end));
        let narrowings = rows.into_iter().chain(indices.map(|hash| format!("indices={hash}")));
        let narrowed = |wider: Digest, part| Digest::of_parts([wider.to_string(), part]);
        Ok(narrowings
            .fold(source.fingerprint(&config.split)?, narrowed)
            .to_string())
    };
    let mut each = sources.iter().map(of_source).collect::<Result<Vec<_>>>()?;
    let changes_labels = |classes: &SharedClasses| sources.iter().any(|source| classes.renumbering(source).is_some());
    each.extend(
        SharedClasses::of(sources)
            .filter(changes_labels)
            .iter()
            .flat_map(SharedClasses::names)
            .cloned(),
    );
    Ok(if config.order.mix.is_some() {
        Digest::of_parts(each).to_string()
    } else {
        each.swap_remove(0)
    })
}
