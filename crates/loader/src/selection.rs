//! Which columns are read, and which a batch has.

use std::collections::{HashMap, HashSet};

use shardfeed_error::{Error, Result};
use shardfeed_manifest::Column;
use shardfeed_table::TOKENS;

use crate::config::{Form, LoaderConfig};
use crate::packing::Packing;

/// The columns of `schema` that are read.
pub(crate) fn select<'a>(
    schema: &'a [Column],
    config: &LoaderConfig,
    packing: &dyn Packing,
) -> Result<Vec<&'a Column>> {
    let Some(names) = config.stored_columns() else {
        return Ok(schema
            .iter()
            .filter(|column| packing.sequence_length().is_none() || column.name == TOKENS)
            .collect());
    };
    let by_name: HashMap<&String, &Column> = schema.iter().map(|column| (&column.name, column)).collect();
    names
        .iter()
        .map(|name| by_name.get(name).copied().ok_or_else(|| no_such_column(name, schema)))
        .collect()
}

pub(crate) fn no_such_column(name: &str, schema: &[Column]) -> Error {
    no_column_among(
        name,
        &schema.iter().map(|column| column.name.as_str()).collect::<Vec<_>>(),
    )
}

fn no_column_among(name: &str, known: &[&str]) -> Error {
    Error::usage(format!(
        "there is no column `{name}`; the columns are: {}",
        known.join(", ")
    ))
}

/// Those that are listed, or else stored; and then the rest of those that `From` and `Stack` make.
pub(crate) fn batch_columns<'a>(schema: &'a [Column], config: &'a LoaderConfig) -> Result<Vec<&'a str>> {
    let stacks = config
        .transforms
        .iter()
        .filter_map(|(_, transform)| transform.stack.as_ref());
    let stacked: HashSet<&String> = stacks.flat_map(|stacking| &stacking.columns).collect();
    // No tensor can hold it, so it comes only within its Stack.
    let is_left_to_stack = |column: &Column| {
        let can_have_nulls = config.form == Form::Arrow || config.is_by_sample(&column.name);
        column.nulls && !can_have_nulls && stacked.contains(&column.name)
    };
    let mut names: Vec<&str> = match &config.columns {
        Some(listed) => {
            let names = listed.iter().map(String::as_str);
            names.filter(|name| !config.accompanies_audio(name)).collect()
        }
        None => {
            let columns = schema.iter().filter(|column| !is_left_to_stack(column));
            columns.map(|column| column.name.as_str()).collect()
        }
    };
    for name in config.made_columns() {
        if !names.contains(&name.as_str()) {
            names.push(name);
        } else if config.columns.is_none() && !config.inputs_of(name).contains(&name.as_str()) {
            return Err(two_columns(name));
        }
    }
    match config
        .transforms
        .iter()
        .find(|(name, _)| !names.contains(&name.as_str()))
    {
        Some((name, _)) => Err(no_column_among(name, &names).within("transforms")),
        None => Ok(names),
    }
}

pub(crate) fn two_columns(name: &str) -> Error {
    Error::usage(format!("the batch would have two columns named `{name}`"))
        .with_hint("name each column once, and leave the data's own out with columns=[…]")
}
