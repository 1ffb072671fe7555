//! Where tables are kept: in the cache, in `--table-dir`, or in sealed memory files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::{Counts, Digest};
use shardfeed_store::{Shelf, Store, Temp};
use shardfeed_table::{Footer, Mapping, memory_file, seal};

use crate::activity::Activity;
use crate::spec::TableDir;

const IN_MEMORY: &str = "a table in memory";

pub(crate) struct Tables {
    cache: Store,
    /// Where new tables are published; with none they stay in memory.
    home: Option<Store>,
    in_memory: Mutex<HashMap<Digest, Weak<File>>>,
    activity: Arc<Activity>,
}

/// A table that is being written.
pub(crate) enum Draft {
    Disk(Temp),
    Memory(File),
}

impl Draft {
    pub(crate) fn file(&self) -> &File {
        match self {
            Self::Disk(temp) => temp.file(),
            Self::Memory(file) => file,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Disk(temp) => temp.path(),
            Self::Memory(_) => Path::new(IN_MEMORY),
        }
    }
}

/// An open table whose index is sound.
pub(crate) struct Found {
    pub key: Digest,
    pub counts: Counts,
    pub file: Arc<File>,
    site: Site,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Site {
    Memory,
    Mappable,
    /// On a network file system, or in a cache that is not the tables' home.
    Elsewhere,
}

/// Keeps a table from being evicted or freed.
#[expect(dead_code, reason = "held for its drop")]
pub(crate) enum Hold {
    /// A mapping keeps the lease without using up a descriptor.
    Mapped(Mapping),
    Memory(Arc<File>),
}

impl Found {
    pub(crate) fn hold(&self) -> Option<Hold> {
        match self.site {
            Site::Memory => Some(Hold::Memory(self.file.clone())),
            Site::Mappable => Mapping::for_lease(&self.file).ok().map(Hold::Mapped),
            Site::Elsewhere => None,
        }
    }

    pub(crate) fn is_mappable(&self) -> bool {
        self.site != Site::Elsewhere
    }
}

impl Tables {
    pub(crate) fn new(cache: Store, table_dir: Option<&TableDir>, activity: Arc<Activity>) -> Result<Self> {
        let home = match table_dir {
            Some(TableDir::Memory) => None,
            Some(TableDir::Folder(folder)) => {
                let store = Store::open(folder)?;
                store.require_writable().map_err(|error| error.with_hint("choose another --table-dir"))?;
                Some(store)
            }
            None => cache.is_writable().then(|| cache.clone()),
        };
        Ok(Self { cache, home, in_memory: Mutex::default(), activity })
    }

    /// The folder that new tables go to, if they go to one.
    pub(crate) fn home(&self) -> Option<&Store> {
        self.home.as_ref()
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = &Store> {
        self.home.iter().filter(|home| home.root() != self.cache.root()).chain([&self.cache])
    }

    pub(crate) fn exists(&self, key: Digest) -> bool {
        self.stores().any(|store| store.path(Shelf::Tables, key).exists())
    }

    /// Finds the nearest sound copy, and removes damaged ones on the way. Blocks are checked here only if `recheck` is
    /// set or the file's size or time has changed; ranks check them in any case.
    pub(crate) fn find(&self, key: Digest, recheck: bool) -> Result<Option<Found>> {
        let in_memory = self.in_memory.lock().get(&key).and_then(Weak::upgrade);
        if let Some(file) = in_memory {
            match inspect(&file, key, recheck) {
                Ok(counts) => return Ok(Some(Found { key, counts, file, site: Site::Memory })),
                Err(_) => drop(self.in_memory.lock().remove(&key)),
            }
        }
        for store in self.stores() {
            let Some(file) = store.lease(Shelf::Tables, key)? else { continue };
            let stamped = store.is_stamped(key, &file);
            match inspect(&file, key, recheck || !stamped) {
                Ok(counts) => {
                    if !stamped {
                        store.stamp(key, &file);
                    }
                    return Ok(Some(Found { key, counts, file: file.into(), site: self.site_of(store) }));
                }
                Err(damage) => self.discard(store, key, &file, &damage),
            }
        }
        Ok(None)
    }

    fn site_of(&self, store: &Store) -> Site {
        let is_home = self.home.as_ref().is_some_and(|home| home.root() == store.root());
        if is_home && !store.is_on_network() { Site::Mappable } else { Site::Elsewhere }
    }

    fn discard(&self, store: &Store, key: Digest, file: &File, damage: &Error) {
        let path = store.path(Shelf::Tables, key);
        tracing::warn!("the table `{}` is damaged and will be rebuilt: {}", path.display(), damage.message);
        self.activity.count_repair();
        store.discard(Shelf::Tables, key, file);
    }

    /// The copies on disk that fail their checks. Nothing is changed.
    pub(crate) fn damaged_copies(&self, key: Digest) -> Result<Vec<(PathBuf, Error)>> {
        let mut damaged = Vec::new();
        for store in self.stores() {
            let checked = store.lease(Shelf::Tables, key)?.map(|file| inspect(&file, key, true));
            damaged.extend(checked.and_then(Result::err).map(|damage| (store.path(Shelf::Tables, key), damage)));
        }
        Ok(damaged)
    }

    pub(crate) fn draft(&self, in_memory: bool) -> Result<Draft> {
        self.home
            .as_ref()
            .filter(|_| !in_memory)
            .map_or_else(|| memory_file().map(Draft::Memory), |home| home.temp("table").map(Draft::Disk))
    }

    pub(crate) fn publish(&self, draft: Draft, key: Digest, counts: Counts) -> Result<Found> {
        if let (Draft::Disk(temp), Some(home)) = (&draft, &self.home) {
            let published = home.publish(temp, Shelf::Tables, key)?;
            return Ok(Found { key, counts, file: published.into(), site: self.site_of(home) });
        }
        let file = Arc::new(seal(draft.file())?);
        let mut in_memory = self.in_memory.lock();
        in_memory.retain(|_, table| table.strong_count() > 0);
        in_memory.insert(key, Arc::downgrade(&file));
        Ok(Found { key, counts, file, site: Site::Memory })
    }

    /// Copies a table to where it can be mapped. `None` means that it turned out to be damaged.
    pub(crate) fn stage(&self, found: Found, in_memory: bool) -> Result<Option<Found>> {
        let local = self.home.as_ref().is_some_and(|home| !home.is_on_network());
        let draft = self.draft(in_memory || !local)?;
        io::Seek::rewind(&mut &*found.file)
            .and_then(|()| io::copy(&mut &*found.file, &mut draft.file()))
            .doing("write", draft.path())?;
        match inspect(draft.file(), found.key, true) {
            Ok(counts) => self.publish(draft, found.key, counts).map(Some),
            Err(damage) => {
                self.discard(
                    self.home.as_ref().filter(|_| !local).unwrap_or(&self.cache),
                    found.key,
                    &found.file,
                    &damage,
                );
                Ok(None)
            }
        }
    }
}

fn inspect(file: &File, key: Digest, blocks_too: bool) -> Result<Counts> {
    let footer = Footer::read(file, key)?;
    if blocks_too {
        footer.check_blocks(file)?;
    }
    Ok(footer.counts)
}
