//! What every packing does.

use shardfeed_error::Result;
use shardfeed_manifest::{BestFit, Fitted};
use shardfeed_table::Table;

use super::index::SampleIndex;
use crate::stats::Notice;

/// What a manifest says of a shard.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ShardCounts {
    pub rows: u64,
    pub tokens: Option<u64>,
    /// By this Loader's best-fit packing.
    pub packed: Option<Fitted>,
}

pub(crate) trait Packing: Send + Sync {
    /// The samples in a shard. `None` if only its table can tell.
    fn count(&self, shard: ShardCounts) -> Option<u64>;

    /// Of what is `kept`, which comes after what is `skipped`. An error means that the table is damaged.
    fn index(&self, table: &Table, skipped: ShardCounts, kept: ShardCounts) -> Result<SampleIndex>;

    /// Set if a manifest may have counted its samples.
    fn best_fit(&self) -> Option<BestFit> {
        None
    }

    /// What a state must match besides the sequences' length.
    fn describe(&self) -> String {
        String::new()
    }

    /// The tokens in a sample, if it is a sequence and not a row.
    fn sequence_length(&self) -> Option<usize> {
        None
    }

    /// Refuses a split of which it would leave nothing, and warns if it leaves much out.
    fn check(&self, _shards: &[ShardCounts]) -> Result<Option<Notice>> {
        Ok(None)
    }
}
