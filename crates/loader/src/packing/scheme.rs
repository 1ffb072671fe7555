//! What every packing does.

use shardfeed_error::Result;
use shardfeed_order::{locate, running_totals};
use shardfeed_table::Table;

use crate::stats::Notice;

/// What a manifest says of a shard.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ShardCounts {
    pub rows: u64,
    pub tokens: Option<u64>,
}

pub(crate) trait Packing: Send + Sync {
    /// The samples in a shard.
    fn count(&self, shard: ShardCounts) -> u64;

    /// The first sample starts after what is `skipped`.
    fn index(&self, table: &Table, skipped: ShardCounts) -> SampleIndex;

    /// The tokens in a sample, if it is a sequence and not a row.
    fn sequence_length(&self) -> Option<usize> {
        None
    }

    /// Refuses a split of which it would leave nothing, and warns if it leaves much out.
    fn check(&self, _shards: &[ShardCounts]) -> Result<Option<Notice>> {
        Ok(None)
    }
}

/// Where the samples of one table lie. It counts in units, which are rows or tokens.
#[derive(Debug)]
pub(crate) struct SampleIndex {
    /// The first unit of each block, and then the total.
    starts: Vec<u64>,
    /// Of the first sample.
    first: u64,
    units_in_a_sample: usize,
}

/// Neighbouring units of one block.
pub(crate) struct Piece {
    pub block: usize,
    pub start: usize,
    pub len: usize,
}

impl SampleIndex {
    /// Samples of one length, one after the other, over blocks of these sizes.
    pub(super) fn evenly(blocks: impl Iterator<Item = u64>, first: u64, units_in_a_sample: usize) -> Self {
        Self {
            starts: running_totals(blocks),
            first,
            units_in_a_sample,
        }
    }

    /// How many samples, from this one on, start in its block.
    pub(crate) fn left_in_block(&self, sample: u64) -> u64 {
        let unit = self.first + sample * self.units_in_a_sample as u64;
        (self.starts[locate(&self.starts, unit).0 + 1] - unit).div_ceil(self.units_in_a_sample as u64)
    }

    #[inline]
    pub(crate) fn pieces(&self, sample: u64) -> impl Iterator<Item = Piece> {
        let mut left = self.units_in_a_sample;
        let (mut block, mut start) = locate(&self.starts, self.first + sample * left as u64);
        std::iter::from_fn(move || {
            if left == 0 {
                return None;
            }
            let len = left.min((self.starts[block + 1] - self.starts[block] - start) as usize);
            let piece = Piece {
                block,
                start: start as usize,
                len,
            };
            block += 1;
            start = 0;
            left -= len;
            Some(piece)
        })
    }
}
