//! Several sources, drawn in proportion to their weights.

use serde::Deserialize;
use shardfeed_error::Result;

use super::order::{Order, Pick, ShardSizes, Step};
use crate::cursor::Stream;
use crate::mixture::Mixture;

#[derive(Debug, Clone, Deserialize)]
pub struct Mix {
    /// One for each source.
    pub weights: Vec<f64>,
    pub epoch_size: Option<u64>,
}

pub(super) struct Mixed {
    mixture: Mixture,
    sources: Vec<ShardSizes>,
    /// With none, each source is in file order.
    seed: Option<u64>,
}

impl Mixed {
    pub(super) fn new(mix: &Mix, sources: Vec<ShardSizes>, seed: Option<u64>) -> Result<Self> {
        let mixture = Mixture::new(
            &mix.weights,
            sources.iter().map(ShardSizes::samples).collect(),
            mix.epoch_size,
        )?;
        Ok(Self { mixture, sources, seed })
    }
}

impl Order for Mixed {
    fn samples(&self) -> u64 {
        self.mixture.epoch_size()
    }

    fn picks(&self, step: &Step) -> Vec<Pick> {
        let drawn = self
            .mixture
            .draw_with_passes(self.seed, step.position.epoch, step.share.positions.clone());
        drawn
            .into_iter()
            .map(|drawn| Pick {
                repeat: drawn.pass,
                ..self.sources[drawn.source].pick(drawn.sample)
            })
            .collect()
    }

    fn describe(&self, stream: &mut Stream) {
        stream.weights = self.mixture.shares();
    }
}
