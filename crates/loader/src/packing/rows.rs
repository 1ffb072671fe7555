//! A sample is a row.

use shardfeed_error::Result;
use shardfeed_table::Table;

use super::index::SampleIndex;
use super::scheme::{Packing, ShardCounts};

pub(super) struct Rows;

impl Packing for Rows {
    fn count(&self, shard: ShardCounts) -> Option<u64> {
        Some(shard.rows)
    }

    fn index(&self, table: &Table, skipped: ShardCounts, kept: ShardCounts) -> Result<SampleIndex> {
        let blocks = table.block_sizes().map(|(rows, _)| rows);
        Ok(SampleIndex::evenly(blocks, skipped.rows..skipped.rows + kept.rows, 1))
    }
}
