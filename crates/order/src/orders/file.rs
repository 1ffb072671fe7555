//! The samples as they lie.

use std::ops::Range;

use shardfeed_feed::Demand;

use super::order::{Order, Pick, ShardSizes, Step, Uncounted};
use super::windowed::Windowed;
use crate::step::Steps;
use crate::windows::Windowing;

pub(super) struct InFileOrder {
    sizes: ShardSizes,
    /// Its tables are those of one lane of one-shard windows.
    windows: Windowed,
}

impl InFileOrder {
    pub(super) fn new(sizes: ShardSizes) -> Self {
        Self {
            windows: Windowed::new(sizes.clone(), Windowing { shards: 1, lanes: 1 }, None),
            sizes,
        }
    }
}

impl Order for InFileOrder {
    fn samples(&self) -> u64 {
        self.sizes.samples()
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let samples = step.share.positions.clone();
        Ok(samples.map(|sample| self.sizes.pick(sample)).collect())
    }

    fn demand(&self, step: &Step) -> Demand {
        self.windows.demand(step)
    }

    fn tables_at_once(&self, steps: Steps, ranks: Range<u64>) -> Option<Vec<usize>> {
        self.windows.tables_at_once(steps, ranks)
    }
}
