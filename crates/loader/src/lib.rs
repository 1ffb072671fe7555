//! Gathers and transforms batches from mapped tables, ahead of the consumer.
//!
//! ```text
//! Loader ─position→ Ring ─step→ Sampler ─picks→ Dataset ─spans→ Gatherer ─→ Batch
//! ```
//!
//! The locks are the standard library's, which keep no process-wide state, so a forked child can start a Loader of its
//! own.

mod batch;
mod block;
mod dataset;
mod gather;
mod horizon;
mod images;
mod kernels;
mod loader;
mod options;
mod plan;
mod pool;
mod ring;
mod sampler;
mod source;
mod sources;
mod stats;
mod transforms;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use batch::{Batch, Dtype, Tensor, Values};
pub use loader::{Loader, PassId, Seat};
pub use options::{Form, Normalize, Options, Transform};
pub use plan::{Convert, Output, TensorType};
pub use pool::{Memory, Pooled};
pub use sampler::Step;
pub use source::{Cause, TableSource};
pub use sources::Source;
pub use stats::{Notice, Stats};

/// A panic is reported where it happens, and leaves nothing half-changed under these locks.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
