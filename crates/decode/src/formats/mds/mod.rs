//! A shard of MosaicML's MDS. It describes its own columns, so its index is only checked against it.

mod encodings;
mod ndarray;

use std::collections::HashSet;
use std::fmt::Display;

use arrow_array::RecordBatch;
use serde::Deserialize;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Layout};
use shardfeed_table::describe;

use self::encodings::Encoding;
use super::format::Format;
use crate::damage::damaged;
use crate::job::Job;
use crate::limits::{BLOCK_BYTES, MAX_KEYS, MAX_ROW_BYTES};
use crate::rows::{Part, batch_of};
use crate::shard_file::ShardFile;
use crate::stream::Stream;

const MAX_CONFIG_BYTES: usize = 16 << 20;

pub(super) struct Mds;

#[derive(Deserialize)]
struct Config {
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    /// None where each sample says its own.
    column_sizes: Vec<Option<usize>>,
}

impl Config {
    fn describe(&self, batch: &RecordBatch) -> Vec<Column> {
        let columns = self.column_names.iter().zip(&self.column_encodings);
        let of_json: HashSet<&String> = columns
            .filter(|(_, encoding)| *encoding == "json")
            .map(|(name, _)| name)
            .collect();
        let marked = |column: Column| {
            if of_json.contains(&column.name) {
                Column::new(column.name, Column::JSON)
            } else {
                column
            }
        };
        describe(batch).into_iter().map(marked).collect()
    }
}

impl Format for Mds {
    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        let Layout::Mds { samples, compression } = job.layout()? else {
            return Err(job.not_listed_so());
        };
        let mut stream = match compression {
            Some(extension) => data.stream.unpacked(extension)?,
            None => data.stream,
        };
        let (config, offsets) = read_header(&mut stream, *samples)?;
        job.require_text(config.column_names.iter().map(String::as_str))?;
        let wanted = wanted_columns(job, &config)?;
        let mut done = 0;
        let next = || {
            let left = &offsets[done..];
            if left.len() == 1 {
                let is_over = stream.head()?.is_empty();
                return is_over
                    .then_some(None)
                    .ok_or_else(|| broken(job.name, "more bytes follow its last sample"));
            }
            let fitting = left.partition_point(|offset| offset - left[0] <= BLOCK_BYTES);
            let bounds = &left[..fitting.clamp(2, BLOCK_BYTES)];
            let size = bounds[bounds.len() - 1] - bounds[0];
            if size > MAX_ROW_BYTES {
                let cause = format_args!("a sample is larger than the limit of {} MiB", MAX_ROW_BYTES >> 20);
                return Err(Error::unreadable(format!("`{}` row {}: {cause}", job.name, done + 1)));
            }
            let before = done;
            done += bounds.len() - 1;
            Ok(Some(((take(&mut stream, size)?, bounds, before), size)))
        };
        job.run(next, |(bytes, bounds, before)| {
            let failed =
                |row: usize, cause: &dyn Display| broken(job.name, format_args!("row {}: {cause}", before + row + 1));
            let samples = bounds
                .windows(2)
                .map(|two| &bytes[two[0] - bounds[0]..two[1] - bounds[0]]);
            let mut cells = vec![Vec::new(); config.column_sizes.len()];
            for (row, sample) in samples.enumerate() {
                split(sample, &config.column_sizes, &mut cells)
                    .ok_or_else(|| failed(row, &"its values do not add up to its size"))?;
            }
            let columns = wanted.iter().map(|(at, encoding)| {
                let name = &config.column_names[*at];
                encoding.column(name, &cells[*at]).map_err(|(row, cause)| {
                    Error::unreadable(format!(
                        "`{}` row {}: `{name:.100}` {cause}",
                        job.name,
                        before + row + 1
                    ))
                    .with_hint("write the shard again, or name the other columns with --columns")
                })
            });
            let (fields, arrays) = columns.collect::<Result<_>>()?;
            let batch = batch_of(fields, arrays, bounds.len() - 1).map_err(|cause| job.unfit(cause))?;
            job.store_described(&batch, before as u64, |batch| config.describe(batch))
        })
    }
}

fn broken(name: &str, cause: impl Display) -> Error {
    damaged(name, "MDS", cause)
}

fn take(stream: &mut Stream, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if stream.append(&mut bytes, len)? < len {
        return Err(broken(stream.name(), "it ends before its last sample does"));
    }
    Ok(bytes)
}

fn words(stream: &mut Stream, count: usize) -> Result<Vec<usize>> {
    let bytes = take(stream, 4 * count)?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word) as usize)
        .collect())
}

/// The columns, and where each sample starts and the last one ends.
fn read_header(stream: &mut Stream, promised: u64) -> Result<(Config, Vec<usize>)> {
    let name = stream.name();
    let samples = words(stream, 1)?[0];
    if samples as u64 != promised {
        let message =
            format!("`{name}` does not match its index.json, which says {promised} samples: it has {samples}");
        return Err(Error::unreadable(message).with_hint("check that the two belong together, or write them again"));
    }
    let offsets = words(stream, samples + 1)?;
    let config_bytes = offsets[0].checked_sub(4 * (samples + 2));
    let config_bytes = config_bytes.filter(|len| *len <= MAX_CONFIG_BYTES && offsets.is_sorted());
    let config_bytes = config_bytes.ok_or_else(|| broken(name, "its samples' offsets are out of order"))?;
    let config: Config = serde_json::from_slice(&take(stream, config_bytes)?).map_err(|cause| broken(name, cause))?;
    let distinct = config.column_names.iter().collect::<HashSet<_>>().len();
    let counts = [
        config.column_names.len(),
        config.column_encodings.len(),
        config.column_sizes.len(),
    ];
    if counts != [distinct; 3] || distinct > MAX_KEYS || config.column_sizes.contains(&Some(0)) {
        return Err(broken(
            name,
            "its columns' names, encodings and sizes do not go together",
        ));
    }
    Ok((config, offsets))
}

fn wanted_columns(job: &Job, config: &Config) -> Result<Vec<(usize, Encoding)>> {
    let columns = config.column_names.iter().zip(&config.column_encodings).enumerate();
    let wanted = columns
        .filter(|(_, (name, _))| job.wants(name))
        .map(|(at, (name, encoding))| {
            let why = match Encoding::named(encoding) {
                Some(encoding) => return Ok((at, encoding)),
                None if encoding == "pkl" => "is pickled, and unpickling could run any code".to_owned(),
                None => format!("has the encoding `{encoding:.100}`, which is not read"),
            };
            Err(
                Error::unreadable(format!("column `{name:.100}` of `{}` {why}", job.name))
                    .with_hint("name the other columns with --columns, or write it as ndarray, json or bytes"),
            )
        });
    wanted.collect()
}

/// Adds a sample's values to their columns. Those of no fixed size have theirs in front.
fn split<'a>(sample: &'a [u8], sizes: &[Option<usize>], cells: &mut [Vec<&'a [u8]>]) -> Option<()> {
    let (own_sizes, mut values) = sample.split_at_checked(4 * sizes.iter().filter(|size| size.is_none()).count())?;
    let mut own_sizes = own_sizes
        .as_chunks()
        .0
        .iter()
        .map(|size| u32::from_le_bytes(*size) as usize);
    for (size, cells) in sizes.iter().zip(cells) {
        cells.push(values.split_off(..size.or_else(|| own_sizes.next())?)?);
    }
    values.is_empty().then_some(())
}
