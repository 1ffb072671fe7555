//! Blocking work on many shards at once.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use shardfeed_error::{Cancel, Result, catch_panic};

/// How often a blocked thread looks for a request to stop.
pub(crate) const CANCEL_POLL: Duration = Duration::from_millis(50);

/// Maps `work` over `items`, `width` at a time and in order. The first error stops the rest and is the result.
pub(crate) fn map_all<I: Sync, T: Send + Sync>(
    items: &[I],
    width: usize,
    cancel: &Cancel,
    work: impl Fn(&I, &Cancel) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let failure = OnceLock::new();
    let stop = cancel.child();
    let results: Vec<OnceLock<T>> = items.iter().map(|_| OnceLock::new()).collect();
    let worker = || {
        while !stop.is_cancelled()
            && let at = next.fetch_add(1, Ordering::Relaxed)
            && let Some(item) = items.get(at)
        {
            match catch_panic("preparing a shard", || work(item, &stop)) {
                Ok(value) => drop(results[at].set(value)),
                Err(error) => {
                    let _ = failure.set(error);
                    stop.cancel();
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..width.min(items.len()) {
            // With fewer threads the work is only slower.
            let _ = std::thread::Builder::new()
                .name("sf-prepare".into())
                .spawn_scoped(scope, worker);
        }
        worker();
    });
    cancel.check()?;
    failure.into_inner().map_or_else(
        || Ok(results.into_iter().filter_map(OnceLock::into_inner).collect()),
        Err,
    )
}

/// Lets a fixed number of threads in at once.
pub(crate) struct Permits {
    free: Mutex<usize>,
    freed: Condvar,
}

pub(crate) struct Permit<'a>(&'a Permits);

impl Permits {
    pub(crate) fn new(count: usize) -> Self {
        Self {
            free: Mutex::new(count),
            freed: Condvar::new(),
        }
    }

    pub(crate) fn take(&self, cancel: &Cancel) -> Result<Permit<'_>> {
        let mut free = self.free.lock();
        while *free == 0 {
            cancel.check()?;
            self.freed.wait_for(&mut free, CANCEL_POLL);
        }
        *free -= 1;
        Ok(Permit(self))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}
