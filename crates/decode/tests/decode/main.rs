//! What only the crate's own interface shows: cancelling, carried errors, progress, counting, and fuzzing.
//! `tests/formats/` checks the values end to end.

mod contract;
mod fuzz;
mod samples;
mod source_rows;

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use arrow_array::RecordBatch;
use shardfeed_decode::{Decoder, Input, Pool, Shard};
use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::{Counts, Digest, Recipe};
use shardfeed_table::{Table, TableWriter, arrow_schema, conform, memory_file};

static POOL: LazyLock<Pool> = LazyLock::new(Pool::default);

/// Gives its bytes a few at a time, as a download does.
struct Download<'a>(Cursor<&'a [u8]>);

impl Read for Download<'_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let len = out.len().min(7001);
        self.0.read(&mut out[..len])
    }
}

impl Input for Download<'_> {
    fn whole(&mut self) -> Result<File> {
        let mut file = memory_file()?;
        file.write_all(self.0.get_ref()).expect("memory takes the bytes");
        Ok(file)
    }
}

fn download(bytes: &[u8]) -> Download<'_> {
    Download(Cursor::new(bytes))
}

fn count(name: &str, data: &mut dyn Input, progress: &AtomicU64, cancel: &Cancel) -> Result<Counts> {
    let decoder = Decoder::new(&Recipe::default(), None, POOL.clone())?;
    Ok(decoder
        .decode(
            Shard {
                name,
                data,
                companions: Vec::new(),
                recipe: &Default::default(),
            },
            None,
            progress,
            cancel,
        )?
        .counts)
}

/// Decodes into a table and reads it back as a Loader would, in the shard's own schema, less any clashes.
fn decode(name: &str, bytes: &[u8], recipe: &Recipe) -> Result<(Counts, Vec<RecordBatch>)> {
    let file = memory_file()?;
    let key = Digest::of(b"");
    let writer = TableWriter::new(&file, "table")?;
    let shard = Shard {
        name,
        data: &mut download(bytes),
        companions: Vec::new(),
        recipe: &Default::default(),
    };
    let decoded = Decoder::new(recipe, None, POOL.clone())?.decode(
        shard,
        Some(&writer),
        &AtomicU64::new(0),
        &Cancel::default(),
    )?;
    writer.finish(key, &decoded.blocks, &decoded.counts)?;
    let table = Table::map(&file, key)?;
    let sound: Vec<_> = decoded
        .counts
        .schema
        .iter()
        .filter(|column| column.describe_clash().is_none())
        .cloned()
        .collect();
    let schema = std::sync::Arc::new(arrow_schema(&sound)?);
    let blocks = (0..decoded.blocks.len()).map(|at| {
        let block = table.block(at)?;
        let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(block.num_rows()));
        let columns = schema
            .fields()
            .iter()
            .map(|field| conform(block.column_by_name(field.name()), field.data_type(), block.num_rows()));
        let columns = columns
            .collect::<Result<_, _>>()
            .expect("a block fits its shard's schema");
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options).expect("the columns fit the schema"))
    });
    Ok((decoded.counts, blocks.collect::<Result<_>>()?))
}
