//! What an engine is doing, for progress bars, status and metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shardfeed_feed::WaitCause;
use shardfeed_fetch::{Progress, Transfer};

#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub fetch: Arc<Progress>,
    pub decoded_bytes: AtomicU64,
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

/// A dataset's shards.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Tally {
    pub wanted: u64,
    pub done: u64,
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

    pub(crate) fn snapshot(&self, shards: Tally) -> Snapshot {
        let decoded_bytes = self.decoded_bytes.load(Relaxed);
        Snapshot {
            origin_bytes: self.fetch.origin_bytes.load(Relaxed),
            peer_bytes: self.fetch.peer_bytes.load(Relaxed),
            decoded_bytes,
            retries: self.fetch.retries.load(Relaxed),
            repairs: self.fetch.repairs.load(Relaxed),
            shards_wanted: shards.wanted,
            shards_done: shards.done,
            tables_built: self.tables_built.load(Relaxed),
            ticks: self.fetch.ticks.load(Relaxed) + decoded_bytes,
            transfers: self.fetch.transfers(),
        }
    }
}
