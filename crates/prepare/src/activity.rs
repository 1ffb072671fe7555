//! What an engine is doing, for progress bars, status and metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shardfeed_fetch::{Progress, Transfer};

/// What a rank that waits for a table is waiting on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Download,
    Decode,
    Disk,
}

#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub fetch: Arc<Progress>,
    pub decoded_bytes: AtomicU64,
    pub shards_wanted: AtomicU64,
    pub shards_done: AtomicU64,
    pub tables_built: AtomicU64,
    /// Listing a source, or waiting while another process downloads.
    pub asking: Gauge,
    pub decoding: Gauge,
    pub working: Gauge,
}

#[derive(Debug, Default)]
pub(crate) struct Gauge(AtomicU64);

pub(crate) struct Raised<'a>(&'a Gauge);

impl Gauge {
    pub(crate) fn raise(&self) -> Raised<'_> {
        self.0.fetch_add(1, Relaxed);
        Raised(self)
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Relaxed) > 0
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

pub struct Snapshot {
    pub origin_bytes: u64,
    pub peer_bytes: u64,
    pub decoded_bytes: u64,
    pub retries: u64,
    pub repairs: u64,
    pub shards_wanted: u64,
    pub shards_done: u64,
    pub tables_built: u64,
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

    pub(crate) fn stage(&self) -> Stage {
        let arriving = |transfer: &Transfer| Some(transfer.done) != transfer.size;
        if self.asking.is_raised() || self.fetch.transfers().iter().any(arriving) {
            Stage::Download
        } else if self.decoding.is_raised() {
            Stage::Decode
        } else {
            Stage::Disk
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let (decoded_bytes, shards_done) = (self.decoded_bytes.load(Relaxed), self.shards_done.load(Relaxed));
        Snapshot {
            origin_bytes: self.fetch.origin_bytes.load(Relaxed),
            peer_bytes: self.fetch.peer_bytes.load(Relaxed),
            decoded_bytes,
            retries: self.fetch.retries.load(Relaxed),
            repairs: self.fetch.repairs.load(Relaxed),
            shards_wanted: self.shards_wanted.load(Relaxed),
            shards_done,
            tables_built: self.tables_built.load(Relaxed),
            ticks: self.fetch.ticks.load(Relaxed) + decoded_bytes + shards_done,
            transfers: self.fetch.transfers(),
        }
    }
}
