//! One rank's view of a dataset: passes, the position, and the ring that runs ahead of it.
//!
//! A consumer asks which step is `wanted`, gets its batch from `ready` (calling `attend` until it is), and then says
//! that it was `delivered`. Only that last call moves the position, so an interrupted wait loses nothing.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arrow_schema::SchemaRef;
use shardfeed_error::{Error, Result};
use shardfeed_order::{Cursor, Mixture, Position, State, Steps, Stream};

use crate::classes::SharedClasses;
use crate::crew::Crew;
use crate::dataset::Dataset;
use crate::gather::{Gatherer, Patience};
use crate::horizon::Horizon;
use crate::picked::{Occasion, Pick};
use crate::plan::Plan;
use crate::ring::Ring;
use crate::sampler::{Order, Sampler, in_file_order};
use crate::sources::{common_schema, fingerprint};
use crate::staffing::{Seat, Staffing};
use crate::stats::Meter;
use crate::{Batch, Cause, Memory, Notice, Options, Output, Source, Stats, Step, lock};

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
    options: Options,
    datasets: Vec<Arc<Dataset>>,
    mixture: Option<Mixture>,
    plan: Arc<Plan>,
    /// What the ring gathers: `plan`, unless the consumer keeps the samples.
    ring_plan: Arc<Plan>,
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
        (self.pass, self.pass_begun) = (PassId(self.pass.0 + 1), false);
    }
}

impl Loader {
    /// A mixture has several sources, and anything else one.
    pub fn new(sources: &[Source], options: Options) -> Result<Self> {
        let schema = common_schema(sources, &options)?;
        let plan = Arc::new(Plan::new(&schema, &sources[0].manifest.recipe, &options)?);
        let (mut datasets, mut notices) = (Vec::new(), Vec::new());
        let classes = SharedClasses::of(sources);
        notices.extend(classes.as_ref().map(|classes| Notice::Warning(classes.describe())));
        for source in sources {
            let split = source.manifest.split(&options.split)?;
            let renumbering = classes.as_ref().and_then(|classes| classes.renumbering(source));
            let dataset = Dataset::new(source.tables.clone(), split, plan.clone(), renumbering);
            let named = |error: Error| if sources.len() > 1 { error.within(source.name()) } else { error };
            notices.extend(check_packing(&dataset, &options).map_err(named)?);
            datasets.push(Arc::new(dataset));
        }
        let sizes = || datasets.iter().map(|dataset| dataset.samples()).collect();
        let mixture =
            options.mix.as_ref().map(|mix| Mixture::new(&mix.weights, sizes(), mix.epoch_size)).transpose()?;
        let samples = mixture.as_ref().map_or(datasets[0].samples(), Mixture::epoch_size);
        check_batch(options.batch_size.min(samples), &plan)?;
        let cursor = Cursor::new(Stream {
            fingerprint: fingerprint(sources, &options)?,
            samples,
            shuffle: options.shuffle,
            seed: options.seed,
            seq_len: options.seq_len.unwrap_or(0),
            window_shards: options.windowed.map_or(0, |windowing| windowing.shards),
            lanes: options.windowed.map_or(0, |windowing| windowing.lanes),
            weights: mixture.as_ref().map(Mixture::shares).unwrap_or_default(),
        });
        let progress = Mutex::new(Progress {
            cursor,
            meter: Meter::new(),
            pass: PassId(0),
            pass_begun: false,
            running: None,
            closed: false,
            valid_rows: 0,
            warned_of_filler: options.index,
            notices,
        });
        let ring_plan = if options.resident { Arc::new(Plan::numbers_only(&options)) } else { plan.clone() };
        Ok(Self { options, datasets, mixture, plan, ring_plan, progress })
    }

    /// The columns of `read`.
    pub fn columns(&self) -> &[Output] {
        &self.plan.outputs
    }

    /// The columns of a step's batch.
    pub fn outputs(&self) -> &[Output] {
        &self.ring_plan.outputs
    }

    pub fn schema(&self) -> SchemaRef {
        self.ring_plan.schema()
    }

    pub fn stream(&self) -> Stream {
        lock(&self.progress).cursor.stream().clone()
    }

    /// Fixes the rank and starts the threads. `lend` may give the memory that tensors are gathered into: it gets a
    /// number of buffers and their size.
    pub fn start(&self, seat: &Seat, lend: impl FnMut(usize, usize) -> Result<Vec<Box<dyn Memory>>>) -> Result<()> {
        let (Options { batch_size, drop_last, resident, .. }, samples) = (&self.options, self.stream().samples);
        let steps = Steps::new(samples, *batch_size, seat.rank, seat.world_size, *drop_last)?;
        let (datasets, order) = (self.datasets.clone(), self.order(steps, seat)?);
        let sampler = Arc::new(Sampler { datasets: datasets.clone(), steps, order, resident: *resident });
        let rows = samples.min(*batch_size) as usize;
        let staffing = Staffing::new(seat, self.ring_plan.effort(), self.ring_plan.row_bytes(), rows);
        let crew = Crew::start(staffing.crew, &seat.settle)?;
        let gatherer = Gatherer::new(datasets, self.ring_plan.clone(), crew, rows, staffing.buffers, lend)?;
        let ring = Ring::start(sampler.clone(), gatherer, staffing, &seat.settle)?;
        let mut progress = lock(&self.progress);
        if !progress.closed {
            (progress.meter.stats.rank, progress.meter.stats.world_size) = (seat.rank, seat.world_size);
            progress.running = Some(Arc::new(Running { sampler, ring }));
        }
        progress.running().map(drop)
    }

    fn order(&self, steps: Steps, seat: &Seat) -> Result<Order> {
        let Options { batch_size, shuffle, seed, windowed, resident, .. } = self.options;
        let dataset = &self.datasets[0];
        let planned = |horizon: Horizon| {
            let on_node = seat.neighbours.max(1) as u64;
            let first = seat.rank / on_node * on_node;
            if !resident {
                dataset.plan_for(horizon.tables_needed(steps, first..seat.world_size.min(first + on_node)));
            }
            horizon
        };
        Ok(match (&self.mixture, windowed) {
            (Some(mixture), _) => Order::Mixed(mixture.clone(), shuffle.then_some(seed)),
            (None, Some(windowing)) => {
                windowing.check(batch_size, seat.world_size)?;
                Order::Windowed(planned(Horizon::new(dataset, windowing, Some(seed))))
            }
            (None, None) if shuffle => Order::Global(seed),
            (None, None) => Order::File((!resident).then(|| planned(Horizon::in_file_order(dataset)))),
        })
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
        let Some(position) = progress.cursor.current() else { return Ok(None) };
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
    pub fn attend(&self, limit: Duration) -> Result<Cause> {
        Ok(self.running()?.ring.attend(limit))
    }

    /// `time` is what training lost by a wait: none of it, while a device had work left.
    pub fn count_wait(&self, cause: Cause, time: Duration) {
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
        let rows = if share.filler { 0 } else { share.positions.end - share.positions.start };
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
        self.datasets[0].source.report(&stats);
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut lock(&self.progress).notices);
        notices.append(&mut lock(&self.plan.notices));
        notices
    }

    /// Gathers samples in file order, waiting for their tables. It leaves the position alone.
    pub fn read(&self, samples: Range<u64>) -> Result<Batch> {
        let picks = in_file_order(&self.datasets[0], samples.start..samples.end.min(self.datasets[0].samples()));
        self.gather_apart(&picks, Occasion::default())
    }

    /// Gathers a step's batch once more, with the CPU decoding the rows that a device has refused.
    pub fn gather_again(&self, epoch: u64, offset: u64, on_cpu: &[usize]) -> Result<Batch> {
        let sampler = self.running()?.sampler.clone();
        let step = sampler.step(Position { epoch, offset }).ok_or_else(|| Error::panicked("finding a step again"))?;
        self.gather_apart(&sampler.picks(&step), Occasion { on_cpu, ..step.occasion() })
    }

    fn gather_apart(&self, picks: &[Pick], occasion: Occasion) -> Result<Batch> {
        let (datasets, plan) = (self.datasets.clone(), self.plan.clone());
        let gatherer = Gatherer::new(datasets, plan, Crew::default(), picks.len(), 0, |_, _| Ok(vec![]))?;
        gatherer.gather(picks, occasion, Patience::Wait)?.ok_or_else(|| Error::panicked("reading samples"))
    }

    pub fn set_epoch(&self, epoch: u64) {
        lock(&self.progress).cursor.set_epoch(epoch);
    }

    pub fn seek(&self, step: u64) -> Result<()> {
        let mut progress = lock(&self.progress);
        let steps = progress.running()?.sampler.steps;
        if step > steps.remaining(0) {
            return Err(Error::usage(format!("cannot seek to step {step} of an epoch of {}", steps.remaining(0))));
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

    pub fn stats(&self) -> Stats {
        lock(&self.progress).meter.stats.clone()
    }

    /// Stops the threads and lets go of the source and its tables. Batches stay valid, and so does the state.
    pub fn close(&self) {
        let running = {
            let mut progress = lock(&self.progress);
            progress.closed = true;
            progress.running.take()
        };
        running.iter().for_each(|running| running.ring.close());
        self.datasets.iter().for_each(|dataset| dataset.source.close());
        running.iter().for_each(|running| running.ring.join());
        self.datasets.iter().for_each(|dataset| dataset.release());
    }

    /// In a forked child: unmaps the tables, whose mappings hold leases. The Loader must then be leaked, not used.
    pub fn forsake(&self) {
        if let Ok(progress) = self.progress.try_lock() {
            progress.running.iter().for_each(|running| running.ring.forsake());
        }
        self.datasets.iter().for_each(|dataset| dataset.release());
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.close();
    }
}

fn check_batch(rows: u64, plan: &Plan) -> Result<()> {
    if rows.saturating_mul((plan.row_bytes() as u64).saturating_add(BOOKKEEPING_BYTES)) > MAX_BATCH_BYTES {
        let message = format!("a batch of {rows} rows would take more than {} GiB", MAX_BATCH_BYTES >> 30);
        return Err(Error::usage(message).with_hint("lower batch_size"));
    }
    Ok(())
}

/// Refuses packing that leaves nothing, and warns if it leaves much out.
fn check_packing(dataset: &Dataset, options: &Options) -> Result<Option<Notice>> {
    let (Some(seq_len), tokens) = (options.seq_len, dataset.tokens()) else { return Ok(None) };
    let lost = tokens - dataset.samples() * seq_len;
    if tokens > 0 && lost == tokens {
        return Err(Error::usage(format!("no shard has {seq_len} tokens, and a sequence never spans shards"))
            .with_hint("lower seq_len, or join the shards into larger files"));
    }
    Ok((lost > tokens / 100).then(|| {
        Notice::Warning(format!(
            "packing leaves out {:.1}% of the tokens, in the tails of shards that are shorter than seq_len={seq_len}; \
             larger shards or a smaller seq_len lose less",
            100.0 * lost as f64 / tokens as f64
        ))
    }))
}
