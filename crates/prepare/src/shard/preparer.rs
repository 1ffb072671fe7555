//! Prepares the shards of one dataset, each by one thread at a time.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardfeed_decode::Decoder;
use shardfeed_error::{Cancel, Error, Kind, Result, catch_panic};
use shardfeed_manifest::Digest;

use super::context::{Context, SharedDecoder};
use super::guess::Guess;
use super::info::ShardInfo;
use super::resolved::{ResolvedDataset, Shard};
use super::task::{Goal, Outcome, ShardTask};
use super::work::Work;
use crate::parallel::CANCEL_POLL;
use crate::request::DatasetSpec;

/// Ranks that ask for a shard this soon after it failed get the same error, instead of each trying in turn.
const FAILURE_STANDS: Duration = Duration::from_secs(10);

pub(crate) struct ShardPreparer {
    pub context: Context,
    pub spec: DatasetSpec,
    /// Stops all work on the dataset.
    pub cancel: Cancel,
    resolved: OnceLock<Result<ResolvedDataset>>,
    decoder: OnceLock<SharedDecoder>,
    slots: Mutex<HashMap<(String, usize), SharedSlot>>,
    guess: Mutex<Guess>,
    failure: OnceLock<Error>,
}

type SharedSlot = Arc<Mutex<Slot>>;

#[derive(Default)]
struct Slot {
    /// The bytes that this job has been told the shard is.
    blobs: Option<Vec<(Digest, u64)>>,
    failure: Option<(Instant, Error)>,
}

/// The sole right to work on a shard.
pub(crate) struct Turn<'a> {
    preparer: &'a ShardPreparer,
    shard: Shard<'a>,
    slot: &'a mut Slot,
    cancel: &'a Cancel,
}

impl ShardPreparer {
    pub(crate) fn new(context: &Context, spec: DatasetSpec) -> Self {
        Self {
            cancel: context.stopped.child(),
            context: if spec.offline {
                context.offline()
            } else {
                context.clone()
            },
            spec,
            resolved: OnceLock::new(),
            decoder: OnceLock::new(),
            slots: Mutex::default(),
            guess: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// From now on, whoever asks for anything gets this error.
    pub(crate) fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
    }

    pub(crate) fn could_not_list(&self) -> bool {
        matches!(self.resolved.get(), Some(Err(_)))
    }

    pub(crate) fn resolved(&self) -> Result<&ResolvedDataset> {
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        let resolve = || ResolvedDataset::resolve(&self.context, &self.spec, &self.cancel);
        self.resolved
            .get_or_init(|| catch_panic("listing the source", resolve))
            .as_ref()
            .map_err(Error::clone)
    }

    pub(crate) fn run(&self, shard: Shard, task: ShardTask, cancel: &Cancel) -> Result<Outcome> {
        self.in_turn(shard, cancel, |turn| turn.run(task))
    }

    pub(crate) fn in_turn<T>(&self, shard: Shard, cancel: &Cancel, work: impl FnOnce(Turn) -> Result<T>) -> Result<T> {
        let _working = self.context.activity.working.raise();
        let slot = self
            .slots
            .lock()
            .entry((shard.split.to_owned(), shard.index))
            .or_default()
            .clone();
        loop {
            cancel.check()?;
            if let Some(mut slot) = slot.try_lock_for(CANCEL_POLL) {
                return work(Turn {
                    preparer: self,
                    shard,
                    slot: &mut slot,
                    cancel,
                });
            }
        }
    }

    /// What earlier work found out, if that includes the table's size. Nothing is downloaded.
    pub(crate) fn measured(&self, shard: Shard, cancel: &Cancel) -> Result<Option<ShardInfo>> {
        self.in_turn(shard, cancel, |turn| {
            let found = turn.with_work(ShardTask::new(Goal::Size), |work| work.look_only())?;
            Ok(found.map(|outcome| outcome.info))
        })
    }

    fn decoder(&self, cancel: &Cancel) -> Result<Arc<Decoder>> {
        let resolved = self.resolved()?;
        let mut decoder = self
            .decoder
            .get_or_init(|| self.context.decoder_for(&resolved.recipe))
            .lock();
        if let Some(decoder) = &*decoder {
            return Ok(decoder.clone());
        }
        let json = resolved
            .tokenizer
            .as_ref()
            .filter(|_| !resolved.recipe.is_pretokenised())
            .map(|tokenizer| tokenizer.json(&self.context, &self.spec, cancel));
        let made = Decoder::new(
            &resolved.recipe,
            json.transpose()?.as_deref(),
            self.context.pool.clone(),
        )?;
        Ok(decoder.insert(Arc::new(made)).clone())
    }
}

impl Turn<'_> {
    pub(crate) fn run(self, task: ShardTask) -> Result<Outcome> {
        if let Some((_, error)) = self
            .slot
            .failure
            .as_ref()
            .filter(|(when, _)| when.elapsed() < FAILURE_STANDS)
        {
            return Err(error.clone());
        }
        let outcome = self.with_work(task, |work| if task.to_map { work.run_to_map() } else { work.run() });
        match &outcome {
            Ok(outcome) => self.slot.blobs = Some(outcome.info.blobs.clone()),
            // Room may be there for the next who asks.
            Err(error) if self.cancel.is_cancelled() || error.kind == Kind::NoSpace => {}
            Err(error) => self.slot.failure = Some((Instant::now(), error.clone())),
        }
        outcome
    }

    fn with_work<T>(&self, task: ShardTask, act: impl FnOnce(&Work) -> Result<T>) -> Result<T> {
        let work = Work {
            context: &self.preparer.context,
            resolved: self.preparer.resolved()?,
            shard: self.shard,
            task,
            settled: self.slot.blobs.as_deref(),
            decoder: &|| self.preparer.decoder(self.cancel),
            guess: &self.preparer.guess,
            cancel: self.cancel,
        };
        catch_panic("preparing a shard", || act(&work))
    }
}
