//! One source with one recipe, prepared once for all who hold it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::Manifest;
use shardfeed_store::Verify;

use crate::activity::Tally;
use crate::parallel::map_all;
use crate::request::DatasetSpec;
use crate::residency::{Residency, SplitOf, Tenant};
use crate::shard::{Context, Goal, ResolvedDataset, Shard, ShardInfo, ShardPreparer, ShardTask};

/// When the last clone is dropped, the work stops and the leases end.
#[derive(Clone)]
pub struct Dataset(Arc<Owner>);

pub(super) struct WeakDataset(Weak<Owner>);

struct Owner {
    state: Arc<DatasetState>,
    /// Commands' claims.
    tenants: Mutex<Vec<Tenant>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.state.cancel().cancel();
    }
}

/// A manifest of one split, worked out once.
pub(super) type CountedSplit = Arc<OnceLock<Result<Arc<Manifest>>>>;

/// The part of a dataset that its working threads hold.
pub(crate) struct DatasetState {
    pub preparer: Arc<ShardPreparer>,
    pub residency: Arc<Residency>,
    /// The decisions that the user has been told.
    pub(super) told: Mutex<HashSet<String>>,
    /// By the names that they were asked for by.
    pub(super) splits: Mutex<HashMap<String, CountedSplit>>,
    progress: Mutex<Progress>,
}

/// Each shard counts once, however often it is asked for.
#[derive(Default)]
struct Progress {
    wanted: HashSet<(String, usize)>,
    done: HashSet<(String, usize)>,
}

impl Dataset {
    pub(super) fn new(context: &Context, residency: Arc<Residency>, spec: DatasetSpec) -> Self {
        let state = DatasetState {
            preparer: Arc::new(ShardPreparer::new(context, spec)),
            residency,
            told: Mutex::default(),
            splits: Mutex::default(),
            progress: Mutex::default(),
        };
        Self(Arc::new(Owner { state: Arc::new(state), tenants: Mutex::default() }))
    }

    pub(crate) fn state(&self) -> &Arc<DatasetState> {
        &self.0.state
    }

    pub(crate) fn keep(&self, tenant: Tenant) {
        self.0.tenants.lock().push(tenant);
    }

    pub(super) fn downgrade(&self) -> WeakDataset {
        WeakDataset(Arc::downgrade(&self.0))
    }

    /// From now on, whoever asks for anything gets this error.
    pub fn fail(&self, error: Error) {
        self.state().preparer.fail(error);
    }
}

impl WeakDataset {
    pub(super) fn upgrade(&self) -> Option<Dataset> {
        self.0.upgrade().map(Dataset)
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl DatasetState {
    pub(crate) fn context(&self) -> &Context {
        &self.preparer.context
    }

    pub(crate) fn spec(&self) -> &DatasetSpec {
        &self.preparer.spec
    }

    pub(crate) fn cancel(&self) -> &Cancel {
        &self.preparer.cancel
    }

    pub(crate) fn resolved(&self) -> Result<&ResolvedDataset> {
        self.preparer.resolved()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.preparer.could_not_list() || self.splits.lock().values().any(|split| matches!(split.get(), Some(Err(_))))
    }

    pub(super) fn tally(&self) -> Tally {
        let progress = self.progress.lock();
        Tally { wanted: progress.wanted.len() as u64, done: progress.done.len() as u64 }
    }

    /// The split that a user means by `asked`.
    pub(crate) fn split_of(&self, asked: &str) -> Result<SplitOf> {
        let resolved = self.resolved()?;
        let name = resolved.find_split(asked)?;
        Ok(SplitOf { preparer: self.preparer.clone(), name: name.to_owned(), shards: resolved.shard_count(name)? })
    }

    pub(crate) fn prepare_shards(&self, shards: &[Shard], task: ShardTask) -> Result<Vec<ShardInfo>> {
        let context = self.context();
        let resolved = self.resolved()?;
        self.require_disk_space(resolved, shards, task.goal)?;
        if let Some(tokenizer) = resolved.tokenizer.as_ref().filter(|_| task.goal.needs_blobs()) {
            map_all(&tokenizer.files, context.width(), self.cancel(), |file, cancel| {
                context.blob(file, Verify::IfChanged, cancel).map(drop)
            })?;
        }
        let name = |shard: &Shard| (shard.split.to_owned(), shard.index);
        self.progress.lock().wanted.extend(shards.iter().map(name));
        map_all(shards, context.width(), self.cancel(), |shard, cancel| {
            let _permit = context.shards.take(cancel)?;
            let outcome = self.residency.run(&self.preparer, *shard, task, cancel)?;
            self.progress.lock().done.insert(name(shard));
            context.activity.tick();
            Ok(outcome.info)
        })
    }

    /// Says before downloading that the files will not fit on the disk, as far as their sizes are known.
    fn require_disk_space(&self, resolved: &ResolvedDataset, shards: &[Shard], goal: Goal) -> Result<()> {
        let context = self.context();
        let keeps_downloads = goal != Goal::CountOnly && context.space.limit().is_none();
        if !keeps_downloads || context.settings.fetch.offline || !context.store.is_writable() {
            return Ok(());
        }
        let has_table = |shard: &Shard| {
            let blobs: Option<Vec<_>> = shard.files().map(|file| context.fetcher.pinned(file)).collect();
            blobs.is_some_and(|blobs| resolved.table_keys(*shard, &blobs).iter().any(|key| context.tables.exists(*key)))
        };
        let absent =
            shards.iter().filter(|shard| !context.has_blob(shard.data) && (goal.needs_blobs() || !has_table(shard)));
        let downloads = absent.flat_map(|shard| shard.files()).filter(|file| !file.is_in_place());
        context.store.require_space(downloads.filter_map(|file| file.size).fold(0, u64::saturating_add))
    }
}
