//! One rank's view of a dataset: passes, the position, and the ring that runs ahead of it.
//!
//! A consumer asks which step is `wanted`, gets its batch from `ready` (calling `attend` until it is), and then says
//! that it was `delivered`. Only that last call moves the position, so an interrupted wait loses nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use arrow_schema::SchemaRef;
use shardfeed_error::{Error, Result};
use shardfeed_feed::{Feed, RankReport, WaitCause};
use shardfeed_manifest::{Column, Digest, Manifest};
use shardfeed_order::{Chosen, Cursor, Pick, Position, ShardSizes, State, Step, Steps, Stream};

use crate::batch::Batch;
use crate::categories;
use crate::config::LoaderConfig;
use crate::crew::Crew;
use crate::fingerprint::Fingerprints;
use crate::gather::Gatherer;
use crate::output::Output;
use crate::packing::{self, Packing};
use crate::pool::Memory;
use crate::ring::Ring;
use crate::sampler::{Course, Sampler};
use crate::setup::Setup;
use crate::shape::{Shape, has_schemas};
use crate::sources::common_recipe;
use crate::staffing::{RankInfo, Staffing};
use crate::stats::{Meter, Notice};
use crate::supply::Supply;
use crate::sync::lock;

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
    pub(crate) config: LoaderConfig,
    pub(crate) sources: Vec<Arc<Manifest>>,
    pub(crate) packing: Arc<dyn Packing>,
    pub(crate) fingerprints: Fingerprints,
    pub(crate) course: Arc<Course>,
    /// One for each source.
    pub(crate) sizes: Vec<ShardSizes>,
    /// Where nothing is counted, it waits for the first tables.
    pub(crate) shape: OnceLock<Shape>,
    /// By source: what those tables have, and what hints say of an earlier run's.
    pub(crate) first_columns: Mutex<BTreeMap<usize, Vec<Column>>>,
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
        let config = config.with_mix_file(feed.mix_file())?.with_tokens_of(recipe);
        config.check()?;
        let packing = packing::choose(recipe, &config)?;
        let waits_for_tables = config.order.streamed.is_some() && !has_schemas(sources);
        let mut shape = (!waits_for_tables)
            .then(|| Shape::new(sources, &config, &*packing))
            .transpose()?;
        let mut setup = Setup {
            feed: &*feed,
            sources,
            config: &config,
            packing: &packing,
            notices: Vec::new(),
        };
        let splits = setup.splits()?;
        if let Some(Shape { classes, layout, .. }) = &mut shape {
            classes.extend(categories::learn(&layout.categories, &splits, &*feed)?);
        }
        let sizes: Vec<_> = splits.iter().enumerate().map(|(at, split)| split.sizes(at)).collect();
        let layout = shape.as_ref().map(|shape| &*shape.layout);
        let Chosen { order, streamed } = setup.order(&splits, sizes.clone(), layout)?;
        shape
            .iter()
            .try_for_each(|shape| shape.check_batch(config.batch_size.min(order.samples())))?;
        let fingerprints = Fingerprints::new(sources, &config)?;
        let progress = Mutex::new(Progress {
            cursor: setup.cursor(&*order, &fingerprints),
            meter: Meter::new(if config.tallies_sources() { sources.len() } else { 0 }),
            pass: PassId(0),
            pass_begun: false,
            running: None,
            closed: false,
            valid_rows: 0,
            warned_of_filler: config.index,
            notices: setup.notices,
        });
        let course = Arc::new(Course {
            supply: Arc::new(Supply::new(feed, splits, config.scope())),
            order,
            streamed,
            has_warned_of_recount: false.into(),
        });
        Ok(Self {
            config,
            sources: sources.to_vec(),
            packing,
            fingerprints,
            course,
            sizes,
            shape: shape.map_or_else(OnceLock::new, OnceLock::from),
            first_columns: Mutex::default(),
            progress,
        })
    }

    pub(crate) fn shape(&self) -> Result<&Shape> {
        let unknown = || Error::usage("the columns are not known until a shard has been read");
        self.shape.get().ok_or_else(unknown)
    }

    pub fn knows_columns(&self) -> bool {
        self.shape.get().is_some()
    }

    /// The columns of `read`.
    pub fn columns(&self) -> Result<&[Output]> {
        Ok(&self.shape()?.layout.outputs)
    }

    /// The columns of a step's batch.
    pub fn outputs(&self) -> Result<&[Output]> {
        Ok(&self.shape()?.ring_layout.outputs)
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.shape()?.ring_layout.schema())
    }

    /// The names that the numbers of each label column stand for.
    pub fn classes(&self) -> Result<&[(String, Vec<String>)]> {
        Ok(&self.shape()?.classes)
    }

    /// What a mix file calls each source, or else its manifest.
    pub fn source_names(&self) -> Vec<String> {
        let given = self.config.order.mix.as_ref().map(|plan| plan.names.clone());
        let own = || self.sources.iter().map(|source| source.source.clone()).collect();
        given.filter(|names| !names.is_empty()).unwrap_or_else(own)
    }

    /// Of all sources, and not only of those that a state has yet.
    pub fn fingerprint(&self) -> String {
        self.fingerprints.of_all()
    }

    /// Of a mixture's weights and all their changes.
    pub fn schedule_digest(&self) -> Digest {
        let cursor = &lock(&self.progress).cursor;
        let changes = cursor.changes().iter().map(|change| &change.text);
        Digest::of_parts(changes.chain([&cursor.stream().weights, &cursor.stream().samples.to_string()]))
    }

    /// Those of a whole epoch.
    pub(crate) fn steps_of(&self, rank: u64, world_size: u64) -> Result<Steps> {
        let LoaderConfig {
            batch_size, drop_last, ..
        } = self.config;
        let steps = Steps::new(self.course.order.samples(), batch_size, rank, world_size, drop_last)?;
        self.course.order.check(batch_size, world_size).map(|()| steps)
    }

    /// Where the running pass is, or else where the next one starts.
    pub(crate) fn next_position(&self) -> Position {
        let cursor = &lock(&self.progress).cursor;
        cursor.current().unwrap_or(cursor.upcoming())
    }

    /// This rank's step at a position, and its samples.
    pub(crate) fn picks_at(&self, position: Position) -> Result<(Step, Vec<Pick>)> {
        let sampler = &self.running()?.sampler;
        let step = sampler
            .step(position)
            .ok_or_else(|| Error::panicked("finding a step again"))?;
        let picks = sampler.picks(&step)?;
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
        let RankInfo { rank, world_size, .. } = *rank_info;
        let Course { supply, order, .. } = &*self.course;
        let Shape {
            ring_layout, expected, ..
        } = self.shape()?;
        let steps = self.steps_of(rank, world_size)?;
        supply.plan_for(order.tables_at_once(steps, rank_info.ranks_on_node()));
        let sampler = Arc::new(Sampler::new(self.course.clone(), steps));
        let rows = order.samples().min(self.config.batch_size) as usize;
        let staffing = Staffing::new(rank_info, ring_layout.effort(), ring_layout.row_bytes(), rows);
        let crew = Crew::start(staffing.crew, &rank_info.settle)?;
        let mut gatherer = Gatherer::new(supply.clone(), ring_layout.clone(), crew, rows, staffing.buffers, lend)?
            .expecting(expected.clone());
        if self.config.tallies_sources() {
            gatherer = gatherer.tallying();
        }
        let ring = Ring::start(sampler.clone(), gatherer, staffing, &rank_info.settle)?;
        let mut progress = lock(&self.progress);
        if !progress.closed {
            progress.meter.stats.rank = rank;
            progress.meter.stats.world_size = world_size;
            progress.running = Some(Arc::new(Running { sampler, ring }));
        }
        progress.running().map(drop)
    }

    /// All steps of the running epoch, or else of the next one.
    pub fn steps(&self) -> Result<u64> {
        Ok(self.running()?.sampler.steps_in(self.epoch()).remaining(0))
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
        let batch = self.running()?.ring.ready(step).transpose()?;
        Ok(batch.map(|batch| self.expect(step, batch)))
    }

    /// The batch after the last one taken, if it is finished, for a consumer that looks ahead itself.
    pub fn following(&self) -> Option<(Step, Batch)> {
        let (step, batch) = self.running().ok()?.ring.following()?;
        let batch = self.expect(&step, batch);
        Some((step, batch))
    }

    fn expect(&self, step: &Step, mut batch: Batch) -> Batch {
        if self.config.tallies_sources() {
            let portions = std::mem::take(&mut batch.portions);
            lock(&self.progress).meter.expect(step.position, portions);
        }
        batch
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
        let steps = progress.running()?.sampler.steps_in(step.position.epoch);
        let last = steps.remaining(share.next_offset) == 0;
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
        progress.meter.count_batch(step.position, rows);
        if due || last {
            self.report(progress, last);
        }
        Ok(true)
    }

    fn report(&self, mut progress: MutexGuard<Progress>, pass_ended: bool) {
        let stall = progress.meter.stall(pass_ended);
        progress.notices.extend(stall);
        drop(progress);
        self.course.supply.feed.report(&self.stats());
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut lock(&self.progress).notices);
        notices.append(&mut lock(&self.course.supply.notices));
        if let Some(shape) = self.shape.get() {
            notices.append(&mut lock(&shape.layout.notices));
        }
        notices
    }

    pub fn set_epoch(&self, epoch: u64) {
        lock(&self.progress).cursor.set_epoch(epoch);
    }

    /// It needs only the size of the world, and so may come before `start`.
    pub fn seek(&self, step: u64, world_size: u64) -> Result<()> {
        let offset = self.offset_of(step, self.epoch(), world_size)?;
        lock(&self.progress).cursor.seek(offset);
        Ok(())
    }

    /// The step may be the one after the epoch's last.
    pub(crate) fn offset_of(&self, step: u64, epoch: u64, world_size: u64) -> Result<u64> {
        let steps = self.course.steps_in(self.steps_of(0, world_size)?, epoch);
        if step > steps.remaining(0) {
            return Err(Error::usage(format!(
                "cannot seek to step {step} of an epoch of {}",
                steps.remaining(0)
            )));
        }
        Ok(step.saturating_mul(steps.global_batch()))
    }

    /// The samples that all ranks have been given, counted over all epochs.
    pub fn position(&self) -> u128 {
        lock(&self.progress).cursor.samples_reached()
    }

    pub fn state(&self) -> State {
        lock(&self.progress).cursor.state()
    }

    pub fn restore(&self, state: &State) -> Result<()> {
        lock(&self.progress).cursor.restore(state)
    }

    /// The epoch of the running pass, or else of the next one.
    pub fn epoch(&self) -> u64 {
        self.next_position().epoch
    }

    /// Whether a pass has begun, and has batches left.
    pub fn in_pass(&self) -> bool {
        lock(&self.progress).cursor.current().is_some()
    }

    pub fn valid_rows(&self) -> u64 {
        lock(&self.progress).valid_rows
    }

    pub fn stats(&self) -> RankReport {
        let progress = lock(&self.progress);
        let mut stats = progress.meter.stats.clone();
        let position = progress.cursor.reached();
        drop(progress);
        let steps = (!stats.sources.is_empty()).then(|| self.steps_of(stats.rank, stats.world_size.max(1)));
        if let Some(Ok(steps)) = steps {
            for (source, passes) in stats.sources.iter_mut().zip(self.course.order.passes(position, steps)) {
                source.passes = passes;
            }
        }
        stats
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
        self.course.supply.feed.close();
        if let Some(running) = &running {
            running.ring.join();
        }
        self.course.supply.join();
        self.course.supply.release();
    }

    /// In a forked child: unmaps the tables, whose mappings hold leases. The Loader must then be leaked, not used.
    pub fn release_after_fork(&self) {
        if let Ok(progress) = self.progress.try_lock()
            && let Some(running) = &progress.running
        {
            running.ring.release_after_fork();
        }
        self.course.supply.release();
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.close();
    }
}
