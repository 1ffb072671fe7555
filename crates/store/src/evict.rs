//! Listing and removing what the cache holds, safely while jobs run.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use shardfeed_error::{IoContext, Result};
use shardfeed_manifest::Digest;

use crate::claim::{WithoutLocks, claim};
use crate::layout::{JOURNAL_SUFFIX, LOCKS, RECORDS, TMP, is_same_file};
use crate::record::STAMP;
use crate::{EntryKind, Store};

/// Where there are no locks, a temporary file counts as abandoned once nothing has written to it for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Entry {
    pub kind: EntryKind,
    pub name: Digest,
    pub size: u64,
    pub used: SystemTime,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sweep {
    pub files: u64,
    pub bytes: u64,
    /// Files that stayed because a job holds them.
    pub in_use: u64,
}

impl Store {
    /// Blobs and tables, least recently used first.
    pub fn entries(&self) -> Vec<Entry> {
        let of_kind = |kind: EntryKind| {
            self.names_in(kind.folder()).filter_map(move |(name, path)| {
                let name = name.parse().ok()?;
                let meta = fs::metadata(path).ok()?;
                Some(Entry {
                    kind,
                    name,
                    size: meta.len(),
                    used: self.record_time(STAMP, name).or(meta.modified().ok())?,
                })
            })
        };
        let mut entries: Vec<Entry> = of_kind(EntryKind::Tables).chain(of_kind(EntryKind::Blobs)).collect();
        entries.sort_by_key(|entry| entry.used);
        entries
    }

    pub fn is_leased(&self, entry: &Entry) -> bool {
        let path = self.path(entry.kind, entry.name);
        claim(&path, WithoutLocks::Free).is_none() && path.exists()
    }

    /// The bytes in blobs and tables.
    pub fn used(&self) -> u64 {
        self.entries().iter().map(|entry| entry.size).sum()
    }

    /// Removes a file unless it is leased, and says whether it is gone.
    pub fn remove(&self, entry: &Entry, sweep: &mut Sweep) -> Result<bool> {
        self.require_writable()?;
        let path = self.path(entry.kind, entry.name);
        // With no locks a lease cannot be seen. Removing is still harmless: a file that is open or mapped stays whole.
        let Some(_claimed) = claim(&path, WithoutLocks::Free) else {
            sweep.in_use += u64::from(path.exists());
            return Ok(!path.exists());
        };
        self.book_loss(entry.size);
        if let Err(cause) = fs::remove_file(&path) {
            self.book_gain(entry.size);
            return if path.exists() {
                Err(cause).doing("remove", &path)
            } else {
                Ok(true)
            };
        }
        self.remove_record(STAMP, entry.name);
        sweep.files += 1;
        sweep.bytes += entry.size;
        Ok(true)
    }

    /// Evicts least recently used files until `limit` bytes or fewer are left, and returns how many are.
    pub fn evict_to(&self, limit: u64, sweep: &mut Sweep) -> Result<u64> {
        let entries = self.entries();
        let mut total: u64 = entries.iter().map(|entry| entry.size).sum();
        for entry in &entries {
            if total > limit && self.remove(entry, sweep)? {
                total -= entry.size;
            }
        }
        Ok(total)
    }

    /// Removes what dead processes left: temporary files, lock files, and the stamps of files that are gone.
    pub fn sweep_litter(&self, sweep: &mut Sweep) -> Result<()> {
        self.require_writable()?;
        let mut remove = |path: &Path| {
            let size = fs::metadata(path).map_or(0, |meta| meta.len());
            if fs::remove_file(path).is_ok() {
                sweep.files += 1;
                sweep.bytes += size;
            }
        };
        let (journals, owned): (Vec<_>, Vec<_>) = self
            .names_in(TMP)
            .chain(self.names_in(LOCKS))
            .partition(|(name, _)| name.ends_with(JOURNAL_SUFFIX));
        for (_, path) in owned {
            let idle = fs::metadata(&path)
                .ok()
                .and_then(|meta| meta.modified().ok()?.elapsed().ok());
            let without_locks = if idle > Some(ABANDONED_AFTER) {
                WithoutLocks::Free
            } else {
                WithoutLocks::InUse
            };
            if let Some(claimed) = claim(&path, without_locks)
                && is_same_file(&claimed, &path)
            {
                remove(&path);
            }
        }
        for (_, path) in journals.iter().filter(|(_, path)| !path.with_extension("").exists()) {
            remove(path);
        }
        for (name, path) in self.names_in(RECORDS) {
            let stamped = name
                .strip_suffix(STAMP)
                .and_then(|stem| stem.trim_end_matches('.').parse().ok());
            if stamped.is_some_and(|name| {
                [EntryKind::Blobs, EntryKind::Tables]
                    .iter()
                    .all(|kind| !self.path(*kind, name).exists())
            }) {
                remove(&path);
            }
        }
        Ok(())
    }
}
