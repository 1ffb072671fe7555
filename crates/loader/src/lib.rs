//! Gathers and transforms batches from mapped tables, ahead of the consumer.
//!
//! ```text
//! Loader ─position→ Ring ─step→ Order ─picks→ Supply ─tables→ Packing ─spans→ ColumnOps ─→ Batch
//! ```
//!
//! The locks are the standard library's, which keep no process-wide state, so a forked child can start a Loader of its
//! own.

mod access;
mod batch;
mod block;
mod categories;
mod classes;
mod columns;
mod companions;
mod config;
mod crew;
mod durations;
mod fingerprint;
mod gather;
mod kernels;
mod lanes;
mod layout;
mod lengths;
mod loader;
mod output;
mod packing;
mod paging;
mod picked;
mod pool;
mod replay;
mod ring;
mod sampler;
mod selection;
mod setup;
mod shape;
mod sources;
mod split;
mod staffing;
mod stats;
mod supply;
mod sync;
mod text_config;
mod trace;
mod vetting;

pub use batch::{Batch, Dtype, Scalar, Tensor, Values};
pub use columns::LaterSteps;
pub use config::{Float, Form, LoaderConfig, Normalize, Transform};
pub use loader::{Loader, PassId};
pub use output::{Deferred, Output, TensorType};
pub use picked::SampleKey;
pub use pool::{Memory, Pooled};
pub use staffing::RankInfo;
pub use stats::Notice;
pub use sync::lock;
pub use trace::{Content, Detail, Document, TracedRow};
