//! Which samples make a batch. It reads no table.

use std::ops::Range;
use std::sync::Arc;

use shardfeed_order::{Mixture, Permutation, Position, Share, Steps};

use crate::dataset::Dataset;
use crate::horizon::Horizon;
use crate::picked::{Occasion, Pick};

/// One rank's part of one step of one epoch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub position: Position,
    pub share: Share,
}

impl Step {
    pub(crate) fn occasion(&self) -> Occasion<'static> {
        Occasion { epoch: self.position.epoch, filler: self.share.filler, on_cpu: &[] }
    }
}

pub(crate) enum Order {
    /// With a horizon, a cache limit is met by letting go of the tables behind.
    File(Option<Horizon>),
    Global(u64),
    Windowed(Horizon),
    /// With no seed, each source is in file order.
    Mixed(Mixture, Option<u64>),
}

pub(crate) struct Sampler {
    pub datasets: Vec<Arc<Dataset>>,
    pub steps: Steps,
    pub order: Order,
    /// The consumer has every sample, so no table is needed.
    pub resident: bool,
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
        let (dataset, epoch, positions) = (&self.datasets[0], step.position.epoch, step.share.positions.clone());
        match &self.order {
            Order::File(_) => in_file_order(dataset, positions),
            Order::Global(seed) => {
                let samples = Permutation::new(dataset.samples(), *seed, epoch).get_all(positions);
                samples.into_iter().map(|sample| pick(dataset, 0, sample)).collect()
            }
            Order::Windowed(horizon) => (horizon.samples(step).into_iter())
                .map(|(shard, row)| Pick { source: 0, shard, row, sample: dataset.first_sample(shard) + row })
                .collect(),
            Order::Mixed(mixture, seed) => (mixture.draw(*seed, epoch, positions).into_iter())
                .map(|(source, sample)| pick(&self.datasets[source], source, sample))
                .collect(),
        }
    }

    /// Set if only the tables near the position are kept.
    fn horizon(&self) -> Option<&Horizon> {
        match &self.order {
            Order::File(Some(horizon)) if self.datasets[0].is_limited() => Some(horizon),
            Order::Windowed(horizon) if !self.resident => Some(horizon),
            _ => None,
        }
    }

    /// Tells the sources which shards come next, when `picks` need one that is not mapped yet.
    pub(crate) fn announce(&self, picks: &[Pick]) {
        for (source, dataset) in self.datasets.iter().enumerate().filter(|_| self.horizon().is_none()) {
            dataset.announce(picks.iter().filter(|pick| pick.source == source).map(|pick| pick.shard));
        }
    }

    /// Whether `later` may be gathered while `step` is still to come, with the tables that there is room for.
    pub(crate) fn may_look_ahead(&self, step: &Step, later: &Step) -> bool {
        self.horizon().is_none_or(|horizon| horizon.covers(step, later))
    }

    /// No step before this one is wanted any more. Once `under_way`, the next windows are fetched too.
    pub(crate) fn reach(&self, step: &Step, under_way: bool) {
        if let Some(horizon) = self.horizon() {
            horizon.reach(&self.datasets[0], step, under_way);
        }
    }
}

pub(crate) fn in_file_order(dataset: &Dataset, samples: Range<u64>) -> Vec<Pick> {
    samples.map(|sample| pick(dataset, 0, sample)).collect()
}

fn pick(dataset: &Dataset, source: usize, sample: u64) -> Pick {
    let (shard, row) = dataset.locate(sample);
    Pick { source, shard, row, sample }
}
