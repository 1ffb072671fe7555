//! One source with one recipe, prepared once for all who hold it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::Manifest;

use super::checklist::Checklist;
use crate::activity::Tally;
use crate::request::DatasetSpec;
use crate::residency::{Residency, SplitOf, Tenant};
use crate::shard::{Context, ResolvedDataset, Shard, ShardPreparer};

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
    progress: Mutex<Checklist>,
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
        Self(Arc::new(Owner {
            state: Arc::new(state),
            tenants: Mutex::default(),
        }))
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
        self.preparer.could_not_list()
            || self
                .splits
                .lock()
                .values()
                .any(|split| matches!(split.get(), Some(Err(_))))
    }

    pub(super) fn tally(&self) -> Tally {
        self.progress.lock().tally
    }

    /// The split that a user means by `asked`.
    pub(crate) fn split_of(&self, asked: &str) -> Result<SplitOf> {
        let resolved = self.resolved()?;
        let name = resolved.find_split(asked)?;
        Ok(SplitOf {
            preparer: self.preparer.clone(),
            name: name.to_owned(),
            shards: resolved.shard_count(name)?,
        })
    }

    /// Counts each shard towards the progress.
    pub(super) fn expect(&self, shards: &[Shard]) {
        let mut progress = self.progress.lock();
        shards.iter().for_each(|shard| progress.expect(*shard));
    }

    pub(super) fn finish(&self, shard: Shard, size: u64) {
        self.progress.lock().finish(shard, size);
        self.context().activity.tick();
    }
}
