//! Which samples make a batch. It reads no table.

use std::ops::Range;
use std::sync::Arc;

use shardfeed_order::{Permutation, Position, Share, Steps};

use crate::dataset::Dataset;

/// One rank's part of one step of one epoch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub position: Position,
    pub share: Share,
}

/// A sample of a batch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pick {
    /// A place in the gatherer's datasets.
    pub source: usize,
    pub shard: usize,
    /// The sample's number in its shard: a row, or a packed sequence.
    pub row: u64,
    /// The sample's number in its split.
    pub sample: u64,
}

pub(crate) struct Sampler {
    pub dataset: Arc<Dataset>,
    pub steps: Steps,
    /// `None` is file order.
    pub seed: Option<u64>,
}

impl Sampler {
    /// `None` at the end of an epoch.
    pub(crate) fn step(&self, position: Position) -> Option<Step> {
        self.steps.share(position.offset).map(|share| Step { position, share })
    }

    /// The step that a consumer will most likely want after this one, in the next epoch if need be.
    pub(crate) fn after(&self, step: &Step) -> Option<Step> {
        let epoch = step.position.epoch;
        self.step(Position { epoch, offset: step.share.next_offset })
            .or_else(|| self.step(Position { epoch: epoch.wrapping_add(1), offset: 0 }))
    }

    pub(crate) fn picks(&self, step: &Step) -> Vec<Pick> {
        let positions = step.share.positions.clone();
        let Some(seed) = self.seed else { return in_file_order(&self.dataset, positions) };
        let order = Permutation::new(self.dataset.samples(), seed, step.position.epoch);
        order.get_all(positions).into_iter().map(|sample| pick(&self.dataset, sample)).collect()
    }

    /// Tells the source which shards come next, when `picks` need one that is not mapped yet.
    pub(crate) fn announce(&self, picks: &[Pick]) {
        self.dataset.announce(picks.iter().map(|pick| pick.shard));
    }
}

pub(crate) fn in_file_order(dataset: &Dataset, samples: Range<u64>) -> Vec<Pick> {
    samples.map(|sample| pick(dataset, sample)).collect()
}

fn pick(dataset: &Dataset, sample: u64) -> Pick {
    let (shard, row) = dataset.locate(sample);
    Pick { source: 0, shard, row, sample }
}
