//! Prepares shards before the ranks need them.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use shardfeed_error::catch_panic;

use crate::Goal;
use crate::dataset::{Errand, Shared};

type Job = (String, usize);

#[derive(Default)]
pub(crate) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    order: VecDeque<Job>,
    /// A job can stand in `order` twice, and is done at its first turn.
    due: HashSet<Job>,
    workers: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Next,
    Later,
}

impl Shared {
    /// Workers come and go with the work, so an idle dataset has no threads.
    pub(crate) fn prepare_soon(self: &Arc<Self>, split: &str, shards: &[usize], urgency: Urgency) {
        let unheld = |index: &&usize| self.slot(split, **index).state.lock().hold.is_none();
        let jobs: Vec<Job> = shards.iter().filter(unheld).map(|index| (split.to_owned(), *index)).collect();
        let mut queue = self.queue.0.lock();
        queue.due.extend(jobs.iter().cloned());
        match urgency {
            Urgency::Next => jobs.into_iter().rev().for_each(|job| queue.order.push_front(job)),
            Urgency::Later => queue.order.extend(jobs),
        }
        while queue.workers < self.context.width().min(queue.due.len()) {
            let shared = self.clone();
            if std::thread::Builder::new().name("sf-ahead".into()).spawn(move || shared.drain()).is_err() {
                break;
            }
            queue.workers += 1;
        }
    }

    fn drain(&self) {
        while let Some((split, index)) = self.next_job() {
            let slot = self.slot(&split, index);
            let wanted = {
                let state = slot.state.lock();
                state.hold.is_none() && (state.kept || state.announced > 0)
            };
            let errand = Errand { to_map: true, ..Errand::new(Goal::Tables) };
            let prepare = || self.work_on(self.plan()?.shard(&split, index)?, errand, &self.cancel);
            // The rank that needs this shard will meet the error itself.
            if wanted && let Err(error) = catch_panic("preparing a shard", prepare) {
                tracing::debug!("preparing ahead stopped: {}", error.message);
                let mut queue = self.queue.0.lock();
                queue.order.clear();
                queue.due.clear();
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut queue = self.queue.0.lock();
        while let Some(job) = queue.order.pop_front() {
            if queue.due.remove(&job) {
                return Some(job);
            }
        }
        queue.workers -= 1;
        None
    }
}
