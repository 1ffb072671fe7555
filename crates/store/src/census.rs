//! What a cache holds, and in which order it goes when room is needed.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use shardfeed_error::Result;

use crate::claim::{WithoutLocks, claim};
use crate::evict::Entry;
use crate::evictions::Evictions;
use crate::layout::{JOURNAL_SUFFIX, RECORDS, Store, TMP, journal_path};
use crate::ledger::{Bookmark, LEDGER};
use crate::record::{STAMP, size_on_disk};

/// Work whose cost grows with the cache is done again only after this many times as long as it took.
const REST: u32 = 50;
/// Records are small and save much work, so they go last until they take this part of the limit.
const RECORDS_SHARE: u64 = 4;

/// How long the result of some work may be used.
pub(crate) struct Freshness {
    done: Instant,
    took: Duration,
}

impl Freshness {
    pub(crate) fn since(started: Instant) -> Self {
        Self {
            done: Instant::now(),
            took: started.elapsed(),
        }
    }

    pub(crate) fn holds(&self, at_most: Duration) -> bool {
        self.done.elapsed() < at_most.min(self.took * REST)
    }
}

enum Victim {
    Entry(Entry),
    Record(PathBuf),
    /// A dead writer's temporary file.
    Litter(PathBuf),
}

impl Victim {
    fn exists(&self, store: &Store) -> bool {
        match self {
            Self::Entry(entry) => store.path(entry.kind, entry.name).exists(),
            Self::Record(path) | Self::Litter(path) => path.exists(),
        }
    }
}

struct Candidate {
    victim: Victim,
    /// With its stamp, if it has one.
    size: u64,
    used: SystemTime,
}

pub(crate) struct Census {
    /// All but the temporary files of living writers, which their promises cover.
    pub used: u64,
    /// Files have come since the count, which are not among the candidates.
    pub has_newcomers: bool,
    candidates: VecDeque<Candidate>,
    bookmark: Option<Bookmark>,
    freshness: Freshness,
}

impl Census {
    pub(crate) fn take(store: &Store, limit: u64) -> Self {
        let started = Instant::now();
        let mut bookmark = store.bookmark();
        let candidates = candidates(store, limit);
        // The count may have missed a gain, and may have seen a loss already.
        let meanwhile = bookmark
            .as_mut()
            .and_then(|bookmark| store.changes_since(bookmark))
            .unwrap_or_default();
        let gained: u64 = meanwhile
            .into_iter()
            .filter_map(|change| u64::try_from(change).ok())
            .sum();
        Self {
            used: candidates.iter().map(|candidate| candidate.size).sum::<u64>() + gained,
            has_newcomers: gained > 0,
            candidates,
            bookmark,
            freshness: Freshness::since(started),
        }
    }

    /// Takes in what has been booked. `None` if the files must be counted again, as they are now and then in any case:
    /// a cleaner or an older release books nothing.
    pub(crate) fn updated(mut self, store: &Store) -> Option<Self> {
        if !self.freshness.holds(Duration::MAX) {
            return None;
        }
        let changes = store.changes_since(self.bookmark.as_mut()?)?;
        self.has_newcomers |= changes.iter().any(|change| *change > 0);
        self.used = self
            .used
            .saturating_add_signed(changes.into_iter().fold(0, i64::saturating_add));
        Some(self)
    }

    /// How much could be evicted, looking no further than `enough`. Those files are then first in line.
    pub(crate) fn evictable(&mut self, store: &Store, enough: u64) -> u64 {
        let mut free = Vec::new();
        let mut leased = Vec::new();
        let mut bytes = 0;
        while bytes < enough
            && let Some(candidate) = self.candidates.pop_front()
        {
            match &candidate.victim {
                // Another process has evicted it, and booked that, so it would be counted twice.
                victim if !victim.exists(store) => {}
                Victim::Entry(entry) if store.is_held(entry) => leased.push(candidate),
                _ => {
                    bytes += candidate.size;
                    free.push(candidate);
                }
            }
        }
        for candidate in free.into_iter().rev() {
            self.candidates.push_front(candidate);
        }
        self.candidates.extend(leased);
        bytes
    }

    /// Says whether `bytes` were freed. They are not if a job has just leased a file.
    pub(crate) fn evict(&mut self, store: &Store, bytes: u64, evictions: &Evictions) -> Result<bool> {
        let mut freed = 0;
        while freed < bytes {
            let Some(candidate) = self.candidates.pop_front() else {
                return Ok(false);
            };
            match &candidate.victim {
                Victim::Entry(entry) if !evictions.evict(store, entry)? => return Ok(false),
                Victim::Entry(_) => {}
                Victim::Record(path) => store.remove_record_at(path),
                Victim::Litter(path) => {
                    store.book_loss(candidate.size);
                    let _ = fs::remove_file(journal_path(path));
                    let _ = fs::remove_file(path);
                }
            }
            freed += candidate.size;
        }
        Ok(true)
    }
}

fn candidates(store: &Store, limit: u64) -> VecDeque<Candidate> {
    let mut records = records(store);
    let with_stamp = |entry: Entry| {
        let stamp = records.remove(&format!("{}.{STAMP}", entry.name));
        let size = entry.size + stamp.map_or(0, |stamp| stamp.size);
        Candidate {
            size,
            used: entry.used,
            victim: Victim::Entry(entry),
        }
    };
    let mut by_age: Vec<Candidate> = store.entries().into_iter().map(with_stamp).collect();
    let mut records: Vec<Candidate> = records.into_values().collect();
    records.sort_by_key(|record| record.used);
    let mut share = limit / RECORDS_SHARE;
    let is_beyond_share = |record: &Candidate| {
        share = share.saturating_sub(record.size);
        share == 0
    };
    let surplus = records.iter().rposition(is_beyond_share).map_or(0, |newest| newest + 1);
    by_age.extend(records.drain(..surplus));
    by_age.sort_by_key(|candidate| candidate.used);
    let can_be_resumed = |candidate: &Candidate| match &candidate.victim {
        Victim::Litter(path) => journal_path(path).exists(),
        _ => false,
    };
    let (resumable, useless): (Vec<_>, Vec<_>) = litter(store).partition(can_be_resumed);
    useless
        .into_iter()
        .chain(by_age)
        .chain(resumable)
        .chain(records)
        .collect()
}

fn records(store: &Store) -> HashMap<String, Candidate> {
    let describe = |(name, path): (String, PathBuf)| {
        let meta = fs::metadata(&path).ok()?;
        let record = Candidate {
            size: size_on_disk(meta.len()),
            used: meta.modified().ok()?,
            victim: Victim::Record(path),
        };
        Some((name, record))
    };
    store
        .names_in(RECORDS)
        .filter(|(name, _)| name != LEDGER)
        .filter_map(describe)
        .collect()
}

fn litter(store: &Store) -> impl Iterator<Item = Candidate> {
    let temporary = store.names_in(TMP).filter(|(name, _)| !name.ends_with(JOURNAL_SUFFIX));
    temporary.filter_map(|(_, path)| {
        // An empty file takes no room, and may be so new that its writer has not locked it yet.
        let size = fs::metadata(&path)
            .ok()
            .map(|meta| meta.len())
            .filter(|size| *size > 0)?;
        claim(&path, WithoutLocks::InUse)?;
        Some(Candidate {
            size,
            used: SystemTime::UNIX_EPOCH,
            victim: Victim::Litter(path),
        })
    })
}
