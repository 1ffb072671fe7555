//! Parquet: only the wanted columns are read, and a count reads only those whose values shape the schema.

use std::io::{BufReader, Read};

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use shardfeed_condition::Condition;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Column;
use shardfeed_manifest::Counts;
use shardfeed_table::column_of;

use super::arrow::{check_schema, store_batches};
use super::class_labels::name_classes;
use super::format::Format;
use super::iceberg::Projection;
use super::{parquet_footer, parquet_groups};
use crate::damage::{catch_damage, damaged};
use crate::job::{Depth, Job};
use crate::limits::{BLOCK_BYTES, block_scale};
use crate::rows::Part;
use crate::shard_file::ShardFile;
use crate::shard_file::{FileAt, Seekable};

const FORMAT: &str = "Parquet";
/// Bounds a batch whose size the footer understates, as it does for runs of one value.
const MAX_BATCH_ROWS: u64 = 32_768;

impl Length for FileAt {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for FileAt {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let mut file = self.clone();
        file.position = start;
        Ok(BufReader::new(file))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(len as u64) > self.len {
            return Err(ParquetError::EOF("a page lies past the end of the file".into()));
        }
        let mut bytes = vec![0; len];
        self.get_read(start)?.into_inner().read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

pub(super) struct Parquet;

impl Format for Parquet {
    fn sniff(&self, head: &[u8]) -> bool {
        // A control byte follows the magic, which sets it apart from a CSV header that opens with the same letters.
        matches!(head, [b'P', b'A', b'R', b'1' | b'E', next, ..] if !next.is_ascii_graphic() && !next.is_ascii_whitespace())
    }

    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        data.read_whole(|file| read(job, file))
    }

    fn trusts_checksum(&self) -> bool {
        false
    }

    fn may_be_revised(&self, counts: &Counts) -> bool {
        counts
            .schema
            .iter()
            .any(|column| column.describe_type().contains("timestamp(ns"))
    }
}

fn read(job: &Job, file: &Seekable) -> Result<Part> {
    let bytes = file.unpacked()?;
    let load = || parquet_footer::load(job, &bytes).map_err(|cause| failed(job, cause));
    let (footer, rows) = catch_damage(job.name, FORMAT, load)?;
    if let Some(projection) = Projection::of(job, footer.schema())? {
        let mask = ProjectionMask::roots(footer.parquet_schema(), projection.roots(footer.schema()));
        return read_groups(job, file, &bytes, &footer, &mask, Some(&projection));
    }
    check_schema(job, footer.schema())?;

    let is_as_stored = !job.recipe.has_tokens()
        && job.shard.partitions.is_empty()
        && job.recipe.reading.is_empty()
        && job.recipe.choice.is_empty();
    let only_counts = job.depth == Depth::Counts && job.writer.is_none() && is_as_stored;
    let columns = footer
        .schema()
        .fields()
        .iter()
        .map(|field| column_of(field))
        .enumerate();
    let wanted: Vec<(usize, Column)> = columns.filter(|(_, column)| job.wants(&column.name)).collect();
    let read: Vec<usize> = wanted
        .iter()
        .filter(|(_, column)| !only_counts || has_numbers(column))
        .map(|(at, _)| *at)
        .collect();
    let mut part = Part {
        rows,
        source_rows: rows,
        ..Part::default()
    };
    if !only_counts || !read.is_empty() {
        part = read_groups(
            job,
            file,
            &bytes,
            &footer,
            &ProjectionMask::roots(footer.parquet_schema(), read),
            None,
        )?;
    }
    if only_counts && rows > 0 {
        let mut measured = std::mem::take(&mut part.schema).into_iter();
        let described = wanted.into_iter().map(|(_, column)| {
            if has_numbers(&column) {
                measured.next()
            } else {
                Some(column)
            }
        });
        part.schema = described.flatten().collect();
    }
    name_classes(footer.schema(), &mut part.schema);
    Ok(part)
}

fn read_groups(
    job: &Job,
    file: &Seekable,
    bytes: &FileAt,
    footer: &ArrowReaderMetadata,
    mask: &ProjectionMask,
    projection: Option<&Projection>,
) -> Result<Part> {
    let projected = |batch| projection.map_or(Ok(RecordBatch::clone(&batch)), |it| it.apply(&batch));
    let has_statistics = |condition: &&Condition| {
        let mut paths = condition.columns().iter().map(|column| &column.path);
        projection.is_none_or(|it| paths.all(|path| it.is_named_alike(path, footer.schema())))
    };
    let groups = footer.metadata().row_groups();
    let may_match = |condition| {
        catch_damage(job.name, FORMAT, || {
            Ok(parquet_groups::may_match(condition, bytes, footer))
        })
    };
    let may_match = job
        .condition()
        .filter(has_statistics)
        .map_or_else(|| Ok(vec![true; groups.len()]), may_match)?;
    let chosen = || (0..groups.len()).filter(|at| may_match[*at]);
    let mut unread = chosen();
    let mut reader = None::<ParquetRecordBatchReader>;
    let mut found = 0;
    let next = || {
        loop {
            if let Some(batch) = reader.as_mut().and_then(Iterator::next) {
                let batch = batch.map_err(|cause| failed(job, cause))?;
                found += batch.num_rows() as i64;
                return projected(batch).map(Some);
            }
            let at = unread.next();
            file.reach(at.unwrap_or(groups.len()), groups.len());
            let Some(at) = at else { return Ok(None) };
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes.clone(), footer.clone())
                .with_row_groups(vec![at])
                .with_projection(mask.clone())
                .with_batch_size(batch_rows(&groups[at], mask));
            reader = Some(builder.build().map_err(|cause| failed(job, cause))?);
        }
    };
    let mut part = store_batches(job, FORMAT, || file.len(), next)?;
    let promised: i64 = chosen().map(|at| groups[at].num_rows()).sum();
    if found != promised {
        return Err(failed(
            job,
            format_args!("its footer promises {promised} rows, and it holds {found}"),
        ));
    }
    // The stages still check the columns, and tell them.
    if found == 0 && job.condition().is_some() {
        part = job.store_typed(&projected(RecordBatch::new_empty(footer.schema().clone()))?, 0)?;
    }
    count_unread(&mut part, groups, &may_match);
    Ok(part)
}

/// Numbers the rows as if the groups that were passed over had been read.
fn count_unread(part: &mut Part, groups: &[RowGroupMetaData], was_read: &[bool]) {
    let mut blocks = part.blocks.iter_mut().peekable();
    let mut read = 0;
    let mut unread = 0;
    for (group, was_read) in groups.iter().zip(was_read) {
        let rows = group.num_rows().max(0) as u64;
        if !was_read {
            unread += rows;
            continue;
        }
        read += rows;
        while let Some(block) = blocks.next_if(|block| block.first_row() < read) {
            block.follow(unread);
        }
    }
    part.source_rows += unread;
}

fn failed(job: &Job, cause: impl std::fmt::Display) -> Error {
    damaged(job.name, FORMAT, cause)
}

/// The schema records the nulls, range and shape of numbers, which only their values tell.
fn has_numbers(column: &Column) -> bool {
    let is_weighed = ["decimal", "timestamp", "Duration"]
        .iter()
        .any(|kind| column.kind.starts_with(kind));
    column.is_numeric() || is_weighed || column.fields.iter().any(has_numbers)
}

/// How many rows make a block.
fn batch_rows(group: &RowGroupMetaData, mask: &ProjectionMask) -> usize {
    let chunks = group
        .columns()
        .iter()
        .enumerate()
        .filter(|(at, _)| mask.leaf_included(*at));
    let block_bytes = BLOCK_BYTES * block_scale(chunks.clone().count());
    let sizes = chunks.map(|(_, chunk)| {
        let decoded = chunk
            .unencoded_byte_array_data_bytes()
            .unwrap_or(0)
            .max(chunk.num_values().saturating_mul(4));
        chunk.uncompressed_size().max(decoded).max(0) as u64
    });
    let row_bytes = sizes.fold(0, u64::saturating_add) / group.num_rows().max(1) as u64;
    (block_bytes as u64 / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS) as usize
}
