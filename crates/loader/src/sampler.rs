//! Takes a rank through its order's steps, and keeps its supply of tables abreast.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use shardfeed_error::{Error, Result};
use shardfeed_feed::TableId;
use shardfeed_order::{Order, Pick, Position, Step, Steps, Streamed, Uncounted};

use crate::split::OpenTable;
use crate::supply::Supply;
use crate::sync::lock;

const RECOUNTING: &str = "Streamed has no hints for this position, so it reads the earlier shards again to count them, \
    and cannot tell whether they have changed; save each rank's lane_state() and pass them to load_state_dict(state, \
    lanes=[…]), or open a manifest that has counts";

/// A Loader's order, with the tables that it picks from.
pub(crate) struct Course {
    pub supply: Arc<Supply>,
    pub order: Arc<dyn Order>,
    /// The same order, if it learns the sizes of shards as it goes.
    pub streamed: Option<Arc<Streamed>>,
    pub has_warned_of_recount: AtomicBool,
}

impl Course {
    /// `None` at the end of an epoch.
    pub(crate) fn step(&self, steps: Steps, position: Position) -> Option<Step> {
        let share = self.steps_in(steps, position.epoch).share(position.offset);
        share.map(|share| Step { position, share })
    }

    /// `steps` are those of a whole epoch.
    pub(crate) fn steps_in(&self, steps: Steps, epoch: u64) -> Steps {
        steps.of_samples(self.order.samples_in(epoch))
    }

    /// Tells the order a table's size, unless it knows.
    pub(crate) fn count(&self, id: TableId, samples: impl FnOnce() -> Result<u64>) -> Result<()> {
        let streamed = self
            .streamed
            .as_ref()
            .ok_or_else(|| Error::panicked("counting a table"))?;
        if streamed.is_counted(id) {
            return Ok(());
        }
        streamed.learn(id, samples()?).map_err(|error| {
            let name = self.supply.splits[id.source].shard_name(id.shard);
            error.with_hint(format!(
                "`{name}` and all its other files have no row that is kept, or fewer tokens than seq_len"
            ))
        })
    }
}

pub(crate) struct Sampler {
    pub course: Arc<Course>,
    /// Of a whole epoch.
    pub steps: Steps,
    /// The step that the consumer wants next.
    front: Mutex<Option<Step>>,
}

impl Sampler {
    pub(crate) fn new(course: Arc<Course>, steps: Steps) -> Self {
        Self {
            course,
            steps,
            front: Mutex::default(),
        }
    }

    pub(crate) fn supply(&self) -> &Arc<Supply> {
        &self.course.supply
    }

    /// `None` at the end of an epoch.
    pub(crate) fn step(&self, position: Position) -> Option<Step> {
        self.course.step(self.steps, position)
    }

    pub(crate) fn steps_in(&self, epoch: u64) -> Steps {
        self.course.steps_in(self.steps, epoch)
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

    /// It waits for the tables that must be counted first.
    pub(crate) fn picks(&self, step: &Step) -> Result<Vec<Pick>> {
        let supply = self.supply();
        loop {
            let tables = match self.course.order.picks(step) {
                Ok(picks) => return Ok(picks),
                Err(Uncounted(tables)) => tables,
            };
            if let Some(front) = &*lock(&self.front) {
                supply.revise(self.course.order.demand(front));
            }
            supply.ask_for(tables.clone())?;
            for id in tables {
                let samples = |table: Arc<OpenTable>| supply.samples_in(id, &table);
                self.course.count(id, || supply.open(id, None).and_then(samples))?;
            }
        }
    }

    /// Whether a later step may be gathered already, with the tables that there is room for.
    pub(crate) fn may_look_ahead(&self, later: &Step) -> bool {
        !self.supply().keeps_a_window() || self.supply().covers(&self.course.order.demand(later).now)
    }

    /// The consumer begins at this step, or has jumped to it.
    pub(crate) fn start_at(&self, step: &Step) {
        let Course {
            streamed,
            has_warned_of_recount,
            ..
        } = &*self.course;
        let recounts = |streamed: &Arc<Streamed>| streamed.must_recount(step.position, self.steps);
        if streamed.as_ref().is_some_and(recounts) && !has_warned_of_recount.swap(true, Relaxed) {
            self.supply().warn(RECOUNTING.to_owned());
        }
        if self.supply().keeps_a_window() {
            let mut front = lock(&self.front);
            self.supply()
                .start_at(self.course.order.demand(front.insert(step.clone())));
        }
    }

    /// No step before this one is wanted any more.
    pub(crate) fn move_on_to(&self, step: &Step) {
        if self.supply().keeps_a_window() {
            let mut front = lock(&self.front);
            self.supply()
                .move_on_to(self.course.order.demand(front.insert(step.clone())));
        }
    }
}
