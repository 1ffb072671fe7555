//! What an engine is doing, for progress bars, status and metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use shardfeed_feed::{Progress, WaitCause};
use shardfeed_fetch::Transfer;
use shardfeed_store::Sweep;

/// More than a decoder reads to tell a format.
const HEAD_BYTES: u64 = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub fetch: Arc<shardfeed_fetch::Progress>,
    pub decoded_bytes: AtomicU64,
    /// What decoders have read so far of the blobs that they are at.
    pub bytes_being_decoded: AtomicU64,
    pub tables_built: AtomicU64,
    /// Listing a source, or waiting while another process downloads.
    pub asking: Gauge,
    pub decoding: Gauge,
    /// Whatever may change the cache. Raise it before looking for a request to stop.
    pub working: Gauge,
}

/// How many threads are at one kind of work.
#[derive(Debug, Default)]
pub(crate) struct Gauge {
    threads: Mutex<usize>,
    fell: Condvar,
}

pub(crate) struct Raised<'a>(&'a Gauge);

impl Gauge {
    pub(crate) fn raise(&self) -> Raised<'_> {
        *self.threads.lock() += 1;
        Raised(self)
    }

    pub(crate) fn is_raised(&self) -> bool {
        *self.threads.lock() > 0
    }

    pub(crate) fn wait_until_down(&self, at_most: Duration) {
        self.fell
            .wait_while_for(&mut self.threads.lock(), |threads| *threads > 0, at_most);
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        *self.0.threads.lock() -= 1;
        self.0.fell.notify_all();
    }
}

/// The shards of some datasets.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Tally {
    pub wanted: u64,
    pub done: u64,
    /// So many of those wanted have a known size, and take `bytes`.
    pub sized: u64,
    pub bytes: u64,
    pub bytes_done: u64,
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |all, one| Self {
            wanted: all.wanted + one.wanted,
            done: all.done + one.done,
            sized: all.sized + one.sized,
            bytes: all.bytes.saturating_add(one.bytes),
            bytes_done: all.bytes_done.saturating_add(one.bytes_done),
        })
    }
}

pub struct Snapshot {
    pub origin_bytes: u64,
    pub peer_bytes: u64,
    pub decoded_bytes: u64,
    pub retries: u64,
    pub repairs: u64,
    pub progress: Progress,
    pub tables_built: u64,
    pub evicted: Sweep,
    /// Changes whenever anything moves.
    pub ticks: u64,
    pub transfers: Vec<Transfer>,
}

impl Activity {
    pub(crate) fn tick(&self) {
        self.fetch.ticks.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_repair(&self) {
        self.fetch.repairs.fetch_add(1, Relaxed);
    }

    pub(crate) fn cause(&self) -> WaitCause {
        let arriving = |transfer: &Transfer| Some(transfer.done) != transfer.size;
        if self.asking.is_raised() || self.fetch.transfers().iter().any(arriving) {
            WaitCause::Download
        } else if self.decoding.is_raised() {
            WaitCause::Decode
        } else {
            WaitCause::Disk
        }
    }

    pub(crate) fn progress(&self, shards: Tally) -> Progress {
        let transfers = self.fetch.transfers();
        let unsized_shards = shards.wanted - shards.sized;
        let sizes: Vec<u64> = transfers.iter().filter_map(|transfer| transfer.size).collect();
        let seen = sizes.iter().copied().fold(shards.bytes, u64::saturating_add);
        let mean = seen.checked_div(shards.sized + sizes.len() as u64).unwrap_or(0);
        let bytes = shards.bytes.saturating_add(mean.saturating_mul(unsized_shards));
        let arrived: u64 = transfers.iter().map(|transfer| transfer.done).sum();
        // A decoder may lag far behind its download. One that needs the whole file has read only its head.
        let decoded = self.bytes_being_decoded.load(Relaxed);
        let under_way = if decoded > HEAD_BYTES * transfers.len() as u64 {
            decoded
        } else {
            arrived
        };
        Progress {
            shards: shards.wanted,
            shards_done: shards.done,
            bytes,
            bytes_done: shards.bytes_done.saturating_add(under_way).min(bytes),
            is_estimate: unsized_shards > 0 && shards.wanted > 1,
        }
    }

    pub(crate) fn snapshot(&self, shards: Tally, evicted: Sweep) -> Snapshot {
        let decoded_bytes = self.decoded_bytes.load(Relaxed);
        Snapshot {
            origin_bytes: self.fetch.origin_bytes.load(Relaxed),
            peer_bytes: self.fetch.peer_bytes.load(Relaxed),
            decoded_bytes,
            retries: self.fetch.retries.load(Relaxed),
            repairs: self.fetch.repairs.load(Relaxed),
            progress: self.progress(shards),
            evicted,
            tables_built: self.tables_built.load(Relaxed),
            ticks: self.fetch.ticks.load(Relaxed) + decoded_bytes,
            transfers: self.fetch.transfers(),
        }
    }
}
