//! Decoding's progress through one file.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use shardfeed_error::{Cancel, Error};

/// Reports how far into a file decoding is. A byte counts once, however often it is read.
pub(crate) struct Meter<'a> {
    pub name: &'a str,
    pub cancel: &'a Cancel,
    progress: &'a AtomicU64,
    reached: AtomicU64,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(name: &'a str, progress: &'a AtomicU64, cancel: &'a Cancel) -> Self {
        Self {
            name,
            cancel,
            progress,
            reached: AtomicU64::new(0),
        }
    }

    pub(crate) fn reach(&self, position: u64) {
        let before = self.reached.fetch_max(position, Ordering::Relaxed);
        self.progress
            .fetch_add(position.saturating_sub(before), Ordering::Relaxed);
    }

    pub(crate) fn reached(&self) -> u64 {
        self.reached.load(Ordering::Relaxed)
    }

    pub(crate) fn failed(&self, cause: io::Error) -> Error {
        Error::io(format_args!("read `{}`", self.name), cause)
    }
}
