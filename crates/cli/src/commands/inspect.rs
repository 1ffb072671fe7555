//! `shardfeed inspect`

use arrow_cast::display::{ArrayFormatter, FormatOptions};
use bytesize::ByteSize;
use serde_json::{Map, Value, json};
use shardfeed_error::Result;
use shardfeed_prepare::{DatasetSpec, Inspection, Preview};

use super::inspect_mix;
use super::inspect_tokens::{self, Limits};
use super::prefetch::describe_counts;
use crate::arguments::Arguments;
use crate::console::{Console, counted};
use crate::signals::Signals;

const ROWS_SHOWN: usize = 3;
const CHARACTERS_SHOWN: usize = 100;

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let (sources, options) = arguments.required_dataset()?;
    DatasetSpec::parse(Vec::new(), &options)?;
    let signals = Signals::catch(&[])?;
    let engine = arguments.engine()?;
    let datasets = engine.datasets(&sources, &options, |spec| spec)?;
    if let Some(mix) = datasets.mix.clone() {
        let seq_len = options.number("seq_len", 1)?;
        return match signals.supervise(&engine, console, move || {
            inspect_mix::describe(&datasets, &mix, seq_len)
        }) {
            Ok(outcome) => outcome
                .and_then(|(value, text)| console.result(&value, &text))
                .map(|()| 0),
            Err(signal) => Ok(signal.exit_code()),
        };
    }
    let Inspection {
        manifest,
        previews,
        decisions,
    } = match signals.supervise(&engine, console, move || datasets.members[0].preview()) {
        Ok(outcome) => outcome?,
        Err(signal) => return Ok(signal.exit_code()),
    };
    let revision = manifest
        .revision
        .as_ref()
        .map(|revision| format!(" at {revision}"))
        .unwrap_or_default();
    let limits = Limits {
        max_length: manifest.recipe.max_length(),
        seq_len: options
            .number("seq_len", 1)?
            .or(manifest.best_fit.map(|fit| fit.seq_len)),
    };
    let mut splits = Map::new();
    let mut text = format!("{}{revision}\n", manifest.source);
    for preview in &previews {
        let rows = first_rows(preview)?;
        let seen = &preview.seen;
        text += &describe(preview, &rows);
        let whole = |count: Option<u64>| count.filter(|_| seen.shards().len() == preview.shards);
        let mut value = json!({
            "rows": whole(seen.rows),
            "tokens": whole(seen.tokens),
            "shards": preview.shards,
            "bytes": preview.bytes,
            "schema": seen.schema,
            "first_rows": rows,
        });
        if let Some(tokens) = &preview.tokens {
            let scope = if preview.shards > 1 { ", in the first shard" } else { "" };
            let (details, lines) = inspect_tokens::describe(tokens, &limits, scope);
            value["tokenized"] = details;
            text += &lines;
        }
        splits.insert(preview.name.clone(), value);
    }
    let decisions: Vec<String> = decisions.into_iter().map(|decision| decision.text).collect();
    if !decisions.is_empty() {
        text += &format!("\ndecisions:\n  {}\n", decisions.join("\n  "));
    }
    let value =
        json!({ "source": manifest.source, "revision": manifest.revision, "splits": splits, "decisions": decisions });
    console.result(&value, &text).map(|()| 0)
}

fn describe(preview: &Preview, rows: &[Map<String, Value>]) -> String {
    let mut facts = describe_counts(&preview.seen);
    if preview.seen.shards().len() < preview.shards {
        facts = vec![format!("{} in the first shard", facts.join(" and "))];
    }
    facts.push(counted(preview.shards as u64, "shard"));
    facts.extend(preview.bytes.map(|bytes| ByteSize(bytes).to_string()));
    let mut lines = vec![format!("\n{}: {}", preview.name, facts.join(", "))];
    let columns = || preview.seen.schema.iter().flatten();
    let width = columns()
        .map(|column| column.name.chars().count())
        .max()
        .unwrap_or(0)
        .min(CHARACTERS_SHOWN);
    lines.extend(columns().map(|column| {
        format!(
            "  {:width$}  {}",
            column.name,
            column.describe_clash().unwrap_or_else(|| column.describe_type())
        )
    }));
    for (number, row) in rows.iter().enumerate() {
        lines.push(format!("  row {number}"));
        lines.extend(row.iter().map(|(name, value)| {
            format!(
                "    {name:width$}  {}",
                value.as_str().unwrap_or("null").replace('\n', "\\n")
            )
        }));
    }
    lines.join("\n") + "\n"
}

/// Each value as text, cut short.
fn first_rows(preview: &Preview) -> Result<Vec<Map<String, Value>>> {
    let Some(block) = preview.table.as_ref().map(|table| table.block(0)).transpose()? else {
        return Ok(Vec::new());
    };
    let options = FormatOptions::default().with_null("null");
    let row = |row| {
        let columns = block
            .schema_ref()
            .fields()
            .iter()
            .zip(block.columns())
            .filter(|(field, _)| {
                preview
                    .seen
                    .schema
                    .iter()
                    .flatten()
                    .any(|column| column.name == *field.name())
            });
        let cells = columns.map(|(field, array)| {
            let shown =
                ArrayFormatter::try_new(array, &options).and_then(|formatter| formatter.value(row).try_to_string());
            let mut text = shown.unwrap_or_else(|_| format!("<{}>", array.data_type()));
            if let Some((cut, _)) = text.char_indices().nth(CHARACTERS_SHOWN) {
                text.replace_range(cut.., "…");
            }
            (
                field.name().clone(),
                if array.is_null(row) { Value::Null } else { text.into() },
            )
        });
        cells.collect()
    };
    Ok((0..block.num_rows().min(ROWS_SHOWN)).map(row).collect())
}
