//! The threads that decode. They are our own rather than rayon's global ones, which a forked child would lack.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};
use shardfeed_error::{Error, Result};

/// Starts its threads at first use and ends them when the last clone is dropped.
#[derive(Clone, Default)]
pub struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    size: OnceLock<usize>,
    threads: OnceLock<Result<ThreadPool>>,
    shares: AtomicUsize,
}

/// A shard's part of the cores, while it is being decoded.
pub(crate) struct Share<'a>(&'a Pool);

impl Share<'_> {
    pub(crate) fn cores(&self) -> usize {
        self.0.threads() / self.0.0.shares.load(Relaxed)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.0.0.shares.fetch_sub(1, Relaxed);
    }
}

impl Pool {
    /// The cores that the affinity mask and the cgroup allow.
    pub fn threads(&self) -> usize {
        *self
            .0
            .size
            .get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    #[cfg(test)]
    pub(crate) fn of(threads: usize) -> Self {
        Self(Arc::new(Shared {
            size: threads.into(),
            ..Shared::default()
        }))
    }

    pub(crate) fn share(&self) -> Share<'_> {
        self.0.shares.fetch_add(1, Relaxed);
        Share(self)
    }

    pub(crate) fn started(&self) -> Result<&ThreadPool> {
        let start = || {
            let builder = ThreadPoolBuilder::new()
                .num_threads(self.threads())
                .thread_name(|_| "sf-decode".into());
            builder
                .build()
                .map_err(|cause| Error::other(format!("cannot start the decoding threads: {cause}")))
        };
        self.0.threads.get_or_init(start).as_ref().map_err(Error::clone)
    }
}
