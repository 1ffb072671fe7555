//! The samples that the user lists, repeats and all: in that order, or shuffled anew in each epoch.

use std::sync::Arc;

use shardfeed_error::{Error, Result};

use super::order::{Order, Pick, ShardSizes, Step, Uncounted};
use crate::permutation::Permutation;

pub(super) struct Listed {
    sizes: ShardSizes,
    samples: Arc<[u64]>,
    /// How often each has come earlier in the list. Empty if none has.
    repeats: Vec<u32>,
    seed: Option<u64>,
}

impl Listed {
    pub(super) fn new(sizes: ShardSizes, samples: Arc<[u64]>, seed: Option<u64>) -> Result<Self> {
        require_within(&samples, &sizes)?;
        Ok(Self {
            repeats: repeats(&samples),
            sizes,
            samples,
            seed,
        })
    }
}

pub(super) fn require_within(samples: &[u64], sizes: &ShardSizes) -> Result<()> {
    let Some(beyond) = samples.iter().find(|sample| **sample >= sizes.samples()) else {
        return Ok(());
    };
    Err(Error::usage(format!(
        "indices has {beyond}, and the split has {} samples",
        sizes.samples()
    ))
    .with_hint("they count from 0, among the samples that holdout, where and a slice leave"))
}

fn repeats(samples: &[u64]) -> Vec<u32> {
    let mut places: Vec<usize> = (0..samples.len()).collect();
    places.sort_by_key(|place| samples[*place]);
    let mut repeats = Vec::new();
    for same in places
        .chunk_by(|a, b| samples[*a] == samples[*b])
        .filter(|same| same.len() > 1)
    {
        repeats.resize(samples.len(), 0);
        same.iter()
            .zip(0..)
            .for_each(|(place, repeat)| repeats[*place] = repeat);
    }
    repeats
}

impl Order for Listed {
    fn samples(&self) -> u64 {
        self.samples.len() as u64
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let positions = step.share.positions.clone();
        let places = match self.seed {
            Some(seed) => Permutation::new(self.samples(), seed, step.position.epoch).get_all(positions),
            None => positions.collect(),
        };
        let pick = |place: usize| {
            let repeat = self.repeats.get(place).copied().unwrap_or(0).into();
            Pick {
                repeat,
                ..self.sizes.pick(self.samples[place])
            }
        };
        Ok(places.into_iter().map(|place| pick(place as usize)).collect())
    }
}
