//! A feed from an engine in this process.

use std::os::fd::RawFd;
use std::path::Path;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Kind, Result, catch_panic};
use shardfeed_feed::{Demand, Feed, Lease, Mode, Needs, Progress, RankReport, Retain, Scope, TableId, WaitCause};
use shardfeed_manifest::{Digest, Manifest, MixOutline};
use shardfeed_store::{Eviction, FOLDERS, Verify};

use super::choose::{Access, Choice, Part};
use super::dataset::{Dataset, DatasetState};
use super::datasets::MOST_SOURCES_AT_ONCE;
use super::registry::Engine;
use crate::parallel::map_all;
use crate::request::Request;
use crate::residency::{Holder, Load, LoadPart, Purpose, Role, SplitOf, Tenant};

/// What file order holds: the table in use, and the next.
const FEW_TABLES: usize = 2;
/// How long closing waits for the work of an embedded engine to end.
const CLOSING_GRACE: Duration = Duration::from_secs(10);

pub struct LocalFeed {
    engine: Engine,
    /// One for each source, or for a mix file. They are used up by opening.
    requests: Mutex<Vec<Request>>,
    mix: OnceLock<MixOutline>,
    scope: Scope,
    access: Access,
    manifests: OnceLock<Result<Vec<Arc<Manifest>>>>,
    /// Calls never hold these datasets, so that closing the last feed stops the work.
    datasets: Mutex<Vec<Dataset>>,
    tenant: OnceLock<Tenant>,
    closed: Cancel,
    wound_down: Once,
}

impl Engine {
    pub fn feed(&self, requests: Vec<Request>, scope: Scope, access: Access) -> LocalFeed {
        LocalFeed {
            engine: self.clone(),
            requests: requests.into(),
            mix: OnceLock::new(),
            scope,
            access,
            manifests: OnceLock::new(),
            datasets: Mutex::default(),
            tenant: OnceLock::new(),
            closed: self.context().stopped.child(),
            wound_down: Once::new(),
        }
    }
}

fn closed() -> Error {
    Error::usage("the Loader is closed")
}

impl LocalFeed {
    /// One for each source, once it is open.
    pub fn datasets(&self) -> Vec<Dataset> {
        self.datasets.lock().clone()
    }

    fn open(&self) -> Result<Vec<Arc<Manifest>>> {
        let _working = self.engine.context().activity.working.raise();
        self.closed.check().map_err(|_| closed())?;
        let requests = std::mem::take(&mut *self.requests.lock());
        let Choice { sources: chosen, mix } = self.engine.choose_all(&requests, self.access)?;
        drop(requests);
        let scope = match mix {
            Some(mix) => {
                self.mix.get_or_init(|| mix);
                self.scope.of_mixture()
            }
            None => self.scope,
        };
        let mut sources = Vec::new();
        for (dataset, part) in chosen {
            sources.push((dataset.state().clone(), part));
            let mut datasets = self.datasets.lock();
            self.closed.check().map_err(|_| closed())?;
            datasets.push(dataset);
        }
        let splits = self.for_each(&sources, |state, part| state.split_of(&part.split))?;
        let tenant = self
            .tenant
            .get_or_init(|| self.engine.residency().tenant(Role::Counting, scope, splits));
        if self.closed.is_cancelled() {
            tenant.leave();
            return Err(closed());
        }
        let counts = scope != Scope::Streamed;
        let eviction = counts.then(|| self.eviction_for_counting(tenant)).transpose()?;
        let manifests = self.for_each(&sources, |state, part| {
            let manifest = match eviction {
                Some(eviction) => state.split(&part.split, eviction)?,
                None => state.listed_split(&part.split)?,
            };
            if self.access != Access::Guest {
                state.require_columns(&manifest, part.columns.as_deref().unwrap_or_default())?;
            }
            Ok(manifest)
        })?;
        tenant.expect_download(largest_download(&tenant.splits, &manifests)?);
        Ok(manifests)
    }

    fn for_each<T: Send + Sync>(
        &self,
        sources: &[(Arc<DatasetState>, Part)],
        work: impl Fn(&DatasetState, &Part) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        map_all(sources, MOST_SOURCES_AT_ONCE, &self.closed, |(state, part), _| {
            let source = state.spec().selection.sources.first().filter(|_| sources.len() > 1);
            let name = source.map(|source| format!("`{}`", shardfeed_fetch::redact(source)));
            work(state, part).map_err(|error| match name {
                Some(name) if !error.message.contains(&name) => error.within(name),
                _ => error,
            })
        })
    }

    /// Counting builds tables on the way. They push out other files only if they will stay.
    fn eviction_for_counting(&self, tenant: &Tenant) -> Result<Eviction> {
        let mut is_counted = true;
        for split in &tenant.splits {
            is_counted &= split.preparer.resolved()?.counted(&split.name).is_some();
        }
        let all = Needs {
            first: Vec::new(),
            tables: usize::MAX,
            by_source: Vec::new(),
        };
        if !is_counted
            && self
                .load(tenant, &all)?
                .is_worth_keeping(tenant.retain(), &self.closed)?
        {
            return Ok(Eviction::Allowed);
        }
        Ok(Eviction::Forbidden)
    }

    fn load<'a>(&'a self, tenant: &'a Tenant, needs: &Needs) -> Result<Load<'a>> {
        let needs_all = needs.tables >= tenant.splits.iter().map(|split| split.shards).sum();
        let part = |(source, split): (usize, &'a SplitOf)| {
            let witness = needs.first.iter().find(|table| table.source == source && !needs_all);
            Ok(LoadPart {
                preparer: &split.preparer,
                shards: split.preparer.resolved()?.shards_of(&split.name)?,
                witness: witness.map(|table| table.shard),
                at_once: needs.by_source.get(source).copied(),
            })
        };
        let is_idle = |source: usize| needs.tables > 0 && needs.by_source.get(source) == Some(&0);
        let read = tenant.splits.iter().enumerate().filter(|(source, _)| !is_idle(*source));
        let purpose = Purpose::Rank { tables: needs.tables };
        Ok(Load::new(
            self.engine.context(),
            purpose,
            read.map(part).collect::<Result<_>>()?,
        ))
    }

    fn opened(&self) -> Result<&[Arc<Manifest>]> {
        let opened = self
            .manifests
            .get_or_init(|| catch_panic("opening a dataset", || self.open()));
        opened.as_deref().map_err(Error::clone)
    }

    fn tenant(&self) -> Result<&Tenant> {
        self.opened()?;
        self.tenant
            .get()
            .filter(|_| !self.closed.is_cancelled())
            .ok_or_else(closed)
    }
}

fn largest_download(splits: &[SplitOf], manifests: &[Arc<Manifest>]) -> Result<u64> {
    let mut largest = 0;
    for (split, manifest) in splits.iter().zip(manifests) {
        let listed = &split.preparer.resolved()?.listing.splits[&split.name];
        let entries = manifest.splits.values().flat_map(|split| &split.files);
        let downloads = listed.iter().zip(entries).filter(|(file, _)| !file.is_in_place());
        largest = downloads.map(|(_, entry)| entry.size).fold(largest, u64::max);
    }
    Ok(largest)
}

impl Feed for LocalFeed {
    fn mode(&self) -> Mode {
        Mode::Embedded
    }

    fn manifests(&self) -> Result<Vec<Arc<Manifest>>> {
        Ok(self.opened()?.to_vec())
    }

    fn mix_file(&self) -> Option<MixOutline> {
        self.mix.get().cloned()
    }

    fn admit(&self, needs: &Needs) -> Result<Retain> {
        let tenant = self.tenant()?;
        needs
            .first
            .iter()
            .try_for_each(|first| tenant.shard(*first).map(drop))?;
        let tables = needs.tables;
        let needs_all = tables >= tenant.splits.iter().map(|split| split.shards).sum();
        if self.engine.context().space.limits_tables() {
            let mut load = self.load(tenant, needs)?;
            catch_panic("weighing a dataset", || load.require_room(&self.closed))?;
        }
        // It is also how the first release's ranks tell of a global shuffle.
        if self.scope == Scope::InOrder && needs_all && tables > FEW_TABLES {
            tenant.widen_to_all();
        }
        Ok(tenant.retain())
    }

    fn demand(&self, demand: &Demand) {
        if let (Some(Ok(_)), Some(tenant)) = (self.manifests.get(), self.tenant.get()) {
            tenant.demand(demand);
        }
    }

    fn lease(&self, id: TableId, damage: Option<&Error>) -> Result<Lease> {
        let tenant = self.tenant()?;
        let (_, shard) = tenant.shard(id)?;
        let verify = if damage.is_some() {
            Verify::Rehash
        } else {
            Verify::IfChanged
        };
        let holder = if self.access == Access::Embedded {
            Holder::Rank
        } else {
            Holder::Engine
        };
        let outcome = tenant
            .lease(id, verify, holder, &self.closed)
            .map_err(|error| match damage {
                Some(damage) if error.kind == Kind::Offline => {
                    let name = &shard.data.name;
                    let context = format!(
                        "the table of `{name}` is damaged ({}) and cannot be rebuilt",
                        damage.message
                    );
                    Error {
                        kind: Kind::Integrity,
                        ..error.within(context)
                    }
                }
                _ => error,
            })?;
        let table = outcome.table.ok_or_else(|| Error::panicked("leasing a table"))?;
        let file = table
            .file
            .try_clone()
            .map_err(|cause| Error::io("lease a table", cause))?;
        if self.scope == Scope::Streamed {
            let fetcher = &self.engine.context().fetcher;
            let mut files = shard.files().zip(&outcome.info.blobs);
            files.try_for_each(|(file, (_, size))| fetcher.require_as_listed(file, *size))?;
        }
        let content = match outcome.info.blobs[..] {
            [(only, _)] => only,
            ref several => Digest::of_parts(several.iter().map(|(digest, _)| digest.0)),
        };
        Ok(Lease {
            file,
            key: table.key,
            content: (self.scope == Scope::Streamed).then_some(content),
        })
    }

    fn cause(&self) -> WaitCause {
        self.engine.cause()
    }

    fn progress(&self) -> Progress {
        let shards = self.datasets.lock().iter().map(|dataset| dataset.state().tally()).sum();
        self.engine.context().activity.progress(shards)
    }

    fn report(&self, _: &RankReport) {}

    fn descriptors(&self) -> Vec<RawFd> {
        let roots = self
            .engine
            .context()
            .tables
            .stores()
            .filter_map(|store| store.root().canonicalize().ok());
        // The user's own files may lie beside these.
        let folders: Vec<_> = roots.flat_map(|root| FOLDERS.map(|name| root.join(name))).collect();
        let is_ours = |target: &Path| {
            target
                .parent()
                .is_some_and(|folder| folders.iter().any(|ours| ours == folder))
        };
        let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let ours = open.filter(|entry| std::fs::read_link(entry.path()).is_ok_and(|target| is_ours(&target)));
        ours.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }

    fn close(&self) {
        self.closed.cancel();
        // The caller may go on to measure or delete the cache.
        if self.access == Access::Embedded {
            self.wound_down.call_once(|| self.engine.stop_and_wait(CLOSING_GRACE));
        }
        self.datasets.lock().clear();
        if let Some(tenant) = self.tenant.get() {
            tenant.leave();
        }
    }
}

impl Drop for LocalFeed {
    fn drop(&mut self) {
        self.close();
    }
}
