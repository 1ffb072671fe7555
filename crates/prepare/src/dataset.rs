//! One source with one recipe, prepared once for all who hold it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardfeed_decode::Decoder;
use shardfeed_error::{Cancel, Error, Kind, Result, catch_panic};
use shardfeed_manifest::{Digest, Manifest};
use shardfeed_store::Blob;

use crate::background::Queue;
use crate::context::Context;
use crate::parallel::{CANCEL_POLL, map_all};
use crate::plan::{Facts, Plan, Shard};
use crate::shard::{Outcome, Work};
use crate::space::{Patience, too_small};
use crate::tables::Hold;
use crate::{Goal, Spec};

/// Ranks that ask for a shard this soon after it failed get the same error, instead of each trying in turn.
const FAILURE_STANDS: Duration = Duration::from_secs(10);

/// A share of the shards: every `of`-th one, starting at `index`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub index: usize,
    pub of: usize,
}

/// When the last clone is dropped, the work stops and the leases end.
#[derive(Clone)]
pub struct Dataset(pub(crate) Arc<Owner>);

pub(crate) struct Owner(pub Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.cancel.cancel();
    }
}

/// The part of a dataset that its working threads hold.
pub(crate) struct Shared {
    pub context: Context,
    pub spec: Spec,
    pub cancel: Cancel,
    pub queue: Queue,
    /// The decisions that the user has been told.
    pub told: Mutex<HashSet<String>>,
    plan: OnceLock<Result<Plan>>,
    decoder: Mutex<Option<Arc<Decoder>>>,
    slots: Mutex<HashMap<(String, usize), Arc<Slot>>>,
    #[expect(clippy::type_complexity, reason = "one answer a split, worked out once")]
    splits: Mutex<HashMap<String, Arc<OnceLock<Result<Arc<Manifest>>>>>>,
    failure: OnceLock<Error>,
}

#[derive(Default)]
pub(crate) struct Slot {
    /// Held by whoever works on the shard.
    turn: Mutex<()>,
    pub state: Mutex<SlotState>,
}

#[derive(Default)]
pub(crate) struct SlotState {
    blobs: Option<Vec<(Digest, u64)>>,
    failure: Option<(Instant, Error)>,
    pub hold: Option<Hold>,
    /// The table is held for as long as the dataset is.
    pub kept: bool,
    /// How many ranks have said that they will lease it soon.
    pub announced: usize,
}

/// One piece of work on a shard.
#[derive(Clone, Copy)]
pub(crate) struct Errand {
    pub goal: Goal,
    pub keep: bool,
    /// A rank is going to map the table.
    pub to_map: bool,
    pub recheck: bool,
    pub patience: Patience,
}

impl Errand {
    pub(crate) fn new(goal: Goal) -> Self {
        Self { goal, keep: false, to_map: false, recheck: false, patience: Patience::ForWriters }
    }
}

impl Dataset {
    pub(crate) fn new(context: Context, spec: Spec) -> Self {
        Self(Arc::new(Owner(Arc::new(Shared {
            cancel: context.stopped.child(),
            context: if spec.offline { context.offline() } else { context },
            spec,
            queue: Queue::default(),
            told: Mutex::default(),
            plan: OnceLock::new(),
            decoder: Mutex::default(),
            slots: Mutex::default(),
            splits: Mutex::default(),
            failure: OnceLock::new(),
        }))))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// From now on, whoever asks for anything gets this error.
    pub fn fail(&self, error: Error) {
        let _ = self.shared().failure.set(error);
    }

    pub fn prepare(&self, goal: Goal) -> Result<Manifest> {
        let (shared, plan) = (self.shared(), self.shared().plan()?);
        let (mut splits, mut uncounted) = (BTreeMap::new(), Vec::new());
        for name in plan.split_names() {
            match plan.counted(name).filter(|_| goal == Goal::Counts) {
                Some(split) => drop(splits.insert(name.clone(), split)),
                None => uncounted.push((name.as_str(), plan.shard_count(name)?)),
            }
        }
        splits.extend(shared.count_aloud(&uncounted, shared.errand_ahead(goal))?);
        let manifest = plan.manifest(splits);
        shared.require_columns(&manifest, shared.spec.columns.iter().flatten().chain(shared.columns_in_options()))?;
        Ok(manifest)
    }

    /// Prepares a share of the shards, and returns how many that was and how many there are.
    pub fn prepare_part(&self, goal: Goal, part: Part) -> Result<(usize, usize)> {
        let (shared, all) = (self.shared(), self.shared().plan()?.all_shards());
        let share: Vec<Shard> = all.iter().copied().skip(part.index).step_by(part.of).collect();
        shared.tell(&shared.plan()?.listing.decisions);
        shared.prepare_shards(&share, shared.errand_ahead(goal))?;
        Ok((share.len(), all.len()))
    }

    /// For a peer: the blob of the file that has this key, fetched if need be; `None` if the dataset has no such file.
    pub fn blob(&self, key: Digest) -> Result<Option<Blob>> {
        let (shared, plan) = (self.shared(), self.shared().plan()?);
        let data = plan.listing.splits.values().flatten().map(|file| (file, Some(&plan.recipe)));
        let tokenizer = plan.tokenizer.iter().flat_map(|tokenizer| &tokenizer.files).map(|file| (file, None));
        let Some((file, recipe)) = data.chain(tokenizer).find(|(file, _)| file.key() == key) else { return Ok(None) };
        shared.context.fetcher.own(file);
        shared.context.checked_blob(file, recipe, false, &shared.cancel).map(Some)
    }

    /// The headers for a peer that asks for `key`, and is either given `blob` or told to wait.
    pub fn peer_headers(&self, key: Digest, blob: Option<&Blob>) -> Vec<(&'static str, String)> {
        self.shared().context.fetcher.peer_headers(key, blob.map(|blob| blob.digest))
    }
}

impl Shared {
    pub(crate) fn has_failed(&self) -> bool {
        let failed = |split: &Arc<OnceLock<Result<_>>>| matches!(split.get(), Some(Err(_)));
        matches!(self.plan.get(), Some(Err(_))) || self.splits.lock().values().any(failed)
    }

    pub(crate) fn plan(&self) -> Result<&Plan> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        let resolve = || catch_panic("listing the source", || Plan::resolve(&self.context, &self.spec, &self.cancel));
        self.plan.get_or_init(resolve).as_ref().map_err(Error::clone)
    }

    /// Under a cache limit, only tables that were asked for in full are kept from eviction.
    fn errand_ahead(&self, goal: Goal) -> Errand {
        let keep = goal.needs_tables() || goal == Goal::Counts && self.context.space.limit().is_none();
        Errand { keep, ..Errand::new(goal) }
    }

    /// A manifest of one split, with its counts, under the name that it is `asked` for by.
    pub(crate) fn split(&self, asked: &str, keep: bool) -> Result<Arc<Manifest>> {
        let plan = self.plan()?;
        let name = plan.find_split(asked)?;
        let answer = self.splits.lock().entry(asked.to_owned()).or_default().clone();
        let count = || {
            let errand = Errand { keep, ..Errand::new(Goal::Counts) };
            let split = match plan.counted(name) {
                Some(split) => split,
                None => self.count_aloud(&[(name, plan.shard_count(name)?)], errand)?.remove(name).unwrap_or_default(),
            };
            let manifest = plan.manifest([(asked.to_owned(), split)]);
            self.require_columns(&manifest, self.columns_in_options())?;
            Ok(Arc::new(manifest))
        };
        answer.get_or_init(count).clone()
    }

    pub(crate) fn prepare_shards(&self, shards: &[Shard], errand: Errand) -> Result<Vec<Facts>> {
        let (context, plan) = (&self.context, self.plan()?);
        self.require_space(plan, shards, errand.goal)?;
        if let Some(tokenizer) = plan.tokenizer.as_ref().filter(|_| errand.goal.needs_blobs()) {
            map_all(&tokenizer.files, context.width(), &self.cancel, |file, cancel| {
                context.blob(file, false, cancel).map(drop)
            })?;
        }
        context.activity.shards_wanted.fetch_add(shards.len() as u64, Relaxed);
        map_all(shards, context.width(), &self.cancel, |shard, cancel| {
            let outcome = self.work_on(*shard, errand, cancel)?;
            context.activity.shards_done.fetch_add(1, Relaxed);
            Ok(outcome.facts)
        })
    }

    /// Says before downloading that the files will not fit, as far as their sizes are known.
    fn require_space(&self, plan: &Plan, shards: &[Shard], goal: Goal) -> Result<()> {
        let context = &self.context;
        let to_cache = |shard: &Shard| {
            shard.files().filter(|file| !file.is_in_place()).filter_map(|file| file.size).fold(0, u64::saturating_add)
        };
        if let Some(limit) = context.space.limit() {
            let total = shards.iter().map(to_cache).fold(0, u64::saturating_add);
            return if total > limit && goal.needs_blobs() {
                Err(too_small(limit, total, "these files"))
            } else {
                Ok(())
            };
        }
        if goal == Goal::CountOnly || context.settings.fetch.offline || !context.store.is_writable() {
            return Ok(());
        }
        let has_table = |shard: &Shard| {
            let blobs: Option<Vec<_>> = shard.files().map(|file| context.fetcher.pinned(file)).collect();
            blobs.is_some_and(|blobs| plan.table_keys(*shard, &blobs).iter().any(|key| context.tables.exists(*key)))
        };
        let absent =
            shards.iter().filter(|shard| !context.has_blob(shard.data) && (goal.needs_blobs() || !has_table(shard)));
        context.store.require_space(absent.map(to_cache).fold(0, u64::saturating_add))
    }

    pub(crate) fn slot(&self, split: &str, index: usize) -> Arc<Slot> {
        self.slots.lock().entry((split.to_owned(), index)).or_default().clone()
    }

    pub(crate) fn work_on(&self, shard: Shard, errand: Errand, cancel: &Cancel) -> Result<Outcome> {
        let slot = self.slot(shard.split, shard.index);
        let _turn = loop {
            cancel.check()?;
            if let Some(turn) = slot.turn.try_lock_for(CANCEL_POLL) {
                break turn;
            }
        };
        let settled = {
            let state = slot.state.lock();
            if let Some((_, error)) = state.failure.as_ref().filter(|(when, _)| when.elapsed() < FAILURE_STANDS) {
                return Err(error.clone());
            }
            state.blobs.clone()
        };
        let work = Work {
            context: &self.context,
            plan: self.plan()?,
            shard,
            goal: errand.goal,
            settled: settled.as_deref(),
            decoder: &|| self.decoder(cancel),
            patience: errand.patience,
            cancel,
        };
        let _working = self.context.activity.working.raise();
        let outcome = if errand.to_map { work.run_to_map(errand.recheck) } else { work.run(errand.recheck) };
        let mut state = slot.state.lock();
        match &outcome {
            Ok(Outcome { facts, table }) => {
                state.blobs = Some(facts.blobs.clone());
                state.kept |= errand.keep;
                if state.kept || state.announced > 0 {
                    state.hold = table.as_ref().and_then(|table| table.hold()).or(state.hold.take());
                }
            }
            // Room may be there for the next who asks.
            Err(error) if cancel.is_cancelled() || error.kind == Kind::NoSpace => {}
            Err(error) => state.failure = Some((Instant::now(), error.clone())),
        }
        outcome
    }

    fn decoder(&self, cancel: &Cancel) -> Result<Arc<Decoder>> {
        let (mut decoder, plan) = (self.decoder.lock(), self.plan()?);
        if let Some(decoder) = &*decoder {
            return Ok(decoder.clone());
        }
        let json =
            plan.tokenizer.as_ref().map(|tokenizer| tokenizer.json(&self.context, &self.spec, cancel)).transpose()?;
        Ok(decoder.insert(Arc::new(Decoder::new(&plan.recipe, json.as_deref(), self.context.pool.clone())?)).clone())
    }
}
