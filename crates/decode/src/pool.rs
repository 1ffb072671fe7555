//! The threads that decode. They are our own rather than rayon's global ones, which a forked child would lack.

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
}

impl Pool {
    /// The cores that the affinity mask and the cgroup allow.
    pub fn threads(&self) -> usize {
        *self
            .0
            .size
            .get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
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
