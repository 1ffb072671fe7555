//! Listing and removing what the cache holds, safely while jobs run.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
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
    pub pinned: u64,
}

/// What `gc` is asked to do.
#[derive(Debug, Clone, Copy)]
pub struct Collection {
    pub limit: Option<u64>,
    pub unused_since: Option<SystemTime>,
    /// Count what would go, and leave it.
    pub is_dry_run: bool,
}

impl Sweep {
    pub(crate) fn count(&mut self, bytes: u64) {
        self.files += 1;
        self.bytes += bytes;
    }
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

    /// Whether it cannot be evicted.
    pub(crate) fn is_held(&self, entry: &Entry) -> bool {
        self.is_pinned(entry.name) || self.is_leased(entry)
    }

    /// The bytes in blobs and tables.
    pub fn used(&self) -> u64 {
        let folders = [EntryKind::Blobs, EntryKind::Tables].map(|kind| fs::read_dir(self.root().join(kind.folder())));
        // An entry's own `metadata` spares the kernel a walk along the whole path.
        let files = folders.into_iter().flatten().flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    /// Removes a file unless it is leased or pinned, and says whether it is gone.
    pub fn remove(&self, entry: &Entry, sweep: &mut Sweep) -> Result<bool> {
        self.require_writable()?;
        if self.is_pinned(entry.name) {
            sweep.pinned += 1;
            return Ok(false);
        }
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
        sweep.count(entry.size);
        Ok(true)
    }

    /// Removes what dead processes left, then what is too old or over the limit. Returns those blobs and tables.
    pub fn collect(&self, asked: Collection, sweep: &mut Sweep) -> Result<Vec<Entry>> {
        self.require_writable()?;
        self.sweep_litter(asked.is_dry_run, sweep);
        let entries = self.entries();
        let mut total: u64 = entries.iter().map(|entry| entry.size).sum();
        let mut gone = Vec::new();
        for entry in entries {
            let is_due = asked.limit.is_some_and(|limit| total > limit)
                || asked.unused_since.is_some_and(|since| entry.used < since);
            let goes = match (is_due, asked.is_dry_run) {
                (false, _) => false,
                (true, true) => self.could_remove(&entry, sweep),
                (true, false) => self.remove(&entry, sweep)?,
            };
            if goes {
                total -= entry.size;
                gone.push(entry);
            }
        }
        Ok(gone)
    }

    /// Counts as `remove` would.
    pub fn could_remove(&self, entry: &Entry, sweep: &mut Sweep) -> bool {
        if self.is_pinned(entry.name) {
            sweep.pinned += 1;
        } else if self.is_leased(entry) {
            sweep.in_use += 1;
        } else {
            sweep.count(entry.size);
            return true;
        }
        false
    }

    /// Temporary files, lock files, and the stamps of files that are gone.
    fn sweep_litter(&self, is_dry_run: bool, sweep: &mut Sweep) {
        let mut remove = |path: &Path| {
            let size = fs::metadata(path).map_or(0, |meta| meta.len());
            if is_dry_run || fs::remove_file(path).is_ok() {
                sweep.count(size);
            }
        };
        let mut abandoned = HashSet::new();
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
                abandoned.insert(path);
            }
        }
        let is_gone = |data: PathBuf| abandoned.contains(&data) || !data.exists();
        for (_, path) in journals.iter().filter(|(_, path)| is_gone(path.with_extension(""))) {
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
    }
}
