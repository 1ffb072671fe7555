//! A table tells where each of its rows stood in the file.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use shardfeed_decode::{Decoder, Shard};
use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::{BadRows, Counts, Digest, Recipe, Rules};
use shardfeed_table::{Table, TableWriter, memory_file};

use crate::{POOL, download};

const ROWS: u64 = 30_000;

fn table_of(name: &str, bytes: &[u8], condition: Option<&str>, edit: fn(&mut Counts)) -> Result<Table> {
    let mut recipe = Recipe {
        on_bad_row: Some(BadRows::Skip),
        ..Recipe::default()
    };
    recipe.choice.condition = condition.map(str::to_owned);
    let file = memory_file()?;
    let key = Digest::of(b"");
    let writer = TableWriter::new(&file, "table")?;
    let shard = Shard {
        name,
        data: &mut download(bytes),
        companions: Vec::new(),
        recipe: &Default::default(),
    };
    let decoder = Decoder::new(&recipe, None, POOL.clone())?;
    let decoded = decoder.decode(shard, Some(&writer), &AtomicU64::new(0), &Cancel::default());
    let mut decoded = decoded?;
    edit(&mut decoded.counts);
    writer.finish(key, &decoded.blocks, &decoded.counts)?;
    Table::map(&file, key)
}

/// Each row's `id` is its number, and every `bad_every`-th is broken.
fn json(bad_every: u64) -> Vec<u8> {
    let line = |id| match id % bad_every {
        3 => "{broken\n".to_owned(),
        _ => format!("{{\"id\": {id}, \"text\": \"{id:90}\"}}\n"),
    };
    (0..ROWS).map(line).collect::<String>().into_bytes()
}

fn csv() -> Vec<u8> {
    let line = |id| format!("{id},x{id:90}{}\n", if id % 1000 == 999 { ",extra" } else { "" });
    ("id,text\n".to_owned() + &(0..ROWS).map(line).collect::<String>()).into_bytes()
}

fn parquet() -> parquet::errors::Result<Vec<u8>> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS as i64));
    let batch = RecordBatch::try_from_iter([("id", ids)])?;
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(1000));
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
    writer.write(&batch)?;
    writer.into_inner()
}

#[test]
fn rows_keep_their_numbers_whatever_is_left_out() {
    let files = [
        ("a.jsonl", json(777)),
        ("a.csv", csv()),
        ("a.parquet", parquet().unwrap()),
    ];
    let conditions = [None, Some("id % 5 = 1"), Some("id BETWEEN 4500 AND 6100 OR id > 28000")];
    for (name, bytes) in &files {
        for condition in conditions {
            let table = table_of(name, bytes, condition, |_| {}).unwrap();
            assert_eq!(table.source_rows(), ROWS, "{name} {condition:?}");
            assert!(table.block_sizes().len() > 1);
            for at in 0..table.block_sizes().len() {
                let block = table.block(at).unwrap();
                let ids = block["id"].as_primitive::<Int64Type>().values();
                for (row, id) in ids.iter().enumerate().step_by(37) {
                    assert_eq!(table.source_row(at, row).unwrap(), *id as u64, "{name} {condition:?}");
                }
            }
        }
    }
}

#[test]
fn a_table_of_release_1_tells_only_if_it_skipped_nothing() {
    let as_then = |counts: &mut Counts| {
        counts.source_rows = None;
        counts.rules = Rules::First;
    };
    let whole = table_of("a.jsonl", &json(1), None, as_then).unwrap();
    let in_first_block = whole.block(0).unwrap().num_rows() as u64;
    assert_eq!(whole.source_row(1, 2).unwrap(), in_first_block + 2);
    let gapped = table_of("a.jsonl", &json(777), None, as_then).unwrap();
    assert_eq!(gapped.source_rows(), ROWS);
    let error = gapped.source_row(0, 0).unwrap_err();
    assert!(error.to_string().contains("remove it from the cache"));
}
