//! What a Loader's sources have in common: one schema, one tokenizer and one fingerprint.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Digest, Manifest, merge_schemas};

use crate::classes::SharedClasses;
use crate::config::LoaderConfig;
use crate::packing::Packing;
use crate::selection::select;

pub(crate) fn name_of(source: &Manifest) -> String {
    format!("`{}`", source.source.lines().next().unwrap_or_default())
}

/// The columns that the options ask for.
fn columns(source: &Manifest, config: &LoaderConfig, packing: &dyn Packing) -> Result<Vec<Column>> {
    let split = source.split(&config.split)?;
    let schema = split.schema.as_deref().filter(|_| split.is_counted(&source.recipe));
    let schema = schema.ok_or_else(|| Error::other(format!("split `{}` has not been counted", config.split)))?;
    if config.order.mix.is_some() && split.rows == Some(0) {
        return Err(Error::usage("a source of a Mix must have samples"));
    }
    Ok(select(schema, config, packing)?.into_iter().cloned().collect())
}

fn tokenizer(source: &Manifest) -> String {
    let Some(tokenizer) = &source.recipe.tokenizer else {
        return "no tokenizer".into();
    };
    let digest = tokenizer
        .file("tokenizer.json")
        .map(|file| file.sha256.to_string())
        .unwrap_or_default();
    let task = tokenizer
        .tuning
        .task
        .map(|task| format!(" and the task {task:?}").to_lowercase());
    let most = tokenizer
        .tuning
        .max_length
        .map(|most| format!(" and max_length={most}"));
    format!(
        "the tokenizer sha256:{digest} with EOS {}{}{}",
        tokenizer.eos_id.map_or("none".into(), |id| id.to_string()),
        task.unwrap_or_default(),
        most.unwrap_or_default()
    )
}

fn by_name(columns: &[Column]) -> HashMap<&String, &Column> {
    columns.iter().map(|column| (&column.name, column)).collect()
}

/// The columns that are read, which all sources must have alike.
pub(crate) fn common_schema(
    sources: &[Arc<Manifest>],
    config: &LoaderConfig,
    packing: &dyn Packing,
) -> Result<Vec<Column>> {
    let [first, others @ ..] = sources else {
        return Err(Error::usage("a Mix needs a source"));
    };
    let columns_of = |source: &Manifest| {
        columns(source, config, packing).map_err(|error| {
            if others.is_empty() {
                error
            } else {
                error.within(name_of(source))
            }
        })
    };
    let differ = |ours: String, theirs: String, other: &Manifest| {
        Error::usage(format!(
            "the sources of a Mix must match: {} has {ours}, and {} has {theirs}",
            name_of(first),
            name_of(other)
        ))
    };
    let mut schema = columns_of(first)?;
    for other in others {
        if tokenizer(first) != tokenizer(other) {
            return Err(differ(tokenizer(first), tokenizer(other), other).with_hint("pass one tokenizer= for all"));
        }
        let theirs = columns_of(other)?;
        for name in schema.iter().map(|column| &column.name) {
            let [ours, theirs] = [first, other].map(|source| source.recipe.image_size.contains_key(name));
            if ours != theirs {
                let describe = |is_stored| format!("{} image_size for `{name}`", if is_stored { "an" } else { "no" });
                return Err(differ(describe(ours), describe(theirs), other).with_hint("prefetch all with --image-size"));
            }
        }
        let both = [by_name(&schema), by_name(&theirs)];
        for name in schema.iter().chain(&theirs).map(|column| &column.name) {
            let [ours, theirs] = both.each_ref().map(|columns| {
                let found = columns.get(name);
                found.map_or(format!("no column `{name}`"), |column| {
                    format!("`{name}` as {}", column.describe_type())
                })
            });
            if ours != theirs {
                return Err(differ(ours, theirs, other).with_hint("name the columns that they share with columns=[…]"));
            }
        }
        merge_schemas(&mut schema, &theirs);
    }
    Ok(schema)
}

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
