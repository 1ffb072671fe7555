//! One cache and the datasets that are open on it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use shardfeed_error::Result;
use shardfeed_feed::WaitCause;
use shardfeed_manifest::MAX_MANIFEST_BYTES;

use super::dataset::{Dataset, WeakDataset};
use super::datasets::Datasets;
use super::offer::Offer;
use crate::activity::Snapshot;
use crate::request::{DatasetSpec, MixFile, Options, Request, Settings, only_mix_file};
use crate::residency::Residency;
use crate::shard::Context;

#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    context: Context,
    residency: Arc<Residency>,
    served: OnceLock<Offer>,
    /// By their sources' names, so that a large mixture opens in linear time.
    open: Mutex<HashMap<Vec<String>, Vec<WeakDataset>>>,
}

impl Engine {
    pub fn new(settings: Settings) -> Result<Self> {
        let residency = Arc::<Residency>::default();
        let context = Context::new(settings, residency.clone())?;
        residency.fit_to(&context);
        Ok(Self(Arc::new(Inner {
            context,
            residency,
            served: OnceLock::new(),
            open: Mutex::default(),
        })))
    }

    /// Those who ask for equal specs share one dataset, unless it has failed: a later job gets a new try.
    pub fn dataset(&self, spec: DatasetSpec) -> Dataset {
        let mut open = self.0.open.lock();
        if open.len() == open.capacity() {
            open.retain(|_, datasets| datasets.iter().any(WeakDataset::is_open));
        }
        let pinned = spec.manifest.iter().map(|manifest| &manifest.source);
        let alike = open
            .entry(spec.selection.sources.iter().chain(pinned).cloned().collect())
            .or_default();
        alike.retain(WeakDataset::is_open);
        let is_equal = |dataset: &Dataset| *dataset.state().spec() == spec && !dataset.state().has_failed();
        if let Some(equal) = alike.iter().filter_map(WeakDataset::upgrade).find(is_equal) {
            return equal;
        }
        let dataset = Dataset::new(&self.0.context, self.0.residency.clone(), spec);
        alike.push(dataset.downgrade());
        dataset
    }

    /// The one that `sources` are, if they are one.
    pub(super) fn mix_file(&self, sources: &[String]) -> Result<Option<MixFile>> {
        let [source] = sources else { return Ok(None) };
        let name = source.split('?').next().and_then(|path| path.rsplit('/').next());
        let name = name.unwrap_or_default().to_ascii_lowercase();
        let is_toml = name.ends_with(".toml");
        let is_pattern = source.contains('{') || name.contains('*');
        if is_pattern || !(is_toml || name.contains("mix") && name.ends_with(".json")) {
            return MixFile::local(sources);
        }
        let Context { fetcher, stopped, .. } = &self.0.context;
        match fetcher.small_file(source, MAX_MANIFEST_BYTES, |head| MixFile::is_one(&name, head), stopped) {
            Ok(Some(text)) => MixFile::parse(text.as_bytes(), source).map(Some),
            Err(error) if is_toml => Err(error),
            // It may be data, which a mirror or the cache has.
            Ok(None) | Err(_) => MixFile::local(sources),
        }
    }

    /// What a command's sources are, and a request for each dataset of those.
    fn expand(&self, sources: &[String], options: &Options) -> Result<(Option<Arc<MixFile>>, Vec<Request>)> {
        let asked = Request {
            sources: sources.to_vec(),
            options: options.clone(),
            ..Request::default()
        };
        let Some(mix) = self.mix_file(sources)? else {
            return Ok((None, vec![asked]));
        };
        let requests = mix.requests(&asked)?;
        only_mix_file(&requests, |request| MixFile::local(&request.sources))?;
        Ok((Some(Arc::new(mix)), requests))
    }

    /// `adjust` gets the spec of each.
    pub fn datasets(
        &self,
        sources: &[String],
        options: &Options,
        adjust: impl Fn(DatasetSpec) -> DatasetSpec,
    ) -> Result<Datasets> {
        let (mix, requests) = self.expand(sources, options)?;
        let open = |request: Request| Ok(self.dataset(adjust(request.spec()?)));
        let members = requests.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Datasets { members, mix })
    }

    /// Names what ranks get unless they ask for something else. An engine serves one source, for good.
    pub fn serve(&self, sources: &[String], options: &Options) -> Result<()> {
        let (mix, requests) = self.expand(sources, options)?;
        let offer = Offer::new(sources, mix, requests, |spec| self.dataset(spec))?;
        self.0.served.get_or_init(|| offer);
        Ok(())
    }

    pub fn served(&self) -> Option<&Datasets> {
        self.serving().map(|offer| &offer.datasets)
    }

    pub(super) fn serving(&self) -> Option<&Offer> {
        self.0.served.get()
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(super) fn residency(&self) -> &Arc<Residency> {
        &self.0.residency
    }

    /// Stops all work. Downloads keep their progress.
    pub fn stop(&self) {
        self.0.context.stopped.cancel();
    }

    /// Also waits for the work to end, but no longer than `grace`: a read from a hung disk cannot be stopped.
    pub fn stop_and_wait(&self, grace: Duration) {
        self.stop();
        self.0.context.activity.working.wait_until_down(grace);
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

    /// Its shards are the served dataset's. With none, they are those of all that are open.
    pub fn snapshot(&self) -> Snapshot {
        let datasets = match self.served() {
            Some(served) => served.members.clone(),
            None => self
                .0
                .open
                .lock()
                .values()
                .flatten()
                .filter_map(WeakDataset::upgrade)
                .collect(),
        };
        let shards = datasets.iter().map(|dataset| dataset.state().tally()).sum();
        let Context { activity, space, .. } = &self.0.context;
        activity.snapshot(shards, space.evicted())
    }

    pub(super) fn cause(&self) -> WaitCause {
        self.0.context.activity.cause()
    }
}
