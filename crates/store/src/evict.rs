//! Listing and removing what the cache holds, safely while jobs run.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::FlockOperation;
use rustix::io::Errno;
use shardfeed_error::{IoContext, Result};
use shardfeed_manifest::Digest;

use crate::layout::{LOCKS, RECORDS, TMP, is_same_file};
use crate::partial::JOURNAL_SUFFIX;
use crate::record::STAMP;
use crate::{Shelf, Store};

/// Where there are no locks, a temporary file counts as abandoned once nothing has written to it for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Entry {
    pub shelf: Shelf,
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

/// Opens `path` if nobody holds a lease or lock on it. Where locks do not work, `if_unknown` decides.
pub(crate) fn claim(path: &Path, if_unknown: bool) -> Option<File> {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let is_read_only = fs::metadata(path).ok()?.permissions().readonly();
    let file = File::options().read(true).write(!is_read_only).open(path).or_else(|_| File::open(path)).ok()?;
    match rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Some(file),
        Err(Errno::WOULDBLOCK) => None,
        Err(_) => if_unknown.then_some(file),
    }
}

impl Store {
    /// Blobs and tables, least recently used first.
    pub fn entries(&self) -> Vec<Entry> {
        let on_shelf = |shelf: Shelf| {
            self.names_in(shelf.folder()).filter_map(move |(name, path)| {
                let (name, meta) = (name.parse().ok()?, fs::metadata(path).ok()?);
                Some(Entry {
                    shelf,
                    name,
                    size: meta.len(),
                    used: self.record_time(STAMP, name).or(meta.modified().ok())?,
                })
            })
        };
        let mut entries: Vec<Entry> = on_shelf(Shelf::Tables).chain(on_shelf(Shelf::Blobs)).collect();
        entries.sort_by_key(|entry| entry.used);
        entries
    }

    pub fn is_leased(&self, entry: &Entry) -> bool {
        claim(&self.path(entry.shelf, entry.name), true).is_none()
    }

    /// Removes a file unless it is leased, and says whether it is gone.
    pub fn remove(&self, entry: &Entry, sweep: &mut Sweep) -> Result<bool> {
        self.require_writable()?;
        let path = self.path(entry.shelf, entry.name);
        // With no locks a lease cannot be seen. Removing is still harmless: a file that is open or mapped stays whole.
        let Some(_claimed) = claim(&path, true) else {
            sweep.in_use += u64::from(path.exists());
            return Ok(!path.exists());
        };
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(true),
            outcome => outcome.doing("remove", &path)?,
        }
        self.remove_record(STAMP, entry.name);
        (sweep.files, sweep.bytes) = (sweep.files + 1, sweep.bytes + entry.size);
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
                (sweep.files, sweep.bytes) = (sweep.files + 1, sweep.bytes + size);
            }
        };
        let (journals, owned): (Vec<_>, Vec<_>) =
            self.names_in(TMP).chain(self.names_in(LOCKS)).partition(|(name, _)| name.ends_with(JOURNAL_SUFFIX));
        for (_, path) in owned {
            let idle = fs::metadata(&path).ok().and_then(|meta| meta.modified().ok()?.elapsed().ok());
            if let Some(claimed) = claim(&path, idle > Some(ABANDONED_AFTER))
                && is_same_file(&claimed, &path)
            {
                remove(&path);
            }
        }
        for (_, path) in journals.iter().filter(|(_, path)| !path.with_extension("").exists()) {
            remove(path);
        }
        for (name, path) in self.names_in(RECORDS) {
            let stamped = name.strip_suffix(STAMP).and_then(|stem| stem.trim_end_matches('.').parse().ok());
            if stamped
                .is_some_and(|name| [Shelf::Blobs, Shelf::Tables].iter().all(|shelf| !self.path(*shelf, name).exists()))
            {
                remove(&path);
            }
        }
        Ok(())
    }
}
