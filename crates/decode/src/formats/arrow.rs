//! Arrow IPC files and streams, and the cutting of any record batches into blocks.

use std::collections::HashSet;
use std::io::BufReader;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType, Schema};
use shardfeed_error::{Error, Result};

use super::class_labels::name_classes;
use super::format::Format;
use crate::damage::{catch_damage, damaged};
use crate::job::Job;
use crate::limits::{BLOCK_BYTES, MAX_DEPTH, block_scale, check_expansion};
use crate::rows::Part;
use crate::rows::size_of_rows;
use crate::shard_file::Seekable;
use crate::shard_file::ShardFile;
use crate::stream::Stream;

const STREAM_MAGIC: &[u8] = &[0xff; 4];
const FILE_MAGIC: &[u8] = b"ARROW1\0\0";
const FORMAT: &str = "Arrow";

pub(super) struct Arrow;

impl Format for Arrow {
    fn sniff(&self, head: &[u8]) -> bool {
        head.starts_with(STREAM_MAGIC) || head.starts_with(FILE_MAGIC)
    }

    fn read(&self, job: &Job, mut data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        if data.stream.head()?.starts_with(FILE_MAGIC) {
            data.read_whole(|file| read_file(job, file))
        } else {
            read_stream(job, data.stream)
        }
    }

    fn trusts_checksum(&self) -> bool {
        false
    }
}

fn read_stream(job: &Job, mut stream: Stream) -> Result<Part> {
    let meter = stream.meter;
    let bytes = &mut stream;
    let open = move || StreamReader::try_new(bytes, None).map_err(|cause| failed(job, cause));
    let mut reader = catch_damage(job.name, FORMAT, open)?;
    check_schema(job, &reader.schema())?;
    let stored = || meter.reached();
    let mut part = store_batches(job, FORMAT, stored, || {
        reader.next().transpose().map_err(|cause| failed(job, cause))
    })?;
    name_classes(&reader.schema(), &mut part.schema);
    drop(reader);
    if !stream.head()?.is_empty() {
        return Err(damaged(job.name, FORMAT, "more bytes follow the end of its stream"));
    }
    Ok(part)
}

fn read_file(job: &Job, file: &Seekable) -> Result<Part> {
    let open = || FileReader::try_new(BufReader::new(file.unpacked()?), None).map_err(|cause| failed(job, cause));
    let mut reader = catch_damage(job.name, FORMAT, open)?;
    check_schema(job, &reader.schema())?;
    let mut done = 0;
    let next = || {
        file.reach(done, reader.num_batches());
        done += 1;
        reader.next().transpose().map_err(|cause| failed(job, cause))
    };
    let mut part = store_batches(job, FORMAT, || file.len(), next)?;
    name_classes(&reader.schema(), &mut part.schema);
    Ok(part)
}

fn failed(job: &Job, cause: ArrowError) -> Error {
    match &cause {
        ArrowError::IoError(_, cause) => Error::carried_by(cause),
        _ => None,
    }
    .unwrap_or_else(|| damaged(job.name, FORMAT, cause))
}

/// Refuses wanted columns that a table cannot hold.
pub(crate) fn check_schema(job: &Job, schema: &Schema) -> Result<()> {
    fn depth(column: &shardfeed_manifest::Column) -> usize {
        column.fields.iter().map(|field| 1 + depth(field)).max().unwrap_or(0)
    }
    job.require_text(schema.fields().iter().map(|field| field.name().as_str()))?;
    let mut seen = HashSet::new();
    for field in schema.fields().iter().filter(|field| job.wants(field.name())) {
        let cause = if !seen.insert(field.name()) {
            "appears twice".to_owned()
        } else if depth(&shardfeed_table::column_of(field)) > MAX_DEPTH {
            format!("is nested deeper than the limit of {MAX_DEPTH}")
        } else {
            continue;
        };
        return Err(
            Error::unreadable(format!("column `{}` of `{}` {cause}", field.name(), job.name))
                .with_hint("ask for the other columns by name"),
        );
    }
    Ok(())
}

/// Stores all that `next` gives, cutting large batches into blocks. `stored` is the size of the file so far.
pub(crate) fn store_batches(
    job: &Job,
    format: &str,
    stored: impl Fn() -> u64,
    mut next: impl FnMut() -> Result<Option<RecordBatch>>,
) -> Result<Part> {
    let mut rest = None::<(RecordBatch, usize, usize)>;
    let mut before = 0;
    let mut expanded = 0u64;
    let next_block = || {
        while rest.as_ref().is_none_or(|(batch, ..)| batch.num_rows() == 0) {
            job.cancel.check()?;
            let Some(batch) = catch_damage(job.name, format, &mut next)? else {
                return Ok(None);
            };
            let size = size_of_rows(&batch);
            expanded = expanded.saturating_add(size as u64);
            check_expansion(job.name, stored(), expanded)?;
            let scale = block_scale(batch.num_columns());
            let blocks = (size / (scale * BLOCK_BYTES)).clamp(1, batch.num_rows().max(1));
            let step = batch.num_rows().div_ceil(blocks);
            rest = Some((batch, step, job.counted_size(size / blocks, scale)));
        }
        Ok(rest.as_mut().map(|(batch, step, size)| {
            let len = batch.num_rows().min(*step);
            let block = batch.slice(0, len);
            *batch = batch.slice(len, batch.num_rows() - len);
            before += len as u64;
            ((block, before - len as u64), *size)
        }))
    };
    job.run(next_block, |(block, before)| {
        catch_damage(job.name, format, || {
            job.store_typed(&compact(block).map_err(|cause| job.unfit(cause))?, before)
        })
    })
}

/// Drops the dictionary values and view buffers that only other blocks use, since each block stores its own.
fn compact(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let compacted = batch.columns().iter().map(|array| match array.data_type() {
        DataType::Utf8View => Ok(Arc::new(array.as_string_view().gc()) as ArrayRef),
        DataType::BinaryView => Ok(Arc::new(array.as_binary_view().gc()) as ArrayRef),
        // A small dictionary stays whole, so that its codes keep their meaning.
        DataType::Dictionary(..) if is_large(array.as_any_dictionary().values()) => {
            arrow_select::dictionary::garbage_collect_any_dictionary(array.as_any_dictionary())
        }
        _ => Ok(array.clone()),
    });
    let fields = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.as_ref().clone())
        .collect();
    crate::rows::batch_of(fields, compacted.collect::<Result<_, _>>()?, batch.num_rows())
}

fn is_large(values: &ArrayRef) -> bool {
    values
        .to_data()
        .get_slice_memory_size()
        .is_ok_and(|size| size > BLOCK_BYTES / 8)
}
