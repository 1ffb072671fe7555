//! Takes a rank through its order's steps, and keeps its supply of tables abreast.

use std::sync::Arc;

use shardfeed_order::{Order, Position, Step, Steps};

use crate::supply::Supply;

pub(crate) struct Sampler {
    pub supply: Arc<Supply>,
    pub steps: Steps,
    pub order: Arc<dyn Order>,
}

impl Sampler {
    /// `None` at the end of an epoch.
    pub(crate) fn step(&self, position: Position) -> Option<Step> {
        self.steps.share(position.offset).map(|share| Step { position, share })
    }

    /// The step that a consumer will most likely want after this one, in the next epoch if need be.
    pub(crate) fn after(&self, step: &Step) -> Option<Step> {
        let epoch = step.position.epoch;
        self.step(Position {
            epoch,
            offset: step.share.next_offset,
        })
        .or_else(|| {
            self.step(Position {
                epoch: epoch.wrapping_add(1),
                offset: 0,
            })
        })
    }

    /// Whether a later step may be gathered already, with the tables that there is room for.
    pub(crate) fn may_look_ahead(&self, later: &Step) -> bool {
        !self.supply.keeps_a_window() || self.supply.covers(&self.order.demand(later).now)
    }

    /// The consumer begins at this step, or has jumped to it.
    pub(crate) fn start_at(&self, step: &Step) {
        if self.supply.keeps_a_window() {
            self.supply.start_at(self.order.demand(step));
        }
    }

    /// No step before this one is wanted any more.
    pub(crate) fn move_on_to(&self, step: &Step) {
        if self.supply.keeps_a_window() {
            self.supply.move_on_to(self.order.demand(step));
        }
    }
}
