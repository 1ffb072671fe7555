//! Guesses at the sizes of a dataset's shards, from those that have been prepared.

#[derive(Default, Clone, Copy)]
pub(super) struct Guess {
    /// The largest shard's file and table. It is the best witness, for a tiny table is mostly headers.
    largest: Option<(u64, u64)>,
}

impl Guess {
    pub(super) fn learn(&mut self, blob_bytes: u64, table_bytes: u64) {
        self.largest = self.largest.max(Some((blob_bytes.max(1), table_bytes)));
    }

    /// For a file whose source does not say.
    pub(super) fn blob_bytes(self) -> Option<u64> {
        self.largest.map(|(blob, _)| blob)
    }

    pub(super) fn table_bytes(self, blob_bytes: u64) -> u64 {
        let growth = self.largest.map_or(1.0, |(blob, table)| table as f64 / blob as f64);
        (blob_bytes as f64 * growth) as u64
    }
}
