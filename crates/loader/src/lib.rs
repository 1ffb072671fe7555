//! Gathers and transforms batches from mapped tables, ahead of the consumer.
//!
//! ```text
//! Loader ─position→ Ring ─step→ Sampler ─picks→ Dataset ─spans→ ColumnOps ─→ Batch
//! ```
//!
//! The locks are the standard library's, which keep no process-wide state, so a forked child can start a Loader of its
//! own.

mod batch;
mod block;
mod classes;
mod columns;
mod crew;
mod dataset;
mod gather;
mod horizon;
mod kernels;
mod loader;
mod options;
mod output;
mod picked;
mod plan;
mod pool;
mod ring;
mod sampler;
mod source;
mod sources;
mod staffing;
mod stats;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use batch::{Batch, Dtype, Tensor, Values};
pub use loader::{Loader, PassId};
pub use options::{Float, Form, Normalize, Options, Transform};
pub use output::{Deferred, Output, TensorType};
pub use pool::{Memory, Pooled};
pub use sampler::Step;
pub use source::{Cause, TableSource};
pub use sources::Source;
pub use staffing::Seat;
pub use stats::{Notice, Stats};

/// A panic is reported where it happens, and leaves nothing half-changed under these locks.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
