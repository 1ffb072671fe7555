//! What every order does.

use std::collections::HashSet;
use std::ops::Range;

use shardfeed_error::Result;
use shardfeed_feed::{Demand, TableId};

use crate::cursor::samples_in;
use crate::state::{Change, Position, Stream};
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
    /// The sample's number in its split. Where that is not known, its shard and row under a mark.
    pub sample: u64,
    /// Tells apart the times that a sample comes in one epoch.
    pub repeat: u64,
}

const UNNUMBERED: u64 = 1 << 63;
const ROW_BITS: u32 = 40;

impl Pick {
    pub fn number(&self) -> Option<u64> {
        (self.sample & UNNUMBERED == 0).then_some(self.sample)
    }
}

/// The tables whose samples must be counted before a step's can be told.
#[derive(Debug)]
pub struct Uncounted(pub Vec<TableId>);

pub trait Order: Send + Sync {
    /// In a whole epoch, over all ranks.
    fn samples(&self) -> u64;

    /// Where the stream stops for good, counted over all epochs.
    fn end(&self) -> Option<u64> {
        None
    }

    fn samples_in(&self, epoch: u64) -> u64 {
        samples_in(epoch, self.samples(), self.end())
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted>;

    /// The tables that the step reads. An order that can say which come next lets a rank keep only those.
    fn demand(&self, step: &Step) -> Demand {
        Demand {
            now: self
                .picks(step)
                .map_or_else(|Uncounted(tables)| tables, |picks| tables_of(&picks)),
            next: Vec::new(),
        }
    }

    /// How many tables of each source some ranks need at once. `None` is all.
    fn tables_at_once(&self, _steps: Steps, _ranks: Range<u64>) -> Option<Vec<usize>> {
        None
    }

    /// Refuses a global batch that the order cannot cut.
    fn check(&self, _batch_size: u64, _world_size: u64) -> Result<()> {
        Ok(())
    }

    /// Adds what decides this order to the stream that a state must match.
    fn describe(&self, _stream: &mut Stream) {}

    /// What a state must match besides, once it has got that far. They are in their order.
    fn changes(&self) -> Vec<Change> {
        Vec::new()
    }

    /// How often each source has been gone through before a position, as far as the rank of `steps` can tell.
    fn passes(&self, position: Position, _steps: Steps) -> Vec<f64> {
        vec![position.epoch as f64 + position.offset as f64 / self.samples().max(1) as f64]
    }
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

/// Joins runs of picks, each with the places that they go to.
pub(super) fn in_places<'a>(runs: impl Iterator<Item = (&'a [usize], Vec<Pick>)>) -> Vec<Pick> {
    let mut placed: Vec<(usize, Pick)> = runs
        .flat_map(|(places, picks)| places.iter().copied().zip(picks))
        .collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, pick)| pick).collect()
}

pub(super) fn without_repeats(mut demand: Demand) -> Demand {
    let mut seen = HashSet::new();
    demand.now.retain(|table| seen.insert(*table));
    demand.next.retain(|table| seen.insert(*table));
    demand
}

/// The samples in each shard of one source.
#[derive(Debug, Clone)]
pub struct ShardSizes {
    source: usize,
    /// The number of each shard's first sample, and then the total.
    starts: Vec<u64>,
    is_counted: bool,
}

impl ShardSizes {
    pub fn new(source: usize, sizes: impl IntoIterator<Item = u64>) -> Self {
        Self {
            source,
            starts: running_totals(sizes),
            is_counted: true,
        }
    }

    /// Only a streamed order takes such a source.
    pub fn uncounted(source: usize, shards: usize) -> Self {
        Self {
            is_counted: false,
            ..Self::new(source, vec![0; shards])
        }
    }

    pub fn is_counted(&self) -> bool {
        self.is_counted
    }

    /// The sample that a pick has named.
    pub fn find(&self, sample: u64) -> Option<Pick> {
        if self.is_counted {
            return (sample < self.samples()).then(|| self.pick(sample));
        }
        let shard = ((sample & !UNNUMBERED) >> ROW_BITS) as usize;
        (shard + 1 < self.starts.len()).then(|| self.pick_in(shard, sample % (1 << ROW_BITS)))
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
        let first = if self.is_counted {
            self.starts[shard]
        } else {
            UNNUMBERED | (shard as u64) << ROW_BITS
        };
        Pick {
            table: self.table(shard),
            row,
            sample: first + row,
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
