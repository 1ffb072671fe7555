//! What all datasets of an engine share: the cache, the network and the cores.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use shardfeed_decode::{Decoder, Pool};
use shardfeed_error::{Cancel, Result};
use shardfeed_fetch::{Fetcher, SourceFile};
use shardfeed_manifest::Recipe;
use shardfeed_store::{Blob, EntryKind, Lock, Store, Verify};

use super::exposure::Exposure;
use super::inputs::Follower;
use super::readers::DecoderReaders;
use super::space::{Arbiter, Need, Space};
use super::tables::Tables;
use super::task::{Goal, ShardTask};
use crate::activity::Activity;
use crate::parallel::Permits;
use crate::request::Settings;

/// More shards at once would only take memory from each other.
const MOST_SHARDS_AT_ONCE: usize = 64;

/// Made by the first who needs it, for a tokenizer takes a while to load.
type DecoderCell = Mutex<Option<Arc<Decoder>>>;
pub(super) type SharedDecoder = Arc<DecoderCell>;
type Decoders = Vec<(Recipe, Weak<DecoderCell>)>;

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
    /// For counting and prefetching, of however many datasets.
    pub shards: Arc<Permits>,
    pub stopped: Cancel,
    pub(super) exposure: Arc<Exposure>,
    offline_fetcher: Arc<OnceLock<Fetcher>>,
    decoders: Arc<Mutex<Decoders>>,
}

impl Context {
    pub(crate) fn new(mut settings: Settings, arbiter: Arc<dyn Arbiter>) -> Result<Self> {
        let store = Store::open(&settings.cache_dir)?;
        let activity = Arc::<Activity>::default();
        let pool = Pool::default();
        let tables = Tables::new(store.clone(), settings.table_dir.as_ref(), activity.clone())?;
        let space = Space::new(settings.cache_limit, &store, tables.home(), arbiter)?;
        settings.cache_limit = space.limit();
        Ok(Self {
            exposure: Arc::new(Exposure::of(tables.stores())),
            fetcher: Fetcher::new(
                store.clone(),
                settings.fetch.clone(),
                activity.fetch.clone(),
                Arc::new(DecoderReaders(pool.clone())),
            ),
            space: Arc::new(space),
            tables: Arc::new(tables),
            cores: Arc::new(Permits::new(pool.threads())),
            shards: Arc::new(Permits::new(width(&settings, &pool))),
            stopped: Cancel::default(),
            offline_fetcher: Arc::default(),
            decoders: Arc::default(),
            settings,
            store,
            activity,
            pool,
        })
    }

    pub(crate) fn offline(&self) -> Self {
        let mut context = self.clone();
        context.settings.fetch.offline = true;
        let fetcher = || {
            Fetcher::new(
                self.store.clone(),
                context.settings.fetch.clone(),
                self.activity.fetch.clone(),
                Arc::new(DecoderReaders(self.pool.clone())),
            )
        };
        context.fetcher = self.offline_fetcher.get_or_init(fetcher).clone();
        context
    }

    /// How many shards are worked on at once.
    pub(crate) fn width(&self) -> usize {
        width(&self.settings, &self.pool)
    }

    /// Datasets with one recipe share a decoder, and so a tokenizer.
    pub(super) fn decoder_for(&self, recipe: &Recipe) -> SharedDecoder {
        let mut decoders = self.decoders.lock();
        if let Some(shared) = decoders
            .iter()
            .filter(|(known, _)| known == recipe)
            .find_map(|(_, cell)| cell.upgrade())
        {
            return shared;
        }
        decoders.retain(|(_, cell)| cell.strong_count() > 0);
        let shared = SharedDecoder::default();
        decoders.push((recipe.clone(), Arc::downgrade(&shared)));
        shared
    }

    /// The room for a file whose source does not say its size, before any such file has been seen.
    pub(super) fn unknown_size(&self) -> u64 {
        self.space.limit().unwrap_or(0) / 4
    }

    /// Whether the file's bytes seem to be on this machine. It opens nothing.
    pub(crate) fn has_blob(&self, file: &SourceFile) -> bool {
        let is_cached = |(digest, _)| self.store.path(EntryKind::Blobs, digest).exists();
        file.is_in_place() || self.fetcher.pinned(file).is_some_and(is_cached)
    }

    /// Waits until no other process works on this file. Once its blob is here, only those who share our tables count.
    pub(crate) fn lock(&self, file: &SourceFile, cancel: &Cancel) -> Result<Lock> {
        let (gauge, store) = if self.has_blob(file) {
            (&self.activity.decoding, self.tables.home().unwrap_or(&self.store))
        } else {
            (&self.activity.asking, &self.store)
        };
        let _waiting = gauge.raise();
        store.lock(file.key(), cancel, &|| self.activity.tick())
    }

    /// The file's blob, downloaded if need be.
    pub(crate) fn blob(&self, file: &SourceFile, verify: Verify, cancel: &Cancel) -> Result<Blob> {
        self.checked_blob(file, None, verify, cancel)
    }

    /// With a `recipe` the file holds rows, and a download that has no digest is decoded by it to look for damage.
    pub(crate) fn checked_blob(
        &self,
        file: &SourceFile,
        recipe: Option<&Recipe>,
        verify: Verify,
        cancel: &Cancel,
    ) -> Result<Blob> {
        if let Some(blob) = self.fetcher.cached(file, verify, cancel)? {
            return Ok(blob);
        }
        let _lock = self.lock(file, cancel)?;
        if let Some(blob) = self.fetcher.cached(file, Verify::IfChanged, cancel)? {
            return Ok(blob);
        }
        let need = Need {
            blob_bytes: file.size.unwrap_or(self.unknown_size()),
            table_bytes: 0,
        };
        let room = self.space.reserve(need, ShardTask::new(Goal::Blobs), cancel)?;
        let blob = self.download(file, recipe, cancel)?;
        drop(room);
        if blob.size > need.blob_bytes {
            self.space.trim(cancel)?;
        }
        Ok(blob)
    }

    fn download(&self, file: &SourceFile, recipe: Option<&Recipe>, cancel: &Cancel) -> Result<Blob> {
        // A piece's size is known, so a download that was cut shows without that.
        let Some(recipe) = recipe.filter(|_| file.checksum.is_none() && file.piece.is_none()) else {
            return Ok(self.fetcher.download::<()>(file, None, cancel)?.0);
        };
        let check = |arriving| {
            shardfeed_decode::check(
                &file.name,
                recipe,
                &mut Follower::new(arriving, &self.activity),
                &self.pool,
                cancel,
            )
        };
        Ok(self.fetcher.download(file, Some(&check), cancel)?.0)
    }
}

fn width(settings: &Settings, pool: &Pool) -> usize {
    settings.fetch.connections.max(pool.threads()).min(MOST_SHARDS_AT_ONCE)
}
