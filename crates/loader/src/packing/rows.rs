//! A sample is a row.

use shardfeed_table::Table;

use super::scheme::{Packing, SampleIndex, ShardCounts};

pub(super) struct Rows;

impl Packing for Rows {
    fn count(&self, shard: ShardCounts) -> u64 {
        shard.rows
    }

    fn index(&self, table: &Table, skipped: ShardCounts) -> SampleIndex {
        SampleIndex::evenly(table.block_sizes().map(|(rows, _)| rows), skipped.rows, 1)
    }
}
