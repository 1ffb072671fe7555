//! NumPy's `.npy`, and its `.npz`, whose arrays are read side by side. The first axis is rows.

mod columns;
mod fortran;
mod header;

use std::collections::HashSet;
use std::io::{self, Read};

use shardfeed_error::{Error, Result};
use shardfeed_manifest::some_of;
use zip::ZipArchive;

use self::fortran::Transposed;
use self::header::{FORMAT, Header, MAGIC};
use super::format::Format;
use crate::damage::damaged;
use crate::job::{Depth, Job};
use crate::limits::{BLOCK_BYTES, MAX_KEYS, check_expansion};
use crate::rows::{Part, batch_of};
use crate::shard_file::{FileAt, Seekable, ShardFile};

const COLUMN: &str = "value";

pub(super) struct Numpy;

impl Format for Numpy {
    fn sniff(&self, head: &[u8]) -> bool {
        head.starts_with(MAGIC)
    }

    fn read(&self, job: &Job, mut data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        let is_archive = data.stream.head()?.starts_with(b"PK");
        data.read_whole(|file| {
            if is_archive {
                read_npz(job, file)
            } else {
                read_npy(job, file)
            }
        })
    }
}

/// One array, from its first row on, in C order.
struct Array<'a> {
    column: String,
    header: Header,
    rows: u64,
    row_bytes: usize,
    values: Box<dyn Read + 'a>,
}

fn read_npy(job: &Job, file: &Seekable) -> Result<Part> {
    let mut bytes = file.unpacked()?;
    let header = Header::read(job.name, &mut bytes)?;
    let row_bytes = header.row_bytes(job.name, bytes.len)?;
    let array = Array {
        column: COLUMN.to_owned(),
        rows: header.rows.unwrap_or(0),
        row_bytes,
        values: if header.is_fortran {
            Box::new(Transposed::new(bytes, &header, row_bytes))
        } else {
            Box::new(bytes)
        },
        header,
    };
    store(job, file, vec![array])
}

fn read_npz(job: &Job, file: &Seekable) -> Result<Part> {
    let failed = |cause: io::Error| damaged(job.name, FORMAT, cause);
    let archive = ZipArchive::new(file.unpacked()?).map_err(|cause| failed(cause.into()))?;
    if archive.len() > MAX_KEYS {
        return Err(damaged(
            job.name,
            FORMAT,
            format_args!("it has more arrays than the limit of {MAX_KEYS}"),
        ));
    }
    let mut archives = vec![archive.clone(); archive.len()];
    let (mut arrays, mut lone_values, mut expanded) = (Vec::new(), Vec::new(), 0u64);
    for (at, archive) in archives.iter_mut().enumerate() {
        let mut member = archive.by_index(at).map_err(|cause| failed(cause.into()))?;
        let size = member.size();
        let own_name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let column = own_name.strip_suffix(".npy").unwrap_or(&own_name).to_owned();
        let name = format!("{}/{own_name}", job.name);
        // Which arrays a job will ask for is not known here, so only the archive's checksums count.
        if job.depth == Depth::Everything {
            expanded = expanded.saturating_add(size);
            check_expansion(job.name, file.len(), expanded)?;
            job.cancel.check()?;
            io::copy(&mut member.take(size.saturating_add(1)), &mut io::sink()).map_err(failed)?;
            continue;
        }
        let header = Header::read(&name, &mut member)?;
        if !columns::names(&column, &header.dtype)
            .into_iter()
            .any(|name| job.wants(name))
        {
            continue;
        }
        let Some(rows) = header.rows else {
            lone_values.push(column);
            continue;
        };
        let row_bytes = header.row_bytes(&name, size)?;
        expanded = expanded.saturating_add(size);
        check_expansion(job.name, file.len(), expanded)?;
        let values: Box<dyn Read> = if header.is_fortran {
            let copy = unpack(&name, member.take(size - header.len + 1))?;
            Box::new(Transposed::new(copy, &header, row_bytes))
        } else {
            Box::new(member)
        };
        arrays.push(Array {
            column,
            header,
            rows,
            row_bytes,
            values,
        });
    }
    if let Some(names) = some_of(lone_values.iter().map(String::as_str)) {
        job.findings.guess(format!(
            "leaving out {names}: a single value, and no column; `columns` names the others"
        ));
    }
    store(job, file, arrays)
}

fn unpack(name: &str, mut member: impl Read) -> Result<FileAt> {
    let failed = |cause| Error::io(format_args!("unpack `{name}` into a temporary file"), cause);
    let mut copy = tempfile::tempfile().map_err(failed)?;
    io::copy(&mut member, &mut copy).map_err(|cause| match cause.raw_os_error() {
        Some(_) => failed(cause),
        None => damaged(name, FORMAT, cause),
    })?;
    FileAt::new(copy).map_err(failed)
}

/// Fails unless the arrays make one table.
fn common_length(job: &Job, arrays: &[Array]) -> Result<u64> {
    let mut seen = HashSet::new();
    let mut names = arrays
        .iter()
        .flat_map(|array| columns::names(&array.column, &array.header.dtype));
    if let Some(name) = names.find(|name| !seen.insert(*name)) {
        return Err(
            Error::unreadable(format!("column `{name}` of `{}` appears twice", job.name))
                .with_hint("give each array and field a name of its own"),
        );
    }
    let rows = arrays.first().map_or(0, |first| first.rows);
    if arrays.iter().all(|array| array.rows == rows) {
        return Ok(rows);
    }
    let lengths: Vec<String> = arrays
        .iter()
        .map(|array| format!("`{}` has {}", array.column, array.rows))
        .collect();
    let message = format!(
        "the arrays of `{}` differ in their numbers of rows: {:.400}",
        job.name,
        lengths.join(", ")
    );
    Err(Error::unreadable(message).with_hint("name those that belong together with `columns`"))
}

fn store(job: &Job, file: &Seekable, mut arrays: Vec<Array>) -> Result<Part> {
    let all = common_length(job, &arrays)?;
    let row_bytes: usize = arrays.iter().map(|array| array.row_bytes).sum();
    let step = (BLOCK_BYTES / row_bytes.max(1)).max(1) as u64;
    let kinds: Vec<_> = (arrays.iter())
        .map(|array| {
            (
                array.column.clone(),
                array.header.dtype.clone(),
                array.header.row_shape.clone(),
            )
        })
        .collect();
    let failed = |cause| damaged(job.name, FORMAT, cause);
    // An array with no row still tells its type, so there is always a first block.
    let mut starts = (0..all.max(1)).step_by(step as usize);
    let next = || {
        let Some(before) = starts.next() else {
            // An archive's checksum is checked at a member's end.
            let mut ends = arrays.iter_mut().map(|array| array.values.read(&mut [0]));
            return ends.try_for_each(|end| end.map(drop).map_err(failed)).map(|()| None);
        };
        file.reach(before as usize, all as usize);
        let rows = step.min(all - before) as usize;
        let take = |array: &mut Array| {
            let mut bytes = vec![0; rows * array.row_bytes];
            array.values.read_exact(&mut bytes).map(|()| bytes).map_err(failed)
        };
        let bytes = arrays.iter_mut().map(take).collect::<Result<Vec<_>>>()?;
        Ok(Some(((bytes, rows, before), rows * row_bytes)))
    };
    job.run(next, |(bytes, rows, before)| {
        let mut found = Vec::new();
        for ((name, dtype, shape), bytes) in kinds.iter().zip(bytes) {
            let wants = |name: &str| job.depth == Depth::Counts && job.wants(name);
            found.extend(columns::columns(name, dtype, shape, bytes, wants).map_err(|cause| {
                Error::unreadable(format!("cannot read `{}`: {cause}", job.name))
                    .with_hint("convert it with `astype`, or ask for the other columns by name")
            })?);
        }
        let (fields, arrays) = found.into_iter().unzip();
        job.store_typed(
            &batch_of(fields, arrays, rows).map_err(|cause| job.unfit(cause))?,
            before,
        )
    })
}
