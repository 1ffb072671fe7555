//! What a Loader's sources have in common: one schema and one tokenizer.

use std::collections::HashMap;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Manifest, Recipe, Split, merge_schemas};

use crate::config::LoaderConfig;
use crate::packing::Packing;
use crate::selection::select;

pub(crate) fn name_of(source: &Manifest) -> String {
    format!("`{}`", source.source.lines().next().unwrap_or_default())
}

/// A feed's manifest holds just the split that is read.
pub(crate) fn split_of(source: &Manifest) -> Result<(&str, &Split)> {
    let only = source.splits.first_key_value();
    let (name, split) = only.ok_or_else(|| Error::other(format!("{} has no split", name_of(source))))?;
    Ok((name, split))
}

/// The recipe that says how batches are packed and padded.
pub(crate) fn common_recipe(sources: &[Arc<Manifest>]) -> Result<&Recipe> {
    let first = sources.first().ok_or_else(|| Error::usage("a Mix needs a source"))?;
    Ok(&first.recipe)
}

/// The columns that the options ask for.
fn columns(source: &Manifest, config: &LoaderConfig, packing: &dyn Packing) -> Result<Vec<Column>> {
    let (name, split) = split_of(source)?;
    let schema = split.schema.as_deref();
    let schema = schema.ok_or_else(|| Error::other(format!("split `{name}` has not been counted")))?;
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
