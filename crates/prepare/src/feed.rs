//! One rank's view of one split: its manifest, and its tables as descriptors.

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::RawFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Kind, Result, catch_panic};
use shardfeed_manifest::{Digest, Manifest};
use shardfeed_store::FOLDERS;

use crate::background::Urgency;
use crate::dataset::{Errand, Shared};
use crate::space::{Patience, too_small};
use crate::{Dataset, Engine, Goal, Request, Stage};

/// What file order holds: the table in use, and the next.
const FEW_TABLES: usize = 2;

/// Map the file and close it: the mapping holds the lease.
pub struct Lease {
    pub file: File,
    pub key: Digest,
}

#[derive(Debug, Clone, Default)]
pub struct RankReport {
    pub rank: u64,
    pub world_size: u64,
    pub epoch: u64,
    pub batches: u64,
    pub samples: u64,
    /// Time spent in passes.
    pub seconds: f64,
    pub wait_download: f64,
    pub wait_decode: f64,
    pub wait_disk: f64,
    pub wait_gather: f64,
}

/// Shards are numbered as in [`shardfeed_manifest::Split::shards`].
pub trait Feed: Send + Sync {
    /// `daemon` or `embedded`.
    fn mode(&self) -> &'static str;
    /// Blocks until the split is counted. The manifest holds that split only.
    fn manifest(&self) -> Result<Arc<Manifest>>;
    /// Blocks until the table is ready. With the `damage` that was found in an earlier lease, it is repaired first.
    fn lease(&self, shard: usize, damage: Option<&Error>) -> Result<Lease>;
    /// Fails unless the cache limit leaves room for `tables` at once. To learn their size it may prepare `first`.
    /// Says whether there is a limit, and so a reason to let go of tables.
    fn require_room(&self, first: usize, tables: usize) -> Result<bool>;
    /// The shards that are needed next, in order, in place of those announced before. It does not block.
    fn announce(&self, shards: &[usize]);
    /// What a blocked call is waiting on.
    fn stage(&self) -> Stage;
    fn report(&self, report: &RankReport);
    /// The sockets and locks that a forked child must let go of. The child may call nothing else, nor drop the feed.
    fn descriptors(&self) -> Vec<RawFd>;
    /// Ends every call, now and later.
    fn close(&self);
}

/// A feed from an engine in this process.
pub struct LocalFeed {
    engine: Engine,
    request: Request,
    trusted: bool,
    /// The dataset's own name for the split, such as `validation` for `val`.
    split: OnceLock<String>,
    opened: OnceLock<Result<Opened>>,
    state: Mutex<State>,
    closed: Cancel,
}

struct Opened {
    manifest: Arc<Manifest>,
    shards: usize,
}

#[derive(Default)]
struct State {
    dataset: Option<Dataset>,
    announced: HashSet<usize>,
    /// The shards from this one on are being prepared in the background.
    queued_from: Option<usize>,
    /// The rank has said that it holds only a few tables at a time.
    holds_few: bool,
}

impl Engine {
    pub fn feed(&self, request: Request, trusted: bool) -> LocalFeed {
        let (opened, state, closed) = (OnceLock::new(), Mutex::default(), self.0.context.stopped.child());
        LocalFeed { engine: self.clone(), request, trusted, split: OnceLock::new(), opened, state, closed }
    }
}

fn closed() -> Error {
    Error::usage("the Loader is closed")
}

impl LocalFeed {
    /// Without a cache limit, a rank that reads everything has everything prepared and kept.
    fn keeps_all(&self) -> bool {
        !self.request.lazy && self.engine.settings().cache_limit.is_none()
    }

    fn split(&self) -> &str {
        self.split.get().unwrap_or(&self.request.split)
    }

    fn open(&self) -> Result<Opened> {
        let dataset = self.engine.choose(self.request.clone(), self.trusted)?;
        let shared = dataset.shared().clone();
        {
            let mut state = self.state.lock();
            self.closed.check().map_err(|_| closed())?;
            state.dataset = Some(dataset);
        }
        let found = shared.plan()?.find_split(&self.request.split)?;
        self.split.get_or_init(|| found.to_owned());
        let manifest = shared.split(&self.request.split, self.keeps_all())?;
        if self.trusted {
            shared.require_columns(&manifest, self.request.columns.as_deref().unwrap_or_default())?;
        }
        let shards = shared.plan()?.shard_count(self.split())?;
        if self.request.lazy {
            shared.context.space.expect_shards(shards);
        }
        Ok(Opened { manifest, shards })
    }

    fn opened(&self) -> Result<&Opened> {
        self.opened.get_or_init(|| catch_panic("opening a dataset", || self.open())).as_ref().map_err(Error::clone)
    }

    /// Calls hold only this, never the dataset, so that closing the last feed stops the work.
    fn shared(&self) -> Result<Arc<Shared>> {
        self.state.lock().dataset.as_ref().map(|dataset| dataset.shared().clone()).ok_or_else(closed)
    }

    /// Has the shards after `shard` prepared. Earlier ones wait until they are needed, so a resume skips them.
    fn read_ahead(&self, shared: &Arc<Shared>, shard: usize, shards: usize) {
        let mut state = self.state.lock();
        let ahead: Vec<usize> = (shard..state.queued_from.unwrap_or(shards)).skip(1).collect();
        state.queued_from = Some(state.queued_from.map_or(shard, |from| from.min(shard)));
        drop(state);
        ahead.iter().for_each(|index| shared.slot(self.split(), *index).state.lock().kept = true);
        shared.prepare_soon(self.split(), &ahead, Urgency::Later);
    }

    fn retract(&self, shared: &Shared, shards: impl IntoIterator<Item = usize>) {
        for index in shards {
            let slot = shared.slot(self.split(), index);
            let mut state = slot.state.lock();
            state.announced -= 1;
            if state.announced == 0 && !state.kept {
                state.hold = None;
            }
        }
    }
}

impl Feed for LocalFeed {
    fn mode(&self) -> &'static str {
        "embedded"
    }

    fn manifest(&self) -> Result<Arc<Manifest>> {
        Ok(self.opened()?.manifest.clone())
    }

    fn lease(&self, index: usize, damage: Option<&Error>) -> Result<Lease> {
        let (shards, shared) = (self.opened()?.shards, self.shared()?);
        let shard = shared.plan()?.shard(self.split(), index)?;
        let keep = self.keeps_all();
        if keep {
            self.read_ahead(&shared, index, shards);
        }
        let patience =
            if self.request.lazy || self.state.lock().holds_few { Patience::Briefly } else { Patience::ForRanks };
        let errand = Errand { goal: Goal::Tables, keep, to_map: true, recheck: damage.is_some(), patience };
        let outcome =
            catch_panic("preparing a shard", || shared.work_on(shard, errand, &self.closed)).map_err(|error| {
                match damage {
                    Some(damage) if error.kind == Kind::Offline => {
                        let context = format!(
                            "the table of `{}` is damaged ({}) and cannot be rebuilt",
                            shard.data.name, damage.message
                        );
                        Error { kind: Kind::Integrity, ..error.within(context) }
                    }
                    _ => error,
                }
            })?;
        let table = outcome.table.ok_or_else(|| Error::panicked("leasing a table"))?;
        let file = table.file.try_clone().map_err(|cause| Error::io("lease a table", cause))?;
        let was_announced = self.state.lock().announced.take(&index);
        self.retract(&shared, was_announced);
        Ok(Lease { file, key: table.key })
    }

    fn require_room(&self, first: usize, tables: usize) -> Result<bool> {
        self.opened()?;
        let shared = self.shared()?;
        let (space, plan) = (&shared.context.space, shared.plan()?);
        let Some(limit) = space.limit().filter(|_| shared.context.tables.home().is_some()) else { return Ok(false) };
        let (shards, mut errand) = (plan.shards_of(self.split())?, Errand::new(Goal::Tables));
        if self.request.lazy || tables < shards.len() || tables <= FEW_TABLES {
            (self.state.lock().holds_few, errand.patience) = (true, Patience::Briefly);
            space.expect_shards(shards.len());
        }
        let outcome = shared.work_on(plan.shard(self.split(), first)?, errand, &self.closed);
        if let Ok(outcome) = &outcome {
            let table_bytes =
                outcome.table.as_ref().and_then(|table| table.file.metadata().ok()).map_or(0, |meta| meta.len());
            space.learn(outcome.facts.blobs[0].1, table_bytes);
        }
        let mut sizes: Vec<u64> = shards.iter().map(|shard| space.blob_bytes(shard.data.size)).collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let in_flight = sizes.first().copied().filter(|_| !shards[0].data.is_in_place()).unwrap_or(0);
        let needed =
            sizes.iter().take(tables).map(|size| space.table_bytes(*size)).fold(in_flight, u64::saturating_add);
        if needed > limit {
            let what = format!("the {} tables that this Loader needs at once", tables.min(sizes.len()));
            return Err(too_small(limit, needed, &what));
        }
        outcome.map(|_| true)
    }

    fn announce(&self, shards: &[usize]) {
        let (Some(Ok(opened)), Ok(shared)) = (self.opened.get(), self.shared()) else { return };
        let shards: Vec<usize> = shards.iter().copied().filter(|index| *index < opened.shards).collect();
        let mut state = self.state.lock();
        if state.dataset.is_none() {
            return;
        }
        let before = std::mem::replace(&mut state.announced, shards.iter().copied().collect());
        for index in &state.announced {
            let slot = shared.slot(self.split(), *index);
            let mut slot = slot.state.lock();
            (slot.announced, slot.kept) = (slot.announced + 1, slot.kept || self.keeps_all());
        }
        drop(state);
        self.retract(&shared, before);
        shared.prepare_soon(self.split(), &shards, Urgency::Next);
    }

    fn stage(&self) -> Stage {
        self.engine.stage()
    }

    fn report(&self, _: &RankReport) {}

    fn descriptors(&self) -> Vec<RawFd> {
        let context = &self.engine.0.context;
        let roots = context.tables.stores().filter_map(|store| store.root().canonicalize().ok());
        // The user's own files may lie beside these.
        let folders: Vec<_> = roots.flat_map(|root| FOLDERS.map(|name| root.join(name))).collect();
        let is_ours = |target: &Path| target.parent().is_some_and(|folder| folders.iter().any(|ours| ours == folder));
        let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let ours = open.filter(|entry| std::fs::read_link(entry.path()).is_ok_and(|target| is_ours(&target)));
        ours.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    fn close(&self) {
        self.closed.cancel();
        let State { dataset, announced, .. } = std::mem::take(&mut *self.state.lock());
        if let Some(dataset) = dataset {
            self.retract(dataset.shared(), announced);
        }
    }
}

impl Drop for LocalFeed {
    fn drop(&mut self) {
        self.close();
    }
}
