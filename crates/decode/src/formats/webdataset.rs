//! WebDataset: neighbouring members of a tar archive that share a name make a row, with a column for each extension.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, StringArray};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Column;
use shardfeed_manifest::Counts;
use shardfeed_table::KEY;

use super::format::Format;
use super::tar::{self, Archive, Member};
use crate::job::Job;
use crate::limits::{BLOCK_BYTES, MAX_ROW_BYTES};
use crate::rows::{Part, Rows, Skipped};
use crate::shard_file::ShardFile;

/// In one block.
const MAX_EXTENSIONS: usize = 1000;
/// What a member counts towards a block's size even when it is empty or unwanted.
const MEMBER_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Bytes,
    Text,
    Integer,
}

impl Content {
    fn of(extension: &str) -> Self {
        match extension.rsplit('.').next() {
            Some("txt" | "text" | "transcript" | "json") => Self::Text,
            Some("cls" | "cls2") => Self::Integer,
            _ => Self::Bytes,
        }
    }
}

fn integer(bytes: &[u8]) -> Option<i64> {
    str::from_utf8(bytes).ok()?.trim().parse().ok()
}

#[derive(Default)]
struct Sample {
    key: String,
    /// Each wanted member's extension and its place in the block's bytes.
    members: Vec<(String, Range<usize>)>,
    flaw: Option<String>,
}

#[derive(Default)]
struct Samples {
    samples: Vec<Sample>,
    bytes: Vec<u8>,
}

/// A member's key and extension. Hidden files and those with no extension belong to no sample.
fn split_name(name: &str) -> Option<(&str, String)> {
    let name = name.trim_start_matches("./");
    let base = name.rfind('/').map_or(0, |slash| slash + 1);
    let dot = base + name[base..].find('.').filter(|dot| *dot > 0)?;
    let is_metadata = name
        .split('/')
        .next()
        .is_some_and(|top| top.starts_with("__") && top.ends_with("__"));
    (!is_metadata && dot + 1 < name.len()).then(|| (&name[..dot], name[dot + 1..].to_lowercase()))
}

/// The members so far, by their hashes.
#[derive(Default)]
struct Passed {
    hasher: RandomState,
    keys: HashSet<u64>,
    members: HashSet<u64>,
}

impl Passed {
    /// Whether a member that would begin a sample completes an earlier one. A key may also just be used again.
    fn completes_earlier(&mut self, key: &str, extension: &str, begins_sample: bool) -> bool {
        let is_new_member = self.members.insert(self.hasher.hash_one((key, extension)));
        begins_sample && !self.keys.insert(self.hasher.hash_one(key)) && is_new_member
    }
}

pub(super) struct WebDataset;

impl Format for WebDataset {
    fn sniff(&self, head: &[u8]) -> bool {
        tar::has_magic(head)
    }

    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        tar::read(data.stream, |archive| read(job, archive))
    }

    fn may_be_revised(&self, counts: &Counts) -> bool {
        counts.schema.iter().any(|column| column.nulls)
    }
}

fn read(job: &Job, mut archive: Archive) -> Result<Part> {
    let mut upcoming = archive.next()?;
    let mut passed = Passed::default();
    let next = || {
        let mut block = Samples::default();
        let mut size = 0;
        let mut sample_start = 0;
        while let Some(member) = &upcoming {
            if let Some((key, extension)) = split_name(&member.name) {
                let begins_sample = block.samples.last().is_none_or(|sample| sample.key != key);
                if begins_sample {
                    if size >= BLOCK_BYTES {
                        break;
                    }
                    block.samples.push(Sample {
                        key: key.to_owned(),
                        ..Sample::default()
                    });
                    sample_start = size;
                }
                if passed.completes_earlier(key, &extension, begins_sample) && !job.shard.by_first_rules {
                    return Err(sample_error(job, key, "has members that are not neighbours".into())
                        .with_hint("pack the archive again in order of names, as with `tar --sort=name`"));
                }
                size += MEMBER_BYTES + member.name.len();
                if job.wants(&extension) {
                    if member.size <= MAX_ROW_BYTES.saturating_sub(size - sample_start) as u64 {
                        size += member.size as usize;
                        block.add(job, &mut archive, member, extension)?;
                    } else {
                        block.refuse_as_too_large(job)?;
                    }
                }
            }
            upcoming = archive.next()?;
        }
        Ok((!block.samples.is_empty()).then_some((block, size)))
    };
    job.run(next, |block| job.store(block.into_rows(job)?))
}

fn sample_error(job: &Job, key: &str, cause: String) -> Error {
    Error::unreadable(format!(
        "`{}` sample `{:.200}` {cause}",
        job.name,
        key.escape_debug().to_string()
    ))
    .with_hint("ask only for the columns that you need")
}

impl Samples {
    fn refuse_as_too_large(&mut self, job: &Job) -> Result<()> {
        let Some(sample) = self.samples.last_mut() else {
            return Ok(());
        };
        let cause = format!("is larger than the limit of {} MiB", MAX_ROW_BYTES >> 20);
        if !job.recipe.skips_bad_rows() {
            return Err(sample_error(job, &sample.key, cause));
        }
        sample.flaw = Some(cause);
        Ok(())
    }

    fn add(&mut self, job: &Job, archive: &mut Archive, member: &Member, extension: String) -> Result<()> {
        let Some(sample) = self.samples.last_mut() else {
            return Ok(());
        };
        if sample.members.len() == MAX_EXTENSIONS {
            return Err(sample_error(
                job,
                &sample.key,
                format!("has more members than the limit of {MAX_EXTENSIONS}"),
            ));
        }
        let start = self.bytes.len();
        archive.read(&mut self.bytes)?;
        let flaw = match Content::of(&extension) {
            _ if !member.is_file => {
                Some("is a link or a special file; pack with `tar --dereference --hard-dereference`")
            }
            _ if extension == KEY || sample.members.iter().any(|(other, _)| *other == extension) => {
                Some("appears twice")
            }
            Content::Text if str::from_utf8(&self.bytes[start..]).is_err() => Some("is not valid UTF-8"),
            Content::Integer if integer(&self.bytes[start..]).is_none() => Some("is not a class number"),
            _ => None,
        };
        sample.flaw = sample
            .flaw
            .take()
            .or(flaw.map(|flaw| format!("its `{}` {flaw}", extension.escape_debug())));
        sample.members.push((extension, start..self.bytes.len()));
        Ok(())
    }

    fn into_rows(self, job: &Job) -> Result<Rows> {
        let mut keys = Vec::new();
        let mut skipped = Skipped::default();
        let mut cells = Vec::<(&str, Vec<Option<&[u8]>>)>::new();
        let mut positions = HashMap::new();
        for sample in &self.samples {
            let has = |column: &str| column == KEY || sample.members.iter().any(|(extension, _)| extension == column);
            let no_text = job
                .required_text()
                .filter(|column| !has(column) || Content::of(column) != Content::Text);
            let no_text = no_text.map(|column| format!("it has no text `{column}` to tokenise (see --text-column)"));
            if let Some(flaw) = sample.flaw.as_ref().or(no_text.as_ref()) {
                job.bad_row(
                    format_args!("sample `{:.200}`", sample.key.escape_debug().to_string()),
                    flaw,
                )?;
                skipped.add(keys.len());
                continue;
            }
            for (extension, bytes) in &sample.members {
                let at = *positions.entry(extension).or_insert(cells.len());
                if at == cells.len() {
                    cells.push((extension, Vec::new()));
                }
                cells[at].1.resize(keys.len(), None);
                cells[at].1.push(Some(&self.bytes[bytes.clone()]));
            }
            if cells.len() > MAX_EXTENSIONS {
                return Err(sample_error(
                    job,
                    &sample.key,
                    format!("brings the extensions past the limit of {MAX_EXTENSIONS}"),
                ));
            }
            keys.push(sample.key.as_str());
        }
        let len = keys.len();
        let keys = (job.wants(KEY) || !job.recipe.has_tokens()).then(|| {
            (
                Column::new(KEY, "string"),
                Arc::new(StringArray::from(keys)) as ArrayRef,
            )
        });
        let columns = cells.into_iter().map(|(extension, mut cells)| {
            cells.resize(len, None);
            column(extension, cells)
        });
        Rows::new(keys.into_iter().chain(columns).collect(), len, &skipped).map_err(|cause| job.unfit(cause))
    }
}

fn column(extension: &str, cells: Vec<Option<&[u8]>>) -> (Column, ArrayRef) {
    let (kind, array): (_, ArrayRef) = match Content::of(extension) {
        Content::Bytes => ("binary", Arc::new(BinaryArray::from(cells))),
        Content::Text => (
            "string",
            Arc::new(StringArray::from_iter(
                cells.iter().map(|cell| str::from_utf8((*cell)?).ok()),
            )),
        ),
        Content::Integer => (
            "int64",
            Arc::new(Int64Array::from_iter(cells.iter().map(|cell| integer((*cell)?)))),
        ),
    };
    (Column::new(extension, kind), array)
}
