//! What preparing a shard found out.

use shardfeed_manifest::{Counts, Digest};

#[derive(Clone)]
pub(crate) struct ShardInfo {
    /// The digest and size of each of its files.
    pub blobs: Vec<(Digest, u64)>,
    pub counts: Option<Counts>,
    /// The table's, whether or not it was stored.
    pub key: Option<Digest>,
    pub table_bytes: Option<u64>,
}

impl ShardInfo {
    pub(crate) fn of_blobs(blobs: Vec<(Digest, u64)>) -> Self {
        Self {
            blobs,
            counts: None,
            key: None,
            table_bytes: None,
        }
    }
}
