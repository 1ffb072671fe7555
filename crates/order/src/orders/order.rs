//! What every order does.

use std::collections::HashSet;
use std::ops::Range;

use shardfeed_error::Result;
use shardfeed_feed::{Demand, TableId};

use crate::cursor::{Position, Stream};
use crate::step::{Share, Steps};
use crate::totals::{locate, running_totals};

/// One rank's part of one step of one epoch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub position: Position,
    pub share: Share,
}

/// A sample of a batch.
#[derive(Debug, Clone, Copy)]
pub struct Pick {
    pub table: TableId,
    /// The sample's number in its shard: a row, or a packed sequence.
    pub row: u64,
    /// The sample's number in its split.
    pub sample: u64,
    /// Tells apart the times that a sample comes in one epoch.
    pub repeat: u64,
}

pub trait Order: Send + Sync {
    /// In an epoch, over all ranks.
    fn samples(&self) -> u64;

    fn picks(&self, step: &Step) -> Vec<Pick>;

    /// The tables that the step reads. An order that can say which come next lets a rank keep only those.
    fn demand(&self, step: &Step) -> Demand {
        Demand {
            now: tables_of(&self.picks(step)),
            next: Vec::new(),
        }
    }

    /// How many tables some ranks need at once. `None` is all.
    fn tables_at_once(&self, _steps: Steps, _ranks: Range<u64>) -> Option<usize> {
        None
    }

    /// Refuses a global batch that the order cannot cut.
    fn check(&self, _batch_size: u64, _world_size: u64) -> Result<()> {
        Ok(())
    }

    /// Adds what decides this order to the stream that a state must match.
    fn describe(&self, _stream: &mut Stream) {}
}

/// Each once, in the order in which they come.
pub fn tables_of(picks: &[Pick]) -> Vec<TableId> {
    let mut seen = HashSet::new();
    picks
        .iter()
        .map(|pick| pick.table)
        .filter(|table| seen.insert(*table))
        .collect()
}

/// The samples in each shard of one source.
#[derive(Debug, Clone)]
pub struct ShardSizes {
    source: usize,
    /// The number of each shard's first sample, and then the total.
    starts: Vec<u64>,
}

impl ShardSizes {
    pub fn new(source: usize, sizes: impl IntoIterator<Item = u64>) -> Self {
        Self {
            source,
            starts: running_totals(sizes),
        }
    }

    pub fn samples(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub(super) fn each(&self) -> Vec<u64> {
        self.starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    #[inline]
    pub fn pick(&self, sample: u64) -> Pick {
        let (shard, row) = locate(&self.starts, sample);
        Pick {
            table: self.table(shard),
            row,
            sample,
            repeat: 0,
        }
    }

    pub(super) fn pick_in(&self, shard: usize, row: u64) -> Pick {
        Pick {
            table: self.table(shard),
            row,
            sample: self.starts[shard] + row,
            repeat: 0,
        }
    }

    pub(super) fn table(&self, shard: usize) -> TableId {
        TableId {
            source: self.source,
            shard,
        }
    }
}
