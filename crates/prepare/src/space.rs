//! Keeps the cache under `--cache-limit`, temporary files included.
//!
//! A shard reserves room for its blob and a guess at its table before it starts. One that outgrows the guess and finds
//! no more gives everything back and starts again, so no two shards wait for each other's room.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Kind, Result};
use shardfeed_store::{Crowd, Reservation, Store};

use crate::parallel::CANCEL_POLL;

/// For a shard's journal and records, and its table's index.
const SLACK: u64 = 32 << 10;
/// What a shard's records take on disk, for good.
const RECORD_BYTES: u64 = 8 << 10;
/// How long a rank waits for other ranks to let go of their tables.
const RANK_PATIENCE: Duration = Duration::from_secs(300);
const BRIEF_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Wait only for shards that are being written.
    ForWriters,
    /// Wait for leases to end, too.
    ForRanks,
    /// Wait a moment for leases to end, and then keep the table in memory. For a rank that holds few, and only briefly.
    Briefly,
}

pub(crate) struct Space {
    limit: Option<u64>,
    cache: Store,
    /// Where tables are written. Another folder than the cache has the same limit to itself.
    tables: Option<Store>,
    seen: Mutex<Seen>,
    /// The last table that a rank waited for found no room.
    crowded: AtomicBool,
}

#[derive(Default, Clone, Copy)]
struct Seen {
    largest_blob: u64,
    /// What tables leave free for the records of shards to come, so that there is always room for a blob.
    headroom: u64,
    /// Table bytes for each byte of blob.
    growth: Option<f64>,
}

/// Room for one shard.
#[derive(Default)]
pub(crate) struct Room {
    state: Mutex<Granted>,
    /// The room is for the blob alone.
    pub table_in_memory: bool,
}

#[derive(Default)]
struct Granted {
    reservations: Vec<Reservation>,
    table_bytes: u64,
    /// The table needed this much, and could not have it.
    refused: Option<u64>,
}

impl Room {
    pub(crate) fn refused(&self) -> Option<u64> {
        self.state.lock().refused
    }
}

impl Space {
    pub(crate) fn new(limit: Option<u64>, cache: Store, tables: Option<Store>) -> Self {
        Self { limit, cache, tables, seen: Mutex::default(), crowded: AtomicBool::new(false) }
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// A file of unknown size is taken to be as large as the largest so far.
    pub(crate) fn blob_bytes(&self, size: Option<u64>) -> u64 {
        let largest = self.seen.lock().largest_blob;
        size.unwrap_or(if largest > 0 { largest } else { self.limit.unwrap_or(0) / 4 })
    }

    pub(crate) fn table_bytes(&self, blob_bytes: u64) -> u64 {
        (blob_bytes as f64 * self.seen.lock().growth.unwrap_or(1.0)) as u64
    }

    pub(crate) fn expect_shards(&self, shards: usize) {
        let mut seen = self.seen.lock();
        seen.headroom = seen.headroom.max(shards as u64 * RECORD_BYTES).min(self.limit.unwrap_or(0) / 4);
    }

    pub(crate) fn learn(&self, blob_bytes: u64, table_bytes: u64) {
        let mut seen = self.seen.lock();
        // The largest shard is the best witness: a tiny one is mostly headers.
        if blob_bytes >= seen.largest_blob.max(1) || seen.growth.is_none() {
            (seen.largest_blob, seen.growth) = (blob_bytes, Some(table_bytes as f64 / blob_bytes.max(1) as f64));
        }
    }

    pub(crate) fn reserve(
        &self,
        blob_bytes: u64,
        table_bytes: u64,
        patience: Patience,
        cancel: &Cancel,
    ) -> Result<Arc<Room>> {
        let Some(limit) = self.limit else { return Ok(Arc::default()) };
        let within = |table_bytes, for_leases| self.reserve_within(limit, blob_bytes, table_bytes, for_leases, cancel);
        let room = match patience {
            Patience::ForWriters => within(table_bytes, Duration::ZERO),
            Patience::ForRanks => within(table_bytes, RANK_PATIENCE),
            Patience::Briefly => {
                let room =
                    within(table_bytes, if self.crowded.load(Relaxed) { Duration::ZERO } else { BRIEF_PATIENCE });
                let is_crowded = room.as_ref().is_err_and(|error| error.kind == Kind::NoSpace);
                if !self.crowded.swap(is_crowded, Relaxed) && is_crowded {
                    tracing::warn!(
                        "tables in use fill the cache limit, so further ones stay in memory until there is room"
                    );
                }
                if is_crowded {
                    within(0, RANK_PATIENCE).map(|room| Room { table_in_memory: true, ..room })
                } else {
                    room
                }
            }
        };
        room.map(Arc::new)
    }

    fn reserve_within(
        &self,
        limit: u64,
        blob_bytes: u64,
        table_bytes: u64,
        for_leases: Duration,
        cancel: &Cancel,
    ) -> Result<Room> {
        let needs = match &self.tables {
            Some(home) if home.root() == self.cache.root() => vec![(home, blob_bytes.saturating_add(table_bytes))],
            Some(home) => vec![(&self.cache, blob_bytes), (home, table_bytes)],
            None => vec![(&self.cache, blob_bytes)],
        };
        let headroom = if table_bytes > 0 { self.seen.lock().headroom } else { 0 };
        let writable = needs.into_iter().filter(|(store, bytes)| store.is_writable() && *bytes > 0);
        let reservations = writable.map(|(store, bytes)| {
            wait_for_room(store, bytes.saturating_add(SLACK), limit, headroom, for_leases, cancel)
        });
        let granted = Granted { reservations: reservations.collect::<Result<_>>()?, table_bytes, refused: None };
        Ok(Room { state: Mutex::new(granted), table_in_memory: false })
    }

    /// Lets a table grow to `bytes`, if that can be had without waiting.
    pub(crate) fn allow(&self, room: &Room, bytes: u64, cancel: &Cancel) -> Result<()> {
        let (Some(limit), Some(home), false) = (self.limit, &self.tables, room.table_in_memory) else { return Ok(()) };
        let mut granted = room.state.lock();
        let Some(short) = bytes.checked_sub(granted.table_bytes).filter(|short| *short > 0) else { return Ok(()) };
        let mut outcome = Ok(());
        for more in [short + bytes / 4, short] {
            match home.reserve(more, limit, cancel)? {
                Ok(reservation) => {
                    granted.reservations.push(reservation);
                    granted.table_bytes += more;
                    return Ok(());
                }
                Err(crowd) => outcome = Err(too_small(limit, bytes + crowd.pinned, "a table")),
            }
        }
        granted.refused = Some(bytes);
        outcome
    }
}

fn wait_for_room(
    store: &Store,
    bytes: u64,
    limit: u64,
    headroom: u64,
    for_leases: Duration,
    cancel: &Cancel,
) -> Result<Reservation> {
    let (started, mut warned) = (Instant::now(), false);
    loop {
        let Crowd { pinned, reserved } = match store.reserve(bytes, limit - headroom, cancel)? {
            Ok(reservation) => return Ok(reservation),
            Err(crowd) => crowd,
        };
        let may_clear = reserved > 0 || started.elapsed() < for_leases;
        if bytes > limit - headroom || !may_clear {
            return Err(too_small(
                limit,
                bytes.saturating_add(pinned + headroom),
                "the next shard beside the tables in use",
            ));
        }
        if reserved == 0 && started.elapsed() > Duration::from_secs(10) && !std::mem::replace(&mut warned, true) {
            tracing::warn!(
                "waiting for room: tables in use take {} of the cache limit of {}",
                ByteSize(pinned),
                ByteSize(limit)
            );
        }
        std::thread::sleep(CANCEL_POLL);
        cancel.check()?;
    }
}

pub(crate) fn too_small(limit: u64, needed: u64, what: &str) -> Error {
    let (limit, needed) = (ByteSize(limit), ByteSize(needed));
    Error::no_space(format!("the cache limit of {limit} is too small for {what}: at least {needed} is needed")).with_hint(
        "raise --cache-limit, take fewer shards with --max-shards, or prefetch with --count-only and read in smaller \
         windows with shuffle=shardfeed.Windowed(…)",
    )
}
