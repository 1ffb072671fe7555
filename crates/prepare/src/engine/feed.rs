//! A feed from an engine in this process.

use std::os::fd::RawFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Kind, Result, catch_panic};
use shardfeed_feed::{Demand, Feed, Lease, Mode, RankReport, Retain, Scope, TableId, WaitCause};
use shardfeed_manifest::Manifest;
use shardfeed_store::{Eviction, FOLDERS, Verify};

use super::choose::Access;
use super::dataset::{Dataset, DatasetState};
use super::registry::Engine;
use crate::parallel::map_all;
use crate::request::Request;
use crate::residency::{Holder, Load, LoadPart, Purpose, Role, SplitOf, Tenant};

/// What file order holds: the table in use, and the next.
const FEW_TABLES: usize = 2;
/// Each has threads of its own for its shards.
const MOST_SOURCES_AT_ONCE: usize = 8;

pub struct LocalFeed {
    engine: Engine,
    /// One for each source.
    requests: Vec<Request>,
    scope: Scope,
    access: Access,
    manifests: OnceLock<Result<Vec<Arc<Manifest>>>>,
    /// Calls never hold these datasets, so that closing the last feed stops the work.
    datasets: Mutex<Vec<Dataset>>,
    tenant: OnceLock<Tenant>,
    closed: Cancel,
}

impl Engine {
    pub fn feed(&self, requests: Vec<Request>, scope: Scope, access: Access) -> LocalFeed {
        LocalFeed {
            engine: self.clone(),
            requests,
            scope,
            access,
            manifests: OnceLock::new(),
            datasets: Mutex::default(),
            tenant: OnceLock::new(),
            closed: self.context().stopped.child(),
        }
    }
}

fn closed() -> Error {
    Error::usage("the Loader is closed")
}

impl LocalFeed {
    fn open(&self) -> Result<Vec<Arc<Manifest>>> {
        let mut sources = Vec::new();
        for request in &self.requests {
            let dataset = self.engine.choose(request.clone(), self.access)?;
            sources.push((dataset.state().clone(), request));
            let mut datasets = self.datasets.lock();
            self.closed.check().map_err(|_| closed())?;
            datasets.push(dataset);
        }
        let splits = self.for_each(&sources, |state, request| state.split_of(&request.split))?;
        let tenant = self
            .tenant
            .get_or_init(|| self.engine.residency().tenant(Role::Counting, self.scope, splits));
        if self.closed.is_cancelled() {
            tenant.leave();
            return Err(closed());
        }
        let eviction = self.eviction_for_counting(tenant)?;
        let manifests = self.for_each(&sources, |state, request| {
            let manifest = state.split(&request.split, eviction)?;
            if self.access != Access::Guest {
                state.require_columns(&manifest, request.columns.as_deref().unwrap_or_default())?;
            }
            Ok(manifest)
        })?;
        tenant.expect_download(largest_download(&tenant.splits, &manifests)?);
        Ok(manifests)
    }

    fn for_each<T: Send + Sync>(
        &self,
        sources: &[(Arc<DatasetState>, &Request)],
        work: impl Fn(&DatasetState, &Request) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        map_all(sources, MOST_SOURCES_AT_ONCE, &self.closed, |(state, request), _| {
            work(state, request)
        })
    }

    /// Counting builds tables on the way. They push out other files only if they will stay.
    fn eviction_for_counting(&self, tenant: &Tenant) -> Result<Eviction> {
        let mut is_counted = true;
        for split in &tenant.splits {
            is_counted &= split.preparer.resolved()?.counted(&split.name).is_some();
        }
        if !is_counted
            && self
                .load(tenant, usize::MAX, None)?
                .is_worth_keeping(tenant.retain(), &self.closed)?
        {
            return Ok(Eviction::Allowed);
        }
        Ok(Eviction::Forbidden)
    }

    fn load<'a>(&'a self, tenant: &'a Tenant, tables: usize, witness: Option<TableId>) -> Result<Load<'a>> {
        let part = |(source, split): (usize, &'a SplitOf)| {
            let shards = split.preparer.resolved()?.shards_of(&split.name)?;
            let witness = witness.filter(|table| table.source == source).map(|table| table.shard);
            Ok(LoadPart {
                preparer: &split.preparer,
                shards,
                witness,
            })
        };
        let parts = tenant.splits.iter().enumerate().map(part).collect::<Result<_>>()?;
        Ok(Load::new(self.engine.context(), Purpose::Rank { tables }, parts))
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

    fn admit(&self, first: TableId, tables: usize) -> Result<Retain> {
        let tenant = self.tenant()?;
        tenant.shard(first)?;
        let needs_all = tables >= tenant.splits.iter().map(|split| split.shards).sum();
        if self.engine.context().space.limits_tables() {
            let mut load = self.load(tenant, tables, Some(first).filter(|_| !needs_all))?;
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
        Ok(Lease { file, key: table.key })
    }

    fn cause(&self) -> WaitCause {
        self.engine.cause()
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
