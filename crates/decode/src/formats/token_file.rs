//! A piece of a file of token ids: a row for each document, in the column `input_ids`.

use std::fmt::Display;

use arrow_array::RecordBatch;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Layout, TokenType};
use shardfeed_table::TOKENS;

use super::format::Format;
use super::token_index::{self, mismatched};
use crate::damage::damaged;
use crate::job::Job;
use crate::limits::{BLOCK_BYTES, MAX_ROW_BYTES};
use crate::numbers::{lists, numbers};
use crate::rows::Part;
use crate::shard_file::ShardFile;
use crate::stream::Stream;

pub(super) struct TokenFile;

/// The ids of some whole documents, and how many each has.
type Documents = (Vec<u8>, Vec<usize>);

impl Format for TokenFile {
    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        let mut stream = data.stream;
        let (dtype, lengths) = match *job.layout()? {
            Layout::Megatron {
                dtype,
                sequences,
                documents,
            } => (dtype, token_index::megatron(&mut stream, dtype, sequences, documents)?),
            Layout::Ends {
                dtype,
                documents,
                first_token,
            } => (dtype, token_index::ends(&mut stream, documents, first_token)?),
            Layout::CsvBounds {
                dtype,
                csv_bytes,
                first_token,
                tokens,
            } => (
                dtype,
                token_index::csv_bounds(&mut stream, csv_bytes, first_token, tokens)?,
            ),
            Layout::EndedBy { dtype, id } => return read_delimited(job, stream, dtype, id, 1),
            Layout::BegunBy { dtype, id } => return read_delimited(job, stream, dtype, id, 0),
            Layout::Runs { dtype, length } => return read_runs(job, stream, dtype, length),
            Layout::Mds { .. } => return Err(job.not_listed_so()),
        };
        read_indexed(job, stream, dtype, &lengths)
    }
}

fn store(job: &Job, dtype: TokenType, mut next: impl FnMut() -> Result<Option<Documents>>) -> Result<Part> {
    job.require_text([TOKENS].into_iter())?;
    let mut rows = 0;
    let sized = || {
        Ok(next()?.map(|(bytes, lengths)| {
            let before = rows;
            rows += lengths.len() as u64;
            let size = bytes.len();
            ((bytes, lengths, before), size)
        }))
    };
    job.run(sized, |(bytes, lengths, before)| {
        let ids = numbers(&dtype.name(), &bytes).map_err(|cause| damaged(job.name, "as token ids", cause))?;
        let batch = lists(ids, lengths).and_then(|lists| RecordBatch::try_from_iter([(TOKENS, lists)]));
        job.store_typed(&batch.map_err(|cause| job.unfit(cause))?, before)
    })
}

fn too_long(job: &Job, hint: impl Display) -> Error {
    let limit = MAX_ROW_BYTES >> 20;
    Error::unreadable(format!(
        "`{}` has a document that is longer than the limit of {limit} MiB",
        job.name
    ))
    .with_hint(hint.to_string())
}

fn read_indexed(job: &Job, mut stream: Stream, dtype: TokenType, lengths: &[u64]) -> Result<Part> {
    let width = dtype.bytes() as usize;
    if lengths.iter().any(|length| *length > (MAX_ROW_BYTES / width) as u64) {
        return Err(too_long(job, "check its index, or split the document"));
    }
    let mut lengths = lengths.iter().map(|length| *length as usize);
    store(job, dtype, || {
        let mut block = Vec::new();
        let mut size = 0;
        // An empty document takes room too.
        while size + block.len() < BLOCK_BYTES
            && let Some(length) = lengths.next()
        {
            block.push(length);
            size += length * width;
        }
        let mut bytes = Vec::with_capacity(size.min(2 * BLOCK_BYTES));
        if stream.append(&mut bytes, size)? < size {
            return Err(mismatched(job.name, "it has fewer ids than its documents should"));
        }
        if block.is_empty() && !stream.head()?.is_empty() {
            return Err(mismatched(job.name, "it has more ids than its documents should"));
        }
        Ok((!block.is_empty()).then_some((bytes, block)))
    })
}

/// A document starts `offset` ids after each `delimiter`.
fn read_delimited(job: &Job, mut stream: Stream, dtype: TokenType, delimiter: u32, offset: usize) -> Result<Part> {
    let width = dtype.bytes() as usize;
    let mut rest = Vec::new();
    let mut has_delimiter = false;
    let part = store(job, dtype, || {
        let mut bytes = std::mem::take(&mut rest);
        loop {
            let searched = bytes.len();
            if searched > MAX_ROW_BYTES {
                return Err(too_long(job, format_args!("check that {delimiter} is its eos_id")));
            }
            let is_last = stream.append(&mut bytes, BLOCK_BYTES)? < BLOCK_BYTES;
            let places = dtype.places_of(delimiter, &bytes[searched..]);
            has_delimiter |= !places.is_empty();
            let mut starts = vec![0];
            starts.extend(places.iter().map(|place| searched / width + place + offset));
            starts.extend(is_last.then_some(bytes.len().div_ceil(width)));
            starts.dedup();
            match starts[..] {
                [_] if is_last => return Ok(None),
                [_, .., end] => {
                    rest = bytes.split_off(bytes.len().min(end * width));
                    return Ok(Some((bytes, starts.windows(2).map(|two| two[1] - two[0]).collect())));
                }
                _ => {}
            }
        }
    })?;
    if !has_delimiter && part.source_rows > 0 {
        job.findings.guess(format!(
            "no id is {delimiter}, so all are one document; --eos-id says which id parts documents"
        ));
    }
    Ok(part)
}

fn read_runs(job: &Job, mut stream: Stream, dtype: TokenType, length: u64) -> Result<Part> {
    let width = dtype.bytes() as usize;
    if !(1..=(MAX_ROW_BYTES / width) as u64).contains(&length) {
        return Err(too_long(job, "write the ids as one dimension"));
    }
    let run_bytes = length as usize * width;
    store(job, dtype, || {
        let mut bytes = Vec::new();
        stream.append(&mut bytes, BLOCK_BYTES.next_multiple_of(run_bytes))?;
        let lengths = bytes.chunks(run_bytes).map(|run| run.len() / width).collect();
        Ok((!bytes.is_empty()).then_some((bytes, lengths)))
    })
}
