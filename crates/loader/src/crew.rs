//! Threads that share the rows of a slow batch. So many threads need few batches under way, and little memory.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use shardfeed_error::{Error, Result};

use crate::staffing::Settle;

/// With no threads, the caller does all the work.
#[derive(Default)]
pub(crate) struct Crew(Option<ThreadPool>);

impl Crew {
    pub(crate) fn start(threads: usize, settle: &Settle) -> Result<Self> {
        if threads == 0 {
            return Ok(Self(None));
        }
        let settle = settle.clone();
        let builder = ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|_| "sf-gather".into());
        let pool = builder.start_handler(move |_| settle()).build();
        Ok(Self(Some(pool.map_err(|cause| {
            Error::other(format!("cannot start the gathering threads: {cause}"))
        })?)))
    }

    pub(crate) fn has_threads(&self) -> bool {
        self.0.is_some()
    }

    /// The results are in the order of the items.
    pub(crate) fn map<T: Send, R: Send>(&self, items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
        match &self.0 {
            Some(pool) => pool.install(|| items.into_par_iter().with_max_len(1).map(work).collect()),
            None => items.into_iter().map(work).collect(),
        }
    }
}
