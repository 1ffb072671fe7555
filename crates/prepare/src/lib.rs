//! Drives resolve, fetch and decode for a dataset, overlapped, once for all who ask. It knows no sockets and no Python.
//!
//! An [`Engine`] owns a cache. A [`Dataset`] is one source with one recipe. A [`LocalFeed`] is what a Loader sees.
//!
//! Each folder imports only those before it: `request`, `shard`, `residency`, `engine`, `commands`.

mod activity;
mod commands;
mod engine;
mod parallel;
mod request;
mod residency;
mod shard;

pub use activity::Snapshot;
pub use commands::{
    Catalog, Finding, Inspection, Item, Outputs, Part, Passage, Pinned, Preview, Size, TokenPreview, Verdict,
};
pub use engine::{Access, Dataset, Datasets, Engine, LocalFeed};
pub use request::{
    CACHE_OPTIONS, DATASET_OPTIONS, DatasetSpec, MixFile, OptionInfo, Options, Request, Settings, TokenizerFiles,
    environment_sources, keywords, only_mix_file, read_chat_template,
};
pub use shard::Goal;
pub use shardfeed_fetch::{absolute_source, redact};
pub use shardfeed_store::{Blob, user_name};
