//! What all datasets of an engine share: the cache, the network and the cores.

use std::sync::Arc;

use shardfeed_decode::{Input, Pool};
use shardfeed_error::{Cancel, Result};
use shardfeed_fetch::{Arriving, Fetcher, SourceFile};
use shardfeed_manifest::Recipe;
use shardfeed_store::{Blob, Lock, Shelf, Store};

use crate::Settings;
use crate::activity::Activity;
use crate::parallel::Permits;
use crate::space::{Patience, Space};
use crate::tables::Tables;

/// More shards at once would only take memory from each other.
const MOST_SHARDS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub(crate) struct Context {
    pub settings: Settings,
    pub store: Store,
    pub fetcher: Fetcher,
    pub tables: Arc<Tables>,
    pub space: Arc<Space>,
    pub activity: Arc<Activity>,
    pub pool: Pool,
    /// For decoding blobs that are already here, so that the first shards finish first.
    pub cores: Arc<Permits>,
    pub stopped: Cancel,
}

/// A download in progress, as the decoder reads it.
pub(crate) struct Follower(pub Arriving);

impl std::io::Read for Follower {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Input for Follower {
    fn whole(&mut self) -> Result<std::fs::File> {
        self.0.whole()
    }
}

impl Context {
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let (store, activity, pool) = (Store::open(&settings.cache_dir)?, Arc::<Activity>::default(), Pool::default());
        let tables = Tables::new(store.clone(), settings.table_dir.as_ref(), activity.clone())?;
        Ok(Self {
            fetcher: Fetcher::new(store.clone(), settings.fetch.clone(), activity.fetch.clone()),
            space: Arc::new(Space::new(settings.cache_limit, store.clone(), tables.home().cloned())),
            tables: Arc::new(tables),
            cores: Arc::new(Permits::new(pool.threads())),
            stopped: Cancel::default(),
            settings,
            store,
            activity,
            pool,
        })
    }

    pub(crate) fn offline(&self) -> Self {
        let settings = shardfeed_fetch::Settings { offline: true, ..self.settings.fetch.clone() };
        let fetcher = Fetcher::new(self.store.clone(), settings.clone(), self.activity.fetch.clone());
        Self { fetcher, settings: Settings { fetch: settings, ..self.settings.clone() }, ..self.clone() }
    }

    /// How many shards are worked on at once.
    pub(crate) fn width(&self) -> usize {
        self.settings.fetch.connections.max(self.pool.threads()).min(MOST_SHARDS_AT_ONCE)
    }

    /// Whether the file's bytes seem to be on this machine. It opens nothing.
    pub(crate) fn has_blob(&self, file: &SourceFile) -> bool {
        let is_cached = |(digest, _)| self.store.path(Shelf::Blobs, digest).exists();
        file.is_in_place() || self.fetcher.pinned(file).is_some_and(is_cached)
    }

    /// Waits until no other process works on this file. Once its blob is here, only those who share our tables count.
    pub(crate) fn lock(&self, file: &SourceFile, cancel: &Cancel) -> Result<Lock> {
        let (gauge, store) = match self.has_blob(file) {
            true => (&self.activity.decoding, self.tables.home().unwrap_or(&self.store)),
            false => (&self.activity.asking, &self.store),
        };
        let _waiting = gauge.raise();
        store.lock(file.key(), cancel, &|| self.activity.tick())
    }

    /// The file's blob, downloaded if need be. With `prove`, a cached one is rehashed.
    pub(crate) fn blob(&self, file: &SourceFile, prove: bool, cancel: &Cancel) -> Result<Blob> {
        self.checked_blob(file, None, prove, cancel)
    }

    /// With a `recipe` the file holds rows, and a download that has no digest is decoded by it to look for damage.
    pub(crate) fn checked_blob(
        &self,
        file: &SourceFile,
        recipe: Option<&Recipe>,
        prove: bool,
        cancel: &Cancel,
    ) -> Result<Blob> {
        if let Some(blob) = self.fetcher.cached(file, prove, cancel)? {
            return Ok(blob);
        }
        let _lock = self.lock(file, cancel)?;
        if let Some(blob) = self.fetcher.cached(file, false, cancel)? {
            return Ok(blob);
        }
        let _room = self.space.reserve(self.space.blob_bytes(file.size), 0, Patience::ForWriters, cancel)?;
        let Some(recipe) = recipe.filter(|_| file.checksum.is_none()) else {
            return Ok(self.fetcher.download::<()>(file, None, cancel)?.0);
        };
        let check = |arriving| shardfeed_decode::check(&file.name, recipe, &mut Follower(arriving), &self.pool, cancel);
        Ok(self.fetcher.download(file, Some(&check), cancel)?.0)
    }
}
