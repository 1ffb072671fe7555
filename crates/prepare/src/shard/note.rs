//! Where a blob or table came from. A table's note keeps its counts and size, and outlives it.

use serde::{Deserialize, Serialize};
use shardfeed_error::Result;
use shardfeed_manifest::{Counts, Digest};
use shardfeed_store::Store;

const NOTE: &str = "note";

#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub source: String,
    pub name: String,
    pub blobs: Vec<Digest>,
    pub counts: Option<Counts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table_bytes: Option<u64>,
}

impl Note {
    pub(crate) fn read(store: &Store, name: Digest) -> Option<Self> {
        store.record(NOTE, name)
    }

    pub(crate) fn write(&self, store: &Store, name: Digest) -> Result<()> {
        store.put_record(NOTE, name, self)
    }

    pub(crate) fn remove(store: &Store, name: Digest) {
        store.remove_record(NOTE, name);
    }
}
