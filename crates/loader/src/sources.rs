//! What a Loader's sources have in common: one schema and one vocabulary.

use std::collections::HashMap;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Manifest, Recipe, Split, merge_schemas};
use shardfeed_table::TOKENS;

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

/// The recipe that says how batches are packed and padded: the first of those that know most of the vocabulary.
pub(crate) fn common_recipe(sources: &[Arc<Manifest>]) -> Result<&Recipe> {
    Ok(&leader(sources)?.recipe)
}

fn leader(sources: &[Arc<Manifest>]) -> Result<&Manifest> {
    let ignorance = |source: &&Arc<Manifest>| match &source.recipe {
        recipe if !recipe.is_pretokenised() => 0,
        recipe if recipe.tokenizer.is_some() => 1,
        recipe if recipe.eos_id().is_some() => 2,
        _ => 3,
    };
    let first = sources.iter().min_by_key(ignorance);
    Ok(first.ok_or_else(|| Error::usage("a Mix needs a source"))?)
}

fn differ(ours: (&Manifest, String), theirs: (&Manifest, String)) -> Error {
    Error::usage(format!(
        "the sources of a Mix must match: {} has {}, and {} has {}",
        name_of(ours.0),
        ours.1,
        name_of(theirs.0),
        theirs.1
    ))
}

/// Refuses a source whose ids mean something else than the `leader`'s, as far as their manifests tell.
fn check_vocabulary(leader: &Manifest, other: &Manifest) -> Result<()> {
    let (ours, theirs) = (&leader.recipe, &other.recipe);
    let agrees = match &theirs.tokenizer {
        None if theirs.is_pretokenised() => {
            ours.has_tokens() && ours.task().is_none() && ours.max_length() == theirs.max_length()
        }
        _ => tokenizer(leader) == tokenizer(other),
    };
    if !agrees {
        let error = differ((leader, tokenizer(leader)), (other, tokenizer(other)));
        return Err(error.with_hint("give all the same tokenizer, eos_id, task and max_length"));
    }
    let Some(tokenizer) = ours.tokenizer.as_ref().filter(|_| theirs.is_pretokenised()) else {
        return Ok(());
    };
    if tokenizer.vocab_size.is_none() {
        let message = format!(
            "the ids of {} cannot be checked, for {} does not record the size of its vocabulary",
            name_of(other),
            name_of(leader)
        );
        return Err(Error::usage(message).with_hint("prefetch that source again, or upgrade its daemon"));
    }
    let mut files = split_of(other)?.1.files.iter();
    files.try_for_each(|file| tokenizer.check_ids(&file.name, file.largest_id))
}

/// A shard that has not been seen may have wider ids than those that have, unless the vocabulary rules that out.
fn allow_wide_ids(schema: &mut [Column], sources: &[Arc<Manifest>], recipe: &Recipe) {
    let stored = sources.iter().filter(|source| source.recipe.is_pretokenised());
    let mut splits = stored.flat_map(|source| source.splits.values());
    let has_unseen = |split: &Split| split.rows.is_none() || split.files.iter().any(|file| file.largest_id.is_none());
    let vocab_size = recipe.tokenizer.as_ref().and_then(|tokenizer| tokenizer.vocab_size);
    if vocab_size.is_none_or(|size| size > 1 << 16) && splits.any(has_unseen) {
        let ids = schema.iter_mut().filter(|column| column.name == TOKENS);
        ids.flat_map(|column| &mut column.fields)
            .for_each(|item| item.kind = "uint32".to_owned());
    }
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
        return match (source.recipe.is_pretokenised(), source.recipe.max_length()) {
            (false, _) => "no tokenizer".into(),
            (true, None) => "ids of its own".into(),
            (true, Some(most)) => format!("ids of its own and max_length={most}"),
        };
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
    let leader = leader(sources)?;
    sources.iter().try_for_each(|source| check_vocabulary(leader, source))?;
    let differ = |ours: String, theirs: String, other: &Manifest| differ((first, ours), (other, theirs));
    let mut schema = columns_of(first)?;
    for other in others {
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
                match found {
                    None => format!("no column `{name}`"),
                    Some(_) if name == TOKENS && leader.recipe.has_tokens() => format!("`{name}` as ids of any width"),
                    Some(column) => format!("`{name}` as {}", column.describe_type()),
                }
            });
            if ours != theirs {
                return Err(differ(ours, theirs, other).with_hint("name the columns that they share with columns=[…]"));
            }
        }
        merge_schemas(&mut schema, &theirs);
    }
    allow_wide_ids(&mut schema, sources, &leader.recipe);
    Ok(schema)
}
