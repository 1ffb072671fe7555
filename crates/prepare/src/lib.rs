//! Drives resolve, fetch and decode for a dataset, overlapped, once for all who ask. It knows no sockets and no Python.
//!
//! An [`Engine`] owns a cache. A [`Dataset`] is one source with one recipe. A [`Feed`] is what a Loader sees of one split.

mod activity;
mod background;
mod catalog;
mod choose;
mod context;
mod count;
mod dataset;
mod engine;
mod export;
mod feed;
mod image_size;
mod opening;
mod options;
mod parallel;
mod plan;
mod preview;
mod reading;
mod shard;
mod space;
mod spec;
mod tables;
mod tokenizer;
mod verify;
mod vetting;

pub use activity::{Snapshot, Stage};
pub use catalog::{Catalog, Item};
pub use dataset::{Dataset, Part};
pub use engine::Engine;
pub use export::Outputs;
pub use feed::{Feed, Lease, LocalFeed, RankReport};
pub use opening::{Opening, Request};
pub use options::{CACHE_OPTIONS, DATASET_OPTIONS, OptionInfo, Options, environment_sources, keywords};
pub use preview::{Inspection, Preview};
pub use shard::Goal;
pub use shardfeed_fetch::{absolute_source, redact};
pub use shardfeed_store::Blob;
pub use spec::{Settings, Spec};
pub use verify::{Finding, Verdict};
