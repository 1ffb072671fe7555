//! A download in progress, which the next process can pick up if this one is killed.
//!
//! The next process copies what was saved and never writes to the old file: where locks are granted to everyone, that
//! file's writer may still be alive.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use shardfeed_error::{IoContext, Result};
use shardfeed_manifest::Digest;

use crate::claim::{WithoutLocks, claim};
use crate::layout::{JOURNAL_SUFFIX, TMP, journal_path};
use crate::{Store, Temp, record};

/// Which bytes of which version of a file have arrived.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub size: Option<u64>,
    /// The origin's ETag or modification time.
    pub validator: Option<String>,
    /// Sorted and disjoint.
    pub done: Vec<Range<u64>>,
    /// Nothing is synced until the end, so after a reboot the journal may claim bytes that never reached the disk.
    boot: String,
}

impl Journal {
    pub fn new(size: Option<u64>, validator: Option<String>) -> Self {
        Self {
            size,
            validator,
            done: Vec::new(),
            boot: boot_id(),
        }
    }

    pub fn is_from_this_boot(&self) -> bool {
        self.boot == boot_id()
    }

    pub fn bytes_done(&self) -> u64 {
        self.done
            .iter()
            .map(|range| range.end.saturating_sub(range.start))
            .sum()
    }

    /// How far the file can be read from its start.
    pub fn prefix(&self) -> u64 {
        self.done
            .first()
            .filter(|first| first.start == 0)
            .map_or(0, |first| first.end)
    }

    pub fn add(&mut self, mut new: Range<u64>) {
        self.done.retain(|old| {
            let touches = old.start <= new.end && new.start <= old.end;
            if touches {
                new = new.start.min(old.start)..new.end.max(old.end);
            }
            !touches
        });
        self.done
            .insert(self.done.partition_point(|old| old.start < new.start), new);
    }

    /// The gaps, once the size is known.
    pub fn missing(&self) -> Vec<Range<u64>> {
        let starts = std::iter::once(0).chain(self.done.iter().map(|range| range.end));
        let ends = self.done.iter().map(|range| range.start).chain(self.size);
        starts
            .zip(ends)
            .map(|(start, end)| start..end)
            .filter(|gap| !gap.is_empty())
            .collect()
    }
}

fn boot_id() -> String {
    static ID: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    ID.trim().to_owned()
}

/// Removed when dropped, unless [`Partial::keep`] was called.
#[derive(Debug)]
pub struct Partial {
    pub data: Temp,
    journal: Option<File>,
}

impl Store {
    /// Starts the download named `key`.
    pub fn partial(&self, key: Digest) -> Result<Partial> {
        let data = self.temp(&key.to_string())?;
        let path = journal_path(data.path());
        let journal = self.create_new(&path).doing("create", &path)?;
        Ok(Partial {
            data,
            journal: Some(journal),
        })
    }

    /// Starts a download that nobody can resume.
    pub fn partial_without_journal(&self, key: Digest) -> Result<Partial> {
        Ok(Partial {
            data: self.temp(&key.to_string())?,
            journal: None,
        })
    }

    /// Takes over the furthest abandoned download of `key` that `usable` accepts, and removes all abandoned ones.
    pub fn resume(&self, key: Digest, usable: impl Fn(&Journal) -> bool) -> Result<Option<(Partial, Journal)>> {
        let mut found = self.saved_downloads(key);
        found.retain(|(_, path)| claim(path, WithoutLocks::Free).is_some());
        found.sort_by_key(|(journal, _)| std::cmp::Reverse(journal.bytes_done()));
        let mut resumed = None;
        for (journal, path) in found {
            if resumed.is_none() && journal.bytes_done() > 0 && usable(&journal) {
                let partial = self.partial(key)?;
                if copy_ranges(&path, partial.data.file(), &journal).is_ok() {
                    partial.save(&journal)?;
                    resumed = Some((partial, journal));
                }
            }
            let _ = (fs::remove_file(journal_path(&path)), fs::remove_file(&path));
        }
        Ok(resumed)
    }

    fn saved_downloads(&self, key: Digest) -> Vec<(Journal, PathBuf)> {
        let stem = key.to_string();
        (self
            .names_in(TMP)
            .filter(|(name, _)| name.starts_with(&stem) && !name.ends_with(JOURNAL_SUFFIX)))
        .map(|(_, path)| {
            (
                fs::read(journal_path(&path))
                    .ok()
                    .and_then(|bytes| record::decode(&bytes))
                    .unwrap_or_default(),
                path,
            )
        })
        .collect()
    }
}

fn copy_ranges(from: &Path, mut to: &File, journal: &Journal) -> io::Result<()> {
    let mut from = File::open(from)?;
    if journal
        .size
        .is_none_or(|size| from.metadata().is_ok_and(|meta| meta.len() > size))
    {
        return Err(io::ErrorKind::InvalidData.into());
    }
    for range in &journal.done {
        let len = range.end.saturating_sub(range.start);
        from.seek(SeekFrom::Start(range.start))?;
        to.seek(SeekFrom::Start(range.start))?;
        if io::copy(&mut (&from).take(len), &mut to)? != len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

impl Partial {
    /// Call it only after the bytes that `journal` claims have been written.
    pub fn save(&self, journal: &Journal) -> Result<()> {
        let Some(file) = &self.journal else { return Ok(()) };
        file.write_all_at(&record::encode(journal), 0)
            .doing("write the journal of", self.data.path())
    }

    /// Leaves the download for the next run.
    pub fn keep(mut self) {
        self.data.keep = self.journal.take().is_some();
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if self.journal.is_some() {
            let _ = fs::remove_file(journal_path(self.data.path()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_journal_agrees_with_a_bitmap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut journal = Journal::new(Some(64), None);
            let mut bitmap = [false; 64];
            for _ in 0..rng.usize(0..12) {
                let start = rng.usize(0..63);
                let end = (start + rng.usize(1..12)).min(64);
                journal.add(start as u64..end as u64);
                bitmap[start..end].fill(true);
            }
            let missing: Vec<u64> = journal.missing().into_iter().flatten().collect();
            assert_eq!(
                missing,
                (0..64).filter(|at| !bitmap[*at as usize]).collect::<Vec<u64>>()
            );
            assert_eq!(journal.prefix(), missing.first().copied().unwrap_or(64));
        }
    }
}
