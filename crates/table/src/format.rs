//! The bytes of the index and the trailer.

use serde::{Deserialize, Serialize};
use shardfeed_manifest::{Counts, Digest};

pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"SFTABLE1");
pub(crate) const ALIGNMENT: usize = 64;
pub(crate) const TRAILER_BYTES: u64 = 32;
pub(crate) const ENTRY_BYTES: usize = 40;

#[derive(Debug, Clone, Copy)]
pub(crate) struct BlockEntry {
    pub offset: u64,
    pub len: u64,
    pub rows: u64,
    pub tokens: u64,
    pub checksum: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub key: Digest,
    pub counts: Counts,
    /// For each block, if any row was left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
}

/// Which rows of the shard a block holds.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub first: u64,
    /// Then its last column says how far each row lies beyond the first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_gaps: bool,
}

pub(crate) fn put_words(out: &mut Vec<u8>, words: &[u64]) {
    out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

pub(crate) fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let chunks = bytes.as_chunks::<8>().0;
    std::array::from_fn(|at| u64::from_le_bytes(chunks[at]))
}

impl BlockEntry {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        put_words(out, &[self.offset, self.len, self.rows, self.tokens, self.checksum]);
    }

    pub(crate) fn decode(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let [offset, len, rows, tokens, checksum] = words(bytes);
        Self {
            offset,
            len,
            rows,
            tokens,
            checksum,
        }
    }
}
