//! Keeps the cache under `--cache-limit`, temporary files included.
//!
//! A shard reserves room for its blob and a guess at its table before it starts. One that outgrows the guess and finds
//! no more gives everything back and starts again, so no two shards wait for each other's room.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::Digest;
use shardfeed_store::{Ask, Budget, Eviction, RECORD_BYTES, Reservation, Shortfall, Store, Sweep};

use super::tables::Destination;
use super::task::{Goal, RoomWait, ShardTask};
use crate::parallel::CANCEL_POLL;

/// For a shard's journal and records, and its table's index.
pub(crate) const SLACK: u64 = 32 << 10;
const WARN_AFTER: Duration = Duration::from_secs(10);

/// A task that has found no room.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stuck {
    pub wait: RoomWait,
    /// It wants room for a table, which could do without.
    pub can_spill: bool,
    /// Not even an empty cache would do.
    pub exceeds_limit: bool,
    /// The last table that was needed went to memory.
    pub was_crowded: bool,
    pub waited: Duration,
    /// How long it is since another writer was seen, whose end might free room.
    pub without_writers: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remedy {
    Wait,
    /// Keep the table in memory.
    Spill,
    GiveUp,
}

pub(crate) trait Arbiter: Send + Sync {
    fn remedy(&self, stuck: Stuck) -> Remedy;
}

#[derive(Clone, Copy)]
pub(super) struct Need {
    pub blob_bytes: u64,
    pub table_bytes: u64,
}

pub(crate) struct Space {
    /// The lower, where the two folders differ.
    limit: Option<u64>,
    /// These two are set if there is a limit, and a folder that can be written. They are one unless there is a
    /// `--table-dir`, which has the same limit to itself.
    blobs: Option<Arc<Budget>>,
    tables: Option<Arc<Budget>>,
    has_table_folder: bool,
    arbiter: Arc<dyn Arbiter>,
    crowded: AtomicBool,
}

/// Room for one shard.
pub(super) struct Room {
    pub destination: Destination,
    /// For the table's growth.
    more: Ask,
    granted: Mutex<Granted>,
}

struct Granted {
    reservations: Vec<Reservation>,
    table_bytes: u64,
    /// The table needed this much, and could not have it.
    refused: Option<u64>,
}

impl Room {
    pub(super) fn refused(&self) -> Option<u64> {
        self.granted.lock().refused
    }
}

impl Space {
    /// A folder's own limit stands in place of the one `asked` for.
    pub(super) fn new(
        asked: Option<u64>,
        cache: &Store,
        home: Option<&Store>,
        arbiter: Arc<dyn Arbiter>,
    ) -> Result<Self> {
        let budget = |store: &Store| -> Result<_> {
            let limit = limit_of(store, asked)?.filter(|_| store.is_writable());
            Ok(limit.map(|limit| Arc::new(Budget::new(store.clone(), limit))))
        };
        let blobs = budget(cache)?;
        let tables = match home {
            Some(home) if home.root() == cache.root() => blobs.clone(),
            Some(home) => budget(home)?,
            None => None,
        };
        let limit = blobs.iter().chain(&tables).map(|budget| budget.limit()).min().or(asked);
        Ok(Self {
            limit,
            blobs,
            tables,
            has_table_folder: home.is_some(),
            arbiter,
            crowded: AtomicBool::new(false),
        })
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub(crate) fn limit_in(&self, store: &Store) -> Option<u64> {
        let budget = self.budgets().find(|budget| budget.store().root() == store.root());
        budget.map(|budget| budget.limit())
    }

    /// The blobs and tables that this process has evicted.
    pub(crate) fn evicted(&self) -> Sweep {
        let mut all = Sweep::default();
        for evicted in self.budgets().map(|budget| budget.evicted()) {
            all.files += evicted.files;
            all.bytes += evicted.bytes;
        }
        all
    }

    fn budgets(&self) -> impl Iterator<Item = &Arc<Budget>> {
        self.blobs
            .iter()
            .chain(self.tables.iter().filter(|_| !self.is_shared()))
    }

    pub(crate) fn limits_blobs(&self) -> bool {
        self.blobs.is_some()
    }

    pub(crate) fn limits_tables(&self) -> bool {
        self.tables.is_some()
    }

    /// Whether blobs and tables take each other's room.
    pub(crate) fn is_shared(&self) -> bool {
        self.blobs
            .as_ref()
            .zip(self.tables.as_ref())
            .is_some_and(|(blobs, tables)| Arc::ptr_eq(blobs, tables))
    }

    /// The room that running jobs hold, other than for the files named.
    pub(crate) fn leased_except(&self, names: &HashSet<Digest>) -> u64 {
        self.budgets()
            .map(|budget| budget.leased_except(names))
            .max()
            .unwrap_or(0)
    }

    pub(super) fn reserve(&self, need: Need, task: ShardTask, cancel: &Cancel) -> Result<Arc<Room>> {
        let is_needed = task.goal.needs_tables();
        let mut destination = match task.goal {
            Goal::Blobs | Goal::CountOnly => Destination::Nowhere,
            _ if self.has_table_folder => Destination::Folder,
            _ if task.eviction == Eviction::Allowed => Destination::Memory,
            _ => Destination::Nowhere,
        };
        let mut clock = Clock::start();
        loop {
            let (ask, shortfall) = match self.try_reserve(need, destination, task, cancel)? {
                Ok(room) => return Ok(Arc::new(room)),
                Err(refusal) => refusal,
            };
            let can_spill = destination == Destination::Folder;
            if can_spill && !is_needed {
                destination = Destination::Nowhere;
                continue;
            }
            let limit = self.limit.unwrap_or(u64::MAX);
            let bytes = ask.bytes.saturating_add(ask.headroom);
            clock.observe(shortfall);
            let stuck = Stuck {
                wait: task.wait,
                can_spill,
                exceeds_limit: bytes > limit,
                was_crowded: self.crowded.load(Relaxed),
                waited: clock.started.elapsed(),
                without_writers: clock.saw_writers.elapsed(),
            };
            match self.arbiter.remedy(stuck) {
                Remedy::Wait => clock.pause(shortfall, limit, cancel)?,
                Remedy::Spill => {
                    if !self.crowded.swap(true, Relaxed) {
                        tracing::warn!(
                            "tables in use fill the cache limit, so further ones stay in memory until there is room"
                        );
                    }
                    destination = Destination::Memory;
                    clock = Clock::start();
                }
                Remedy::GiveUp => {
                    let needed = bytes.saturating_add(shortfall.pinned);
                    return Err(too_small(limit, needed, "the next shard beside the tables in use"));
                }
            }
        }
    }

    fn try_reserve(
        &self,
        need: Need,
        destination: Destination,
        task: ShardTask,
        cancel: &Cancel,
    ) -> Result<Result<Room, (Ask, Shortfall)>> {
        let to_folder = destination == Destination::Folder;
        let with_blob = if to_folder && self.is_shared() {
            need.blob_bytes
        } else {
            0
        };
        // The table's stamp stays, so the room that this download had is not quite enough for the next.
        let headroom = if self.is_shared() && task.headroom > 0 {
            task.headroom + 2 * RECORD_BYTES
        } else {
            0
        };
        let for_table = Ask {
            bytes: need.table_bytes.saturating_add(with_blob).saturating_add(SLACK),
            headroom: headroom.saturating_sub(with_blob),
            eviction: task.eviction,
        };
        let for_blob = Ask {
            bytes: need.blob_bytes.saturating_add(SLACK),
            headroom: 0,
            eviction: Eviction::Allowed,
        };
        let asks = [
            self.tables
                .as_ref()
                .filter(|_| to_folder)
                .map(|budget| (budget, for_table)),
            self.blobs
                .as_ref()
                .filter(|_| need.blob_bytes > with_blob)
                .map(|budget| (budget, for_blob)),
        ];
        let mut reservations = Vec::new();
        for (budget, ask) in asks.into_iter().flatten() {
            match budget.reserve(ask, cancel)? {
                Ok(reservation) => reservations.push(reservation),
                Err(shortfall) => return Ok(Err((ask, shortfall))),
            }
        }
        if to_folder && task.goal.needs_tables() {
            self.crowded.store(false, Relaxed);
        }
        let granted = Granted {
            reservations,
            table_bytes: need.table_bytes + SLACK / 4,
            refused: None,
        };
        Ok(Ok(Room {
            destination,
            more: for_table,
            granted: Mutex::new(granted),
        }))
    }

    /// Evicts what is over the limit, for a download of unknown size may outgrow its room. Give that up first.
    pub(super) fn trim(&self, cancel: &Cancel) -> Result<()> {
        let nothing = Ask {
            bytes: 0,
            headroom: 0,
            eviction: Eviction::Allowed,
        };
        self.blobs
            .iter()
            .try_for_each(|budget| budget.reserve(nothing, cancel).map(drop))
    }

    /// Lets a table grow to `bytes`, if that can be had without waiting.
    pub(super) fn allow(&self, room: &Room, bytes: u64, cancel: &Cancel) -> Result<()> {
        let Some(budget) = self.tables.as_ref().filter(|_| room.destination == Destination::Folder) else {
            return Ok(());
        };
        let mut granted = room.granted.lock();
        let short = bytes.saturating_sub(granted.table_bytes);
        if short == 0 {
            return Ok(());
        }
        let mut pinned = 0;
        for more in [short + bytes / 8, short] {
            match budget.reserve(
                Ask {
                    bytes: more,
                    ..room.more
                },
                cancel,
            )? {
                Ok(reservation) => {
                    granted.reservations.push(reservation);
                    granted.table_bytes += more;
                    return Ok(());
                }
                Err(shortfall) => pinned = shortfall.pinned,
            }
        }
        granted.refused = Some(bytes);
        Err(too_small(self.limit.unwrap_or(u64::MAX), bytes + pinned, "a table"))
    }
}

fn limit_of(store: &Store, asked: Option<u64>) -> Result<Option<u64>> {
    let own = store.own_limit()?;
    if let Some((own, asked)) = own
        .zip(asked)
        .filter(|(own, asked)| own != asked && store.is_writable())
    {
        tracing::warn!(
            "the cache `{}` has a limit of its own, {}, so --cache-limit {} is ignored; `shardfeed cache limit` changes it",
            store.root().display(),
            ByteSize(own),
            ByteSize(asked)
        );
    }
    Ok(own.or(asked))
}

/// Times one wait for room.
struct Clock {
    started: Instant,
    saw_writers: Instant,
    has_warned: bool,
}

impl Clock {
    fn start() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            saw_writers: now,
            has_warned: false,
        }
    }

    fn observe(&mut self, shortfall: Shortfall) {
        if shortfall.reserved > 0 {
            self.saw_writers = Instant::now();
        }
    }

    fn pause(&mut self, shortfall: Shortfall, limit: u64, cancel: &Cancel) -> Result<()> {
        if self.saw_writers.elapsed() > WARN_AFTER && !self.has_warned {
            self.has_warned = true;
            tracing::warn!(
                "waiting for room: tables in use take {} of the cache limit of {}",
                ByteSize(shortfall.pinned),
                ByteSize(limit)
            );
        }
        std::thread::sleep(self.started.elapsed().clamp(CANCEL_POLL / 10, CANCEL_POLL));
        cancel.check()
    }
}

pub(crate) fn too_small(limit: u64, needed: u64, what: &str) -> Error {
    let limit = ByteSize(limit);
    let needed = ByteSize(rounded_up(needed));
    Error::no_space(format!(
        "the cache limit of {limit} is too small for {what}: at least {needed} is needed"
    ))
    .with_hint(
        "raise --cache-limit, take fewer shards with --max-shards, or prefetch with --count-only and read in smaller \
         windows with shuffle=shardfeed.Windowed(…); `shardfeed cache ls` shows any pins, and a limit of the cache's own",
    )
}

/// A size is shown to a tenth of its unit, and must be enough when it is typed in again.
fn rounded_up(bytes: u64) -> u64 {
    let tenth = (1u64 << (bytes.max(1).ilog2() / 10 * 10)) as f64 / 10.0;
    ((bytes as f64 / tenth + 1.0).floor() * tenth).ceil() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_that_is_shown_is_enough_and_little_more() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..10_000 {
            let bytes = 2000 + (rng.u64(..) >> rng.u32(14..64));
            let typed = ByteSize(rounded_up(bytes))
                .to_string()
                .parse::<ByteSize>()
                .map(|size| size.as_u64());
            assert!(
                typed.is_ok_and(|typed| (bytes..=bytes + bytes / 9).contains(&typed)),
                "{bytes}"
            );
        }
    }
}
