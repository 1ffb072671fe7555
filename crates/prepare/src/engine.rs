//! One cache and the datasets that are open on it.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use shardfeed_error::Result;

use crate::choose::Served;
use crate::context::Context;
use crate::dataset::Owner;
use crate::{Catalog, Dataset, Options, Settings, Snapshot, Spec, Stage};

#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub context: Context,
    pub served: OnceLock<Served>,
    open: Mutex<Vec<Weak<Owner>>>,
}

impl Engine {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self(Arc::new(Inner { context: Context::new(settings)?, served: OnceLock::new(), open: Mutex::default() })))
    }

    /// Those who ask for equal specs share one dataset, unless it has failed: a later job gets a new try.
    pub fn dataset(&self, spec: Spec) -> Dataset {
        let mut open = self.0.open.lock();
        open.retain(|owner| owner.strong_count() > 0);
        let equal = open.iter().filter_map(Weak::upgrade).find(|owner| owner.0.spec == spec && !owner.0.has_failed());
        equal.map(Dataset).unwrap_or_else(|| {
            let dataset = Dataset::new(self.0.context.clone(), spec);
            open.push(Arc::downgrade(&dataset.0));
            dataset
        })
    }

    /// Names the dataset that ranks get unless they ask for another. An engine serves one, for good.
    pub fn serve(&self, sources: &[String], options: &Options) -> Result<Dataset> {
        let served = Served::new(self, sources, options)?;
        Ok(self.0.served.get_or_init(|| served).dataset.clone())
    }

    pub fn served(&self) -> Option<&Dataset> {
        self.0.served.get().map(|served| &served.dataset)
    }

    /// Stops all work. Downloads keep their progress.
    pub fn stop(&self) {
        self.0.context.stopped.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.0.context.stopped.is_cancelled()
    }

    /// Whether any shard is being worked on.
    pub fn is_working(&self) -> bool {
        self.0.context.activity.working.is_raised()
    }

    pub fn settings(&self) -> &Settings {
        &self.0.context.settings
    }

    pub fn snapshot(&self) -> Snapshot {
        self.0.context.activity.snapshot()
    }

    pub fn stage(&self) -> Stage {
        self.0.context.activity.stage()
    }

    pub fn catalog(&self) -> Catalog {
        Catalog(self.0.context.clone())
    }
}
