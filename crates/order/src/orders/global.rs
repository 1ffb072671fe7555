//! One shuffle of all samples, new in each epoch.

use super::order::{Order, Pick, ShardSizes, Step, Uncounted};
use crate::permutation::Permutation;

pub(super) struct Global {
    pub sizes: ShardSizes,
    pub seed: u64,
}

impl Order for Global {
    fn samples(&self) -> u64 {
        self.sizes.samples()
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let shuffle = Permutation::new(self.samples(), self.seed, step.position.epoch);
        let samples = shuffle.get_all(step.share.positions.clone()).into_iter();
        Ok(samples.map(|sample| self.sizes.pick(sample)).collect())
    }
}
