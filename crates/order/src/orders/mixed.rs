//! Several sources, drawn in proportion to their weights.

use super::order::{Order, Pick, ShardSizes, Step, Uncounted};
use crate::mixture::Mixture;
use crate::state::{Change, Position, Stream};
use crate::step::Steps;

pub(super) struct Mixed {
    pub mixture: Mixture,
    pub sources: Vec<ShardSizes>,
    /// With none, each source is in file order.
    pub seed: Option<u64>,
}

impl Order for Mixed {
    fn samples(&self) -> u64 {
        self.mixture.epoch_size()
    }

    fn end(&self) -> Option<u64> {
        self.mixture.end()
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let drawn = self
            .mixture
            .draw_with_passes(self.seed, step.position.epoch, step.share.positions.clone());
        let picks = drawn.into_iter().map(|drawn| Pick {
            repeat: drawn.pass,
            ..self.sources[drawn.source].pick(drawn.sample)
        });
        Ok(picks.collect())
    }

    fn describe(&self, stream: &mut Stream) {
        stream.weights = self.mixture.shares();
    }

    fn changes(&self) -> Vec<Change> {
        self.mixture.changes()
    }

    fn passes(&self, position: Position, _: Steps) -> Vec<f64> {
        self.mixture.passes(position)
    }
}
