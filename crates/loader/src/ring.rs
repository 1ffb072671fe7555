//! The batches ahead of the consumer, and the threads that gather them.
//!
//! Idle threads sleep, and are woken only when half the ring is free. A consumer that finds its batch unfinished
//! gathers a later one meanwhile. Neither holds where a batch is so slow to make that a crew shares it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use shardfeed_error::{Error, Result, catch_panic};
use shardfeed_feed::WaitCause;
use shardfeed_order::{Step, tables_of};

use crate::batch::Batch;
use crate::gather::{Gatherer, Patience};
use crate::picked::Occasion;
use crate::sampler::Sampler;
use crate::staffing::{Settle, Staffing};
use crate::sync::lock;

/// A sleep and a wake-up cost about this much, so shorter waits spin.
const SPIN: Duration = Duration::from_micros(30);
/// The ring grows from this as batches are taken, so that a short read opens few shards.
const FIRST_DEPTH: usize = 2;

enum Work {
    Waiting,
    /// It needs a table that is not ready, so only a ring's thread may take it.
    Blocked,
    Claimed(Patience),
    Done(Result<Batch>),
}

#[derive(Default)]
struct Queue {
    slots: VecDeque<(Step, Work)>,
    /// The first slot's number. Numbers are never reused, so a thread can tell that its slot was dropped.
    first: u64,
    depth: usize,
    idle_threads: usize,
    sleeping_consumers: usize,
    closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    wake_threads: Condvar,
    wake_consumers: Condvar,
    /// Counts finished batches, for a consumer to spin on.
    finished: AtomicU64,
    sampler: Arc<Sampler>,
    gatherer: Gatherer,
    max_depth: usize,
    is_slow: bool,
}

pub(crate) struct Ring {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Queue {
    /// Nobody waits for a table while an earlier batch may yet be given up, or no thread might be left for that one.
    fn claim(&mut self, mut patience: Patience) -> Option<(u64, Step, Patience)> {
        for (number, (step, work)) in (self.first..).zip(&mut self.slots) {
            match (&*work, patience) {
                (Work::Waiting, _) | (Work::Blocked, Patience::Wait) => {
                    *work = Work::Claimed(patience);
                    return Some((number, step.clone(), patience));
                }
                (Work::Claimed(Patience::GiveUp), _) => patience = Patience::GiveUp,
                _ => {}
            }
        }
        None
    }

    fn has_blocked(&self) -> bool {
        self.slots.iter().any(|(_, work)| matches!(work, Work::Blocked))
    }

    fn clear(&mut self) {
        self.first += self.slots.len() as u64;
        self.slots.clear();
    }

    fn is_ready(&self) -> bool {
        matches!(self.slots.front(), Some((_, Work::Done(_))))
    }
}

impl Shared {
    fn serve(&self) {
        let mut queue = lock(&self.queue);
        while !queue.closed {
            if let Some((number, step, patience)) = queue.claim(Patience::Wait) {
                drop(queue);
                queue = self.work(number, &step, patience);
            } else {
                queue.idle_threads += 1;
                queue = self.wake_threads.wait(queue).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    fn work(&self, number: u64, step: &Step, patience: Patience) -> MutexGuard<'_, Queue> {
        let outcome = catch_panic("gathering a batch", || {
            let picks = match self.sampler.course.order.picks(step) {
                Ok(picks) => picks,
                Err(_) if patience == Patience::GiveUp => return Ok(None),
                Err(_) => self.sampler.picks(step)?,
            };
            let occasion = Occasion::of(step);
            match self.gatherer.gather(&picks, occasion, Patience::GiveUp)? {
                None if patience == Patience::Wait => {
                    self.sampler.supply().ask_for(tables_of(&picks))?;
                    let batch = self.gatherer.gather(&picks, occasion, patience)?;
                    self.sampler.supply().wait_for_leases_ahead();
                    Ok(batch)
                }
                batch => Ok(batch),
            }
        });
        let work = outcome.transpose().map_or(Work::Blocked, Work::Done);
        let mut queue = lock(&self.queue);
        let Some(at) = number.checked_sub(queue.first) else {
            return queue;
        };
        queue.slots[at as usize].1 = work;
        if patience == Patience::GiveUp && queue.has_blocked() {
            self.wake(&mut queue);
        }
        if at == 0 && queue.is_ready() && queue.sleeping_consumers > 0 {
            self.wake_consumers.notify_all();
        }
        self.finished.fetch_add(1, Ordering::Relaxed);
        queue
    }

    fn wake(&self, queue: &mut Queue) {
        if std::mem::take(&mut queue.idle_threads) > 0 {
            self.wake_threads.notify_all();
        }
    }

    /// Makes `step` the first slot. Batches ahead are kept if they still follow from it.
    fn aim(&self, queue: &mut Queue, step: &Step) {
        if queue.slots.front().is_none_or(|(first, _)| first != step) {
            queue.clear();
            queue.slots.push_back((step.clone(), Work::Waiting));
            queue.depth = if self.is_slow { self.max_depth } else { FIRST_DEPTH };
            self.sampler.start_at(step);
            self.top_up(queue);
            self.wake(queue);
        }
    }

    fn top_up(&self, queue: &mut Queue) {
        while queue.slots.len() < queue.depth
            && let Some(step) = queue.slots.back().and_then(|(last, _)| self.sampler.after(last))
            && self.sampler.may_look_ahead(&step)
        {
            queue.slots.push_back((step, Work::Waiting));
        }
    }

    fn pop(&self, queue: &mut Queue) -> Option<(Step, Result<Batch>)> {
        let Some((step, Work::Done(batch))) = queue.slots.pop_front_if(|(_, work)| matches!(work, Work::Done(_)))
        else {
            return None;
        };
        queue.first += 1;
        if batch.is_err() {
            queue.clear();
            return Some((step, batch));
        }
        queue.depth = self.max_depth.min(queue.depth + 1);
        if queue.slots.is_empty() {
            queue
                .slots
                .extend(self.sampler.after(&step).map(|next| (next, Work::Waiting)));
        }
        queue.slots.front().inspect(|(next, _)| self.sampler.move_on_to(next));
        self.top_up(queue);
        let unclaimed = || {
            queue
                .slots
                .iter()
                .rev()
                .take_while(|(_, work)| matches!(work, Work::Waiting))
                .count()
        };
        if queue.idle_threads > 0 && (self.is_slow || unclaimed() * 2 >= queue.slots.len()) {
            self.wake(queue);
        }
        Some((step, batch))
    }
}

impl Ring {
    /// Nothing is gathered until a batch is asked for. Each thread calls `settle` first.
    pub(crate) fn start(
        sampler: Arc<Sampler>,
        gatherer: Gatherer,
        staffing: Staffing,
        settle: &Settle,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            wake_threads: Condvar::new(),
            wake_consumers: Condvar::new(),
            finished: AtomicU64::new(0),
            sampler,
            is_slow: staffing.crew > 0,
            gatherer,
            max_depth: staffing.depth.max(FIRST_DEPTH),
        });
        let ring = Self {
            shared,
            threads: Mutex::default(),
        };
        let name = if ring.shared.is_slow { "sf-lead" } else { "sf-gather" };
        for _ in 0..staffing.threads {
            let shared = ring.shared.clone();
            let settle = settle.clone();
            let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
                settle();
                shared.serve();
            });
            lock(&ring.threads).push(thread.map_err(|cause| Error::io("start a thread", cause))?);
        }
        Ok(ring)
    }

    /// The batch of `step` if it is finished. It neither waits nor gathers.
    pub(crate) fn ready(&self, step: &Step) -> Option<Result<Batch>> {
        let mut queue = lock(&self.shared.queue);
        if queue.closed {
            return None;
        }
        self.shared.aim(&mut queue, step);
        self.shared.pop(&mut queue).map(|(_, batch)| batch)
    }

    /// The batch after the last one taken, if it is finished and sound.
    pub(crate) fn following(&self) -> Option<(Step, Batch)> {
        let mut queue = lock(&self.shared.queue);
        queue
            .slots
            .front()
            .filter(|(_, work)| matches!(work, Work::Done(Ok(_))))?;
        self.shared
            .pop(&mut queue)
            .and_then(|(step, batch)| Some((step, batch.ok()?)))
    }

    /// Helps, or waits for at most `limit`, to have the first batch finished. Returns what the time went on.
    pub(crate) fn attend(&self, limit: Duration) -> WaitCause {
        let shared = &*self.shared;
        let mut queue = lock(&shared.queue);
        if queue.is_ready() || queue.slots.is_empty() {
            return WaitCause::Gather;
        }
        if !shared.is_slow
            && let Some((number, step, patience)) = queue.claim(Patience::GiveUp)
        {
            shared.wake(&mut queue);
            drop(queue);
            drop(shared.work(number, &step, patience));
            return shared.sampler.supply().cause();
        }
        let seen = shared.finished.load(Ordering::Relaxed);
        let since = Instant::now();
        drop(queue);
        while since.elapsed() < SPIN {
            if shared.finished.load(Ordering::Relaxed) != seen {
                return WaitCause::Gather;
            }
            std::hint::spin_loop();
        }
        let before = shared.sampler.supply().cause();
        let mut queue = lock(&shared.queue);
        if queue.is_ready() || queue.slots.is_empty() {
            return before;
        }
        queue.sleeping_consumers += 1;
        let (mut queue, slept) = shared
            .wake_consumers
            .wait_timeout(queue, limit)
            .unwrap_or_else(PoisonError::into_inner);
        queue.sleeping_consumers -= 1;
        drop(queue);
        if slept.timed_out() {
            shared.sampler.supply().cause()
        } else {
            before
        }
    }

    /// Tells the threads to stop. One that waits for a table stops when its source closes.
    pub(crate) fn close(&self) {
        let mut queue = lock(&self.shared.queue);
        queue.closed = true;
        queue.clear();
        self.shared.wake_threads.notify_all();
        self.shared.wake_consumers.notify_all();
    }

    pub(crate) fn join(&self) {
        for thread in lock(&self.threads).drain(..) {
            // A gather's panic has become that batch's error.
            let _ = thread.join();
        }
    }

    /// In a forked child: drops the batches, which may be views of tables.
    pub(crate) fn release_after_fork(&self) {
        drop(self.shared.queue.try_lock().map(|mut queue| queue.clear()));
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests {
    use shardfeed_order::{Position, Share};

    use super::*;

    fn waiting(offset: u64) -> (Step, Work) {
        let position = Position { epoch: 0, offset };
        let share = Share {
            positions: offset..offset + 1,
            filler: false,
            next_offset: offset + 1,
        };
        (Step { position, share }, Work::Waiting)
    }

    #[test]
    fn a_thread_does_not_wait_for_a_later_batch_while_the_consumer_may_give_up_an_earlier_one() {
        let mut queue = Queue::default();
        queue.slots.extend([waiting(0), waiting(1)]);
        let claim = |queue: &mut Queue, patience| queue.claim(patience).map(|(number, _, patience)| (number, patience));
        assert_eq!(claim(&mut queue, Patience::GiveUp), Some((0, Patience::GiveUp)));
        assert_eq!(claim(&mut queue, Patience::Wait), Some((1, Patience::GiveUp)));
        queue.slots[1].1 = Work::Blocked;
        assert_eq!(claim(&mut queue, Patience::Wait), None);
        queue.slots[0].1 = Work::Blocked;
        assert_eq!(claim(&mut queue, Patience::Wait), Some((0, Patience::Wait)));
        assert_eq!(claim(&mut queue, Patience::Wait), Some((1, Patience::Wait)));
    }
}
