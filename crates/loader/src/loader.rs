//! One rank's view of a dataset: passes, the position, and the ring that runs ahead of it.
//!
//! A consumer asks which step is `wanted`, gets its batch from `ready` (calling `attend` until it is), and then says
//! that it was `delivered`. Only that last call moves the position, so an interrupted wait loses nothing.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arrow_schema::SchemaRef;
use shardfeed_error::{Error, Result};
use shardfeed_feed::{Feed, RankReport, WaitCause};
use shardfeed_manifest::Manifest;
use shardfeed_order::{Cursor, Order, Pick, Position, ShardSizes, State, Step, Steps, Stream};

use crate::batch::Batch;
use crate::classes::{self, Classes, SharedClasses};
use crate::config::LoaderConfig;
use crate::crew::Crew;
use crate::fingerprint::{fingerprint, hash_of_indices, sliced_rows};
use crate::gather::Gatherer;
use crate::layout::BatchLayout;
use crate::lengths::{require_counts_for_windows, sorted_by_length};
use crate::output::Output;
use crate::packing;
use crate::pool::Memory;
use crate::ring::Ring;
use crate::sampler::Sampler;
use crate::sources::{common_recipe, common_schema, name_of};
use crate::split::MappedSplit;
use crate::staffing::{RankInfo, Staffing};
use crate::stats::{Meter, Notice};
use crate::supply::Supply;
use crate::sync::lock;

const MAX_BATCH_BYTES: u64 = 32 << 30;
/// What choosing and locating a row takes while its batch is gathered.
const BOOKKEEPING_BYTES: u64 = 96;

/// Names an iterator. A newer one ends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PassId(u64);

struct Running {
    sampler: Arc<Sampler>,
    ring: Ring,
}

struct Progress {
    cursor: Cursor,
    meter: Meter,
    pass: PassId,
    /// The position is fixed at a pass's first batch, so `set_epoch` may follow `iter`.
    pass_begun: bool,
    running: Option<Arc<Running>>,
    closed: bool,
    valid_rows: u64,
    warned_of_filler: bool,
    notices: Vec<Notice>,
}

pub struct Loader {
    config: LoaderConfig,
    pub(crate) supply: Arc<Supply>,
    order: Arc<dyn Order>,
    pub(crate) layout: Arc<BatchLayout>,
    /// One for each source.
    pub(crate) sizes: Vec<ShardSizes>,
    classes: Classes,
    /// What the ring gathers: `layout`, unless the consumer keeps the samples.
    ring_layout: Arc<BatchLayout>,
    progress: Mutex<Progress>,
}

impl Progress {
    fn running(&self) -> Result<&Arc<Running>> {
        match &self.running {
            Some(running) => Ok(running),
            None if self.closed => Err(Error::usage("the Loader is closed")),
            None => Err(Error::usage("the Loader does not know its rank yet")),
        }
    }

    fn end_pass(&mut self) {
        self.cursor.abandon_pass();
        self.pass = PassId(self.pass.0 + 1);
        self.pass_begun = false;
    }
}

impl Loader {
    /// `sources` are the feed's manifests. It may wait for the tables at the ends of a slice.
    pub fn new(feed: Arc<dyn Feed>, sources: &[Arc<Manifest>], config: LoaderConfig) -> Result<Self> {
        let recipe = common_recipe(sources)?;
        let config = config.with_tokens_of(recipe);
        let packing = packing::choose(recipe, &config)?;
        let schema = common_schema(sources, &config, &*packing)?;
        let layout = Arc::new(BatchLayout::new(&schema, recipe, &config, &*packing)?);
        let classes = SharedClasses::of(sources);
        let mut notices: Vec<_> = classes
            .iter()
            .map(|classes| Notice::Warning(classes.describe()))
            .collect();
        let mut splits = Vec::new();
        for (at, source) in sources.iter().enumerate() {
            classes
                .iter()
                .try_for_each(|classes| classes.refuse_conditions_on_labels(source))?;
            let renumbering = classes.as_ref().and_then(|classes| classes.renumbering(source));
            let mut split = MappedSplit::new(source, &config.split, layout.clone(), packing.clone(), renumbering)?;
            require_counts_for_windows(&split, &config)?;
            if let Some(rows) = sliced_rows(source, &config)? {
                split.narrow(rows, &*feed, at)?;
            }
            split.count(&*feed, at)?;
            let named = |error: Error| {
                if sources.len() > 1 {
                    error.within(name_of(source))
                } else {
                    error
                }
            };
            notices.extend(packing.check(&split.counts()).map_err(named)?);
            splits.push(split);
        }
        let sizes: Vec<_> = splits.iter().enumerate().map(|(at, split)| split.sizes(at)).collect();
        let order = sorted_by_length(config.order.choose(sizes.clone())?, &config, &splits, &layout, &*feed)?;
        let indices = hash_of_indices(&config);
        check_batch(config.batch_size.min(order.samples()), &layout)?;
        let mut stream = Stream {
            fingerprint: fingerprint(sources, &config, indices.as_deref())?,
            indices: indices.unwrap_or_default(),
            samples: order.samples(),
            shuffle: config.order.shuffle,
            seed: config.order.seed,
            seq_len: packing.sequence_length().unwrap_or(0) as u64,
            packing: packing.describe(),
            ..Stream::default()
        };
        order.describe(&mut stream);
        let progress = Mutex::new(Progress {
            cursor: Cursor::new(stream),
            meter: Meter::new(),
            pass: PassId(0),
            pass_begun: false,
            running: None,
            closed: false,
            valid_rows: 0,
            warned_of_filler: config.index,
            notices,
        });
        let ring_layout = if config.resident {
            Arc::new(BatchLayout::numbers_only(&config))
        } else {
            layout.clone()
        };
        let supply = Arc::new(Supply::new(feed, splits, config.scope()));
        let classes = classes::of_columns(&schema, sources, &layout.outputs);
        Ok(Self {
            config,
            supply,
            order,
            layout,
            sizes,
            classes,
            ring_layout,
            progress,
        })
    }

    /// The columns of `read`.
    pub fn columns(&self) -> &[Output] {
        &self.layout.outputs
    }

    /// The columns of a step's batch.
    pub fn outputs(&self) -> &[Output] {
        &self.ring_layout.outputs
    }

    pub fn schema(&self) -> SchemaRef {
        self.ring_layout.schema()
    }

    /// The names that the numbers of each label column stand for.
    pub fn classes(&self) -> &[(String, Vec<String>)] {
        &self.classes
    }

    /// This rank's step at a position, and its samples.
    pub(crate) fn picks_at(&self, position: Position) -> Result<(Step, Vec<Pick>)> {
        let step = self
            .running()?
            .sampler
            .step(position)
            .ok_or_else(|| Error::panicked("finding a step again"))?;
        let picks = self.order.picks(&step);
        Ok((step, picks))
    }

    pub fn stream(&self) -> Stream {
        lock(&self.progress).cursor.stream().clone()
    }

    /// Fixes the rank and starts the threads. `lend` may give the memory that tensors are gathered into: it gets a
    /// number of buffers and their size.
    pub fn start(
        &self,
        rank_info: &RankInfo,
        lend: impl FnMut(usize, usize) -> Result<Vec<Box<dyn Memory>>>,
    ) -> Result<()> {
        let LoaderConfig {
            batch_size, drop_last, ..
        } = self.config;
        let RankInfo { rank, world_size, .. } = *rank_info;
        let steps = Steps::new(self.order.samples(), batch_size, rank, world_size, drop_last)?;
        self.order.check(batch_size, world_size)?;
        if let Some(tables) = self.order.tables_at_once(steps, rank_info.ranks_on_node()) {
            self.supply.plan_for(tables);
        }
        let sampler = Arc::new(Sampler {
            supply: self.supply.clone(),
            steps,
            order: self.order.clone(),
        });
        let rows = self.order.samples().min(batch_size) as usize;
        let staffing = Staffing::new(rank_info, self.ring_layout.effort(), self.ring_layout.row_bytes(), rows);
        let crew = Crew::start(staffing.crew, &rank_info.settle)?;
        let gatherer = Gatherer::new(
            self.supply.clone(),
            self.ring_layout.clone(),
            crew,
            rows,
            staffing.buffers,
            lend,
        )?;
        let ring = Ring::start(sampler.clone(), gatherer, staffing, &rank_info.settle)?;
        let mut progress = lock(&self.progress);
        if !progress.closed {
            progress.meter.stats.rank = rank;
            progress.meter.stats.world_size = world_size;
            progress.running = Some(Arc::new(Running { sampler, ring }));
        }
        progress.running().map(drop)
    }

    /// Steps in a whole epoch.
    pub fn steps(&self) -> Result<u64> {
        let progress = lock(&self.progress);
        Ok(progress.running()?.sampler.steps.remaining(0))
    }

    pub fn new_pass(&self) -> Result<PassId> {
        let mut progress = lock(&self.progress);
        progress.running()?;
        progress.end_pass();
        Ok(progress.pass)
    }

    /// The consumer has let go of the pass.
    pub fn drop_pass(&self, pass: PassId) {
        let mut progress = lock(&self.progress);
        if progress.pass == pass {
            progress.end_pass();
        }
    }

    /// The pass's next step, or `None` once it has ended.
    pub fn wanted(&self, pass: PassId) -> Result<Option<Step>> {
        let progress = &mut *lock(&self.progress);
        if progress.pass != pass {
            return Ok(None);
        }
        progress.running()?;
        if std::mem::replace(&mut progress.pass_begun, true) {
            progress.meter.count_return();
        } else {
            progress.meter.begin_pass(progress.cursor.upcoming().epoch);
            progress.cursor.begin_pass();
        }
        let Some(position) = progress.cursor.current() else {
            return Ok(None);
        };
        let step = progress.running()?.sampler.step(position);
        if step.is_none() {
            progress.cursor.finish_pass();
            progress.end_pass();
        }
        Ok(step)
    }

    fn running(&self) -> Result<Arc<Running>> {
        lock(&self.progress).running().cloned()
    }

    /// The step's batch if it is finished. It never waits.
    pub fn ready(&self, step: &Step) -> Result<Option<Batch>> {
        self.running()?.ring.ready(step).transpose()
    }

    /// The batch after the last one taken, if it is finished, for a consumer that looks ahead itself.
    pub fn following(&self) -> Option<(Step, Batch)> {
        self.running().ok()?.ring.following()
    }

    /// Gathers a batch, or waits for at most `limit`, after `ready` had nothing. Returns what the time went on.
    pub fn attend(&self, limit: Duration) -> Result<WaitCause> {
        Ok(self.running()?.ring.attend(limit))
    }

    /// `time` is what training lost by a wait: none of it, while a device had work left.
    pub fn count_wait(&self, cause: WaitCause, time: Duration) {
        let mut progress = lock(&self.progress);
        progress.meter.count_wait(cause, time);
        if progress.meter.tick() {
            self.report(progress, false);
        }
    }

    /// Moves past `step`. Returns false if it is no longer the one wanted, because another thread moved the position.
    pub fn delivered(&self, pass: PassId, step: &Step) -> Result<bool> {
        let mut progress = lock(&self.progress);
        if progress.pass != pass || progress.cursor.current() != Some(step.position) {
            return Ok(false);
        }
        let share = &step.share;
        let last = progress.running()?.sampler.steps.remaining(share.next_offset) == 0;
        progress.cursor.advance(share.next_offset);
        if last {
            progress.cursor.finish_pass();
            progress.end_pass();
        }
        let rows = if share.filler {
            0
        } else {
            share.positions.end - share.positions.start
        };
        if share.filler && !std::mem::replace(&mut progress.warned_of_filler, true) {
            let rank = progress.meter.stats.rank;
            progress.notices.push(Notice::Warning(format!(
                "the last step has no sample left for rank {rank}, so it gets one filler row, a repeat; leave it out \
                 of metrics with `valid_rows` or index=True, or set drop_last=True"
            )));
        }
        progress.valid_rows = rows;
        let due = progress.meter.tick();
        progress.meter.count_batch(rows);
        if due || last {
            self.report(progress, last);
        }
        Ok(true)
    }

    fn report(&self, mut progress: MutexGuard<Progress>, pass_ended: bool) {
        let stall = progress.meter.stall(pass_ended);
        progress.notices.extend(stall);
        let stats = progress.meter.stats.clone();
        drop(progress);
        self.supply.feed.report(&stats);
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut lock(&self.progress).notices);
        notices.append(&mut lock(&self.layout.notices));
        notices
    }

    pub fn set_epoch(&self, epoch: u64) {
        lock(&self.progress).cursor.set_epoch(epoch);
    }

    pub fn seek(&self, step: u64) -> Result<()> {
        let mut progress = lock(&self.progress);
        let steps = progress.running()?.sampler.steps;
        if step > steps.remaining(0) {
            return Err(Error::usage(format!(
                "cannot seek to step {step} of an epoch of {}",
                steps.remaining(0)
            )));
        }
        progress.cursor.seek(step.saturating_mul(steps.global_batch()));
        Ok(())
    }

    pub fn state(&self) -> State {
        lock(&self.progress).cursor.state()
    }

    pub fn restore(&self, state: &State) -> Result<()> {
        lock(&self.progress).cursor.restore(state)
    }

    /// The epoch of the running pass, or else of the next one.
    pub fn epoch(&self) -> u64 {
        let cursor = &lock(&self.progress).cursor;
        cursor.current().unwrap_or(cursor.upcoming()).epoch
    }

    /// Whether a pass has begun, and has batches left.
    pub fn in_pass(&self) -> bool {
        lock(&self.progress).cursor.current().is_some()
    }

    pub fn valid_rows(&self) -> u64 {
        lock(&self.progress).valid_rows
    }

    pub fn stats(&self) -> RankReport {
        lock(&self.progress).meter.stats.clone()
    }

    /// Stops the threads and lets go of the source and its tables. Batches stay valid, and so does the state.
    pub fn close(&self) {
        let running = {
            let mut progress = lock(&self.progress);
            progress.closed = true;
            progress.running.take()
        };
        if let Some(running) = &running {
            running.ring.close();
        }
        self.supply.feed.close();
        if let Some(running) = &running {
            running.ring.join();
        }
        self.supply.join();
        self.supply.release();
    }

    /// In a forked child: unmaps the tables, whose mappings hold leases. The Loader must then be leaked, not used.
    pub fn release_after_fork(&self) {
        if let Ok(progress) = self.progress.try_lock()
            && let Some(running) = &progress.running
        {
            running.ring.release_after_fork();
        }
        self.supply.release();
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.close();
    }
}

fn check_batch(rows: u64, layout: &BatchLayout) -> Result<()> {
    if rows.saturating_mul((layout.row_bytes() as u64).saturating_add(BOOKKEEPING_BYTES)) > MAX_BATCH_BYTES {
        let message = format!(
            "a batch of {rows} rows would take more than {} GiB",
            MAX_BATCH_BYTES >> 30
        );
        return Err(Error::usage(message).with_hint("lower batch_size"));
    }
    Ok(())
}
