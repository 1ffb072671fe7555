//! Sources whose shards only a look inside can list: files of token ids, which are cut at documents' ends, and MDS.
//!
//! The cuts depend on the files and the options alone, so they are the same on every node. Samples' order depends on
//! them, so the rules may not change.

mod bare;
mod cut;
mod datatrove;
mod headers;
mod marks;
mod mds;
mod megatron;
mod olmo;
mod plan;
mod probe;
mod recognise;

pub use self::plan::Cutting;
