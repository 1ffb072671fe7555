//! Room under a cache limit, promised to one writer and seen by all processes.
//!
//! A promise is an empty temporary file with the size in its name, so the kernel ends it with its process.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::Digest;

use crate::census::{Census, Freshness};
use crate::claim::{WithoutLocks, claim};
use crate::evict::Sweep;
use crate::evictions::Evictions;
use crate::layout::{Store, TMP};
use crate::lock::Lock;
use crate::record::RECORD_BYTES;
use crate::temp::{Temp, unique_suffix};

const PREFIX: &str = "room-";
/// A lease may end at any time, and nothing says so.
const PINNED_STANDS: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Reservation(#[expect(dead_code, reason = "held for its drop")] Temp);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eviction {
    Allowed,
    Forbidden,
}

#[derive(Debug, Clone, Copy)]
pub struct Ask {
    pub bytes: u64,
    /// So much more must still be within reach afterwards. Nothing is evicted for it.
    pub headroom: u64,
    pub eviction: Eviction,
}

/// What stood in the way of a reservation.
#[derive(Debug, Clone, Copy)]
pub struct Shortfall {
    /// What may not be evicted.
    pub pinned: u64,
    /// Promised to writers, who will be done before long.
    pub reserved: u64,
}

/// A folder and its limit.
pub struct Budget {
    store: Store,
    limit: u64,
    /// In the names of our own promises, which are known to be alive.
    tag: String,
    books: Mutex<Books>,
    evictions: Evictions,
}

#[derive(Default)]
struct Books {
    census: Option<Census>,
    /// What was pinned when all files were last tried.
    pinned: Option<(u64, Freshness)>,
}

impl Budget {
    pub fn new(store: Store, limit: u64) -> Self {
        Self {
            store,
            limit,
            tag: unique_suffix(),
            books: Mutex::default(),
            evictions: Evictions::default(),
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn evicted(&self) -> Sweep {
        self.evictions.total()
    }

    /// Keeps room for the caller's temporary files. It evicts only if that makes enough.
    pub fn reserve(&self, ask: Ask, cancel: &Cancel) -> Result<Result<Reservation, Shortfall>> {
        let mut books = self.books.lock();
        let mut turn = self.store.lock_briefly(Digest::of(PREFIX.as_bytes()), cancel, &|| ())?;
        // Promises are read before the ledger, for a writer books its files before it gives up its promise.
        let reserved = self.promised(&mut books);
        if let Some(pinned) = self.make_room(&mut books, &mut turn, ask, reserved)? {
            return Ok(Err(Shortfall { pinned, reserved }));
        }
        Ok(Ok(Reservation(
            self.store.temp(&format!("{PREFIX}{}.{}", ask.bytes, self.tag))?,
        )))
    }

    fn promised(&self, books: &mut Books) -> u64 {
        let mut reserved = 0u64;
        for (name, path) in self.store.names_in(TMP) {
            let Some((bytes, rest)) = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')) else {
                continue;
            };
            if rest.starts_with(&self.tag) || claim(&path, WithoutLocks::InUse).is_none() {
                reserved = reserved.saturating_add(bytes.parse().unwrap_or(0));
            } else {
                // What its dead writer left is in no ledger.
                let _ = fs::remove_file(path);
                books.census = None;
            }
        }
        reserved
    }

    /// Returns what is pinned, if that leaves too little.
    fn make_room(&self, books: &mut Books, turn: &mut Lock, ask: Ask, reserved: u64) -> Result<Option<u64>> {
        let needed = ask.bytes.saturating_add(reserved);
        let over = |kept: u64, more: u64| {
            kept.saturating_add(needed)
                .saturating_add(more)
                .saturating_sub(self.limit)
        };
        let lately_pinned = books
            .pinned
            .as_ref()
            .filter(|(_, freshness)| freshness.holds(PINNED_STANDS));
        let at_least = lately_pinned.map_or(0, |(pinned, _)| *pinned);
        if over(at_least, ask.headroom) > 0 {
            return Ok(Some(at_least));
        }
        loop {
            let known = books.census.take().and_then(|census| census.updated(&self.store));
            let is_new = known.is_none();
            if known.as_ref().is_none_or(|census| over(census.used, ask.headroom) > 0) {
                turn.keep_alive();
            }
            let census = books
                .census
                .insert(known.unwrap_or_else(|| Census::take(&self.store, self.limit)));
            let deficit = over(census.used, 0);
            if deficit > 0 && ask.eviction == Eviction::Forbidden {
                return Ok(Some(census.used));
            }
            let started = Instant::now();
            let wanted = over(census.used, ask.headroom);
            let evictable = census.evictable(&self.store, wanted);
            if evictable >= wanted {
                if census.evict(&self.store, deficit, &self.evictions)? {
                    return Ok(None);
                }
            } else if is_new || !census.has_newcomers {
                let pinned = census.used.saturating_sub(evictable);
                books.pinned = Some((pinned, Freshness::since(started)));
                return Ok(Some(pinned));
            }
            books.census = None;
        }
    }

    /// The bytes that running jobs and pins hold, other than those of the files named.
    pub fn leased_except(&self, names: &HashSet<Digest>) -> u64 {
        let others = self
            .store
            .entries()
            .into_iter()
            .filter(|entry| !names.contains(&entry.name));
        others
            .filter(|entry| self.store.is_held(entry))
            .map(|entry| entry.size + RECORD_BYTES)
            .sum()
    }
}
