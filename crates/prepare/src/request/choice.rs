//! The options that choose rows, which a manifest or a daemon pins.

use std::collections::BTreeMap;

use arrow_array::new_empty_array;
use serde_json::Number;
use shardfeed_condition::{Condition, Values};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Choice, Column, Manifest};
use shardfeed_table::arrow_field;

use super::options::{Options, sorted};
use super::restated::differs;

const OPTIONS: [&str; 3] = ["where", "holdout", "holdout_key"];

pub(crate) fn parse(options: &Options) -> Result<Choice> {
    let keys = options
        .all("holdout_key")
        .iter()
        .flat_map(|names| names.split(','))
        .map(str::to_owned);
    let choice = Choice {
        condition: match options.all("where") {
            [] => None,
            [only] => Some(only.trim().to_owned()),
            several => Some(format!("({})", several.join(") AND ("))),
        },
        holdout: shares(options.all("holdout"))?,
        holdout_key: sorted(keys).unwrap_or_default(),
    };
    condition_of(&choice)?;
    choice.check_shares()?;
    Ok(choice)
}

pub(crate) fn condition_of(choice: &Choice) -> Result<Option<Condition>> {
    choice.condition.as_deref().map(Condition::parse).transpose()
}

fn shares(values: &[String]) -> Result<BTreeMap<String, Number>> {
    let mut shares = BTreeMap::new();
    for text in values.iter().flat_map(|list| list.split(',')) {
        let pair = text
            .split_once('=')
            .and_then(|(name, share)| Some((name.trim(), share_of(share.trim())?)));
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it));
        let Some((name, share)) = pair.filter(|(name, _)| is_name(name)) else {
            return Err(Error::usage(format!(
                "`{:.80}` is not a value for holdout",
                text.escape_debug().to_string()
            ))
            .with_hint(
                "give a split and its share, as in --holdout validation=0.05 or holdout={\"validation\": 0.05}",
            ));
        };
        if shares.insert(name.to_owned(), share).is_some() {
            return Err(Error::usage(format!("holdout names `{name}` twice")));
        }
    }
    Ok(shares)
}

fn share_of(text: &str) -> Option<Number> {
    Number::from_f64(text.replace('%', "e-2").parse().ok()?)
}

/// What is `asked` for may only repeat what `holder` has pinned.
pub(crate) fn require_same(asked: &Choice, pinned: &Choice, holder: &str) -> Result<()> {
    let differences = [
        asked.condition.is_some() && condition_of(asked)? != condition_of(pinned)?,
        !asked.holdout.is_empty() && asked.holdout != pinned.holdout,
        !asked.holdout_key.is_empty() && asked.holdout_key != pinned.holdout_key,
    ];
    let Some((name, _)) = OPTIONS.into_iter().zip(differences).find(|(_, differs)| *differs) else {
        return Ok(());
    };
    let values = [asked, pinned].map(|choice| serde_json::json!(choice).get(name).cloned());
    Err(differs(name, name, values, holder))
}

/// Takes the options out if they repeat what is pinned, and refuses them otherwise.
pub(crate) fn drop_restated(options: &mut Options, pinned: &Choice, holder: &str) -> Result<()> {
    require_same(&parse(options)?, pinned, holder)?;
    OPTIONS.iter().for_each(|name| options.remove(name));
    Ok(())
}

/// Refuses a choice that does not fit a manifest's schemas, if they have every column of the files.
pub(crate) fn check_against(choice: &Choice, manifest: &Manifest) -> Result<()> {
    let recipe = &manifest.recipe;
    let is_whole = recipe.columns.is_none() && !recipe.has_tokens() && recipe.choice.is_empty();
    let filled = manifest
        .splits
        .iter()
        .filter(|(_, split)| is_whole && split.rows > Some(0));
    filled
        .filter_map(|(name, split)| Some((name, split.schema.as_ref()?)))
        .try_for_each(|(name, schema)| {
            let holdout_key = if name == Choice::REST {
                choice.holdout_key.clone()
            } else {
                Vec::new()
            };
            check_columns(
                &Choice {
                    holdout_key,
                    ..choice.clone()
                },
                schema,
                &format!("the split `{name}`"),
            )
        })
}

/// Refuses a choice that does not fit `schema`, which has all of `holder`'s columns.
pub(crate) fn check_columns(choice: &Choice, schema: &[Column], holder: &str) -> Result<()> {
    let condition = condition_of(choice)?;
    let tested = condition.iter().flat_map(Condition::columns).map(|column| &column.path);
    if let Some(path) = tested
        .chain(&choice.holdout_key)
        .find(|path| find(schema, path).is_none())
    {
        return Err(no_such_column(choice, path, schema, holder));
    }
    let typed = |path: &str| {
        let field = find(schema, path)
            .flatten()
            .filter(|column| column.kind != Column::JSON && column.clash.is_none());
        // Text cells are typed file by file, so a number may be asked for as text.
        let empty = field
            .and_then(|column| arrow_field(column).ok())
            .map(|field| new_empty_array(field.data_type()));
        Ok(empty.map(|empty| {
            if empty.data_type().is_integer() {
                Values::spelled(empty)
            } else {
                Values::new(empty)
            }
        }))
    };
    condition.map_or(Ok(()), |condition| condition.evaluate(0, typed).map(drop))
}

/// `Some(None)` if only the values can tell whether it is there.
fn find<'a>(schema: &'a [Column], path: &str) -> Option<Option<&'a Column>> {
    let within = |column: &'a Column| match path.strip_prefix(&column.name)? {
        "" => Some(Some(column)),
        rest if column.kind == "struct" => find(&column.fields, rest.strip_prefix('.')?),
        rest => (rest.starts_with('.') && !column.is_numeric()).then_some(None),
    };
    schema.iter().filter_map(within).max_by_key(Option::is_some)
}

pub(crate) fn no_such_column(choice: &Choice, path: &str, schema: &[Column], holder: &str) -> Error {
    let known = paths(schema);
    let condition = condition_of(choice).ok().flatten();
    let in_condition = condition.as_ref().and_then(|condition| {
        let column = condition.columns().iter().find(|column| column.path == path)?;
        Some(condition.no_such_column(column, holder, &known))
    });
    in_condition.unwrap_or_else(|| {
        let known = known.join(", ");
        Error::usage(format!(
            "holdout_key: there is no column `{path:.80}` in {holder}; the columns are: {known:.1000}"
        ))
    })
}

fn paths(schema: &[Column]) -> Vec<String> {
    let of_column = |column: &Column| match &*column.kind {
        "struct" => paths(&column.fields)
            .into_iter()
            .map(|member| format!("{}.{member}", column.name))
            .collect(),
        _ => vec![column.name.clone()],
    };
    schema.iter().flat_map(of_column).collect()
}
