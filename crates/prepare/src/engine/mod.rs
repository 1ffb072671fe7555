//! Shares datasets among ranks and commands. The rules about their tables are in `residency`.

mod checklist;
mod choose;
mod columns;
mod count;
mod dataset;
mod datasets;
mod feed;
mod offer;
mod registry;
mod served;
mod shards;
mod unseen;

pub use choose::Access;
pub use dataset::Dataset;
pub(crate) use dataset::DatasetState;
pub use datasets::Datasets;
pub use feed::LocalFeed;
pub use registry::Engine;
