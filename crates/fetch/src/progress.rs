//! Counters that progress bars and metrics read while downloads run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Progress {
    pub origin_bytes: AtomicU64,
    pub peer_bytes: AtomicU64,
    pub retries: AtomicU64,
    pub repairs: AtomicU64,
    /// Goes up on any sign of life: bytes, hashing, a page of a listing, a wait that a server asked for.
    pub ticks: AtomicU64,
    active: Mutex<Vec<Weak<Mutex<Transfer>>>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transfer {
    pub name: String,
    pub done: u64,
    pub size: Option<u64>,
}

impl Progress {
    /// The downloads under way, oldest first.
    pub fn transfers(&self) -> Vec<Transfer> {
        self.active
            .lock()
            .iter()
            .filter_map(|transfer| Some(transfer.upgrade()?.lock().clone()))
            .collect()
    }

    pub(crate) fn tick(&self) {
        self.ticks.fetch_add(1, Ordering::Relaxed);
    }

    /// Shows a download for as long as the result lives.
    pub(crate) fn begin(&self, name: &str, size: Option<u64>) -> Arc<Mutex<Transfer>> {
        let transfer = Arc::new(Mutex::new(Transfer {
            name: name.to_owned(),
            done: 0,
            size,
        }));
        let mut active = self.active.lock();
        active.retain(|transfer| transfer.strong_count() > 0);
        active.push(Arc::downgrade(&transfer));
        transfer
    }
}
