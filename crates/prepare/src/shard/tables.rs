//! Where tables are kept: in the cache, in `--table-dir`, or in sealed memory files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::{Counts, Digest};
use shardfeed_store::{EntryKind, Store, Temp, Verify};
use shardfeed_table::{Footer, Mapping, memory_file};

use super::in_memory::{InMemory, MemoryHold};
use crate::activity::Activity;
use crate::request::TableDir;

const IN_MEMORY: &str = "a table in memory";

pub(crate) struct Tables {
    cache: Store,
    /// Where new tables are published; with none they stay in memory.
    home: Option<Store>,
    /// No `--table-dir` was given.
    has_default_home: bool,
    in_memory: InMemory,
    activity: Arc<Activity>,
}

/// Where a new table goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    Folder,
    Memory,
    /// It is only counted or measured.
    Nowhere,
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
    Memory(MemoryHold),
}

impl Found {
    pub(super) fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |meta| meta.len())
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
                store
                    .require_writable()
                    .map_err(|error| error.with_hint("choose another --table-dir"))?;
                Some(store)
            }
            None => cache.is_writable().then(|| cache.clone()),
        };
        Ok(Self {
            cache,
            home,
            has_default_home: table_dir.is_none(),
            in_memory: InMemory::default(),
            activity,
        })
    }

    /// Whether tables may end in memory though nobody asked for that.
    pub(crate) fn needs_copies(&self) -> bool {
        self.home.as_ref().map_or(self.has_default_home, Store::is_on_network)
    }

    /// Whether a table that cannot be mapped where it lies is copied to a folder.
    pub(super) fn has_local_home(&self) -> bool {
        self.home.as_ref().is_some_and(|home| !home.is_on_network())
    }

    pub(crate) fn hold(&self, table: &Found) -> Option<Hold> {
        match table.site {
            Site::Memory => self.in_memory.hold(table.key, &table.file).map(Hold::Memory),
            Site::Mappable => Mapping::for_lease(&table.file).ok().map(Hold::Mapped),
            Site::Elsewhere => None,
        }
    }

    /// The folder that new tables go to, if they go to one.
    pub(crate) fn home(&self) -> Option<&Store> {
        self.home.as_ref()
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = &Store> {
        self.home
            .iter()
            .filter(|home| home.root() != self.cache.root())
            .chain([&self.cache])
    }

    pub(crate) fn exists(&self, key: Digest) -> bool {
        self.stores().any(|store| store.path(EntryKind::Tables, key).exists())
    }

    /// Finds the nearest sound copy, and removes damaged ones on the way. Ranks check each block in any case.
    pub(crate) fn find(&self, key: Digest, verify: Verify) -> Result<Option<Found>> {
        if let Some(file) = self.in_memory.find(key)? {
            match inspect(&file, key, verify) {
                Ok(counts) => {
                    return Ok(Some(Found {
                        key,
                        counts,
                        file,
                        site: Site::Memory,
                    }));
                }
                Err(_) => self.in_memory.forget(key),
            }
        }
        for store in self.stores() {
            let Some(file) = store.lease(EntryKind::Tables, key)? else {
                continue;
            };
            let stamped = store.is_stamped(key, &file);
            match inspect(&file, key, if stamped { verify } else { Verify::Rehash }) {
                Ok(counts) => {
                    if !stamped {
                        store.stamp(key, &file);
                    }
                    return Ok(Some(Found {
                        key,
                        counts,
                        file: file.into(),
                        site: self.site_of(store),
                    }));
                }
                Err(damage) => self.discard(store, key, &file, &damage),
            }
        }
        Ok(None)
    }

    fn site_of(&self, store: &Store) -> Site {
        let is_home = self
            .home
            .as_ref()
            .map_or(self.has_default_home, |home| home.root() == store.root());
        if is_home && !store.is_on_network() {
            Site::Mappable
        } else {
            Site::Elsewhere
        }
    }

    fn discard(&self, store: &Store, key: Digest, file: &File, damage: &Error) {
        let path = store.path(EntryKind::Tables, key);
        tracing::warn!(
            "the table `{}` is damaged and will be rebuilt: {}",
            path.display(),
            damage.message
        );
        self.activity.count_repair();
        store.discard(EntryKind::Tables, key, file);
    }

    /// The copies on disk that fail their checks. Nothing is changed.
    pub(crate) fn damaged_copies(&self, key: Digest) -> Result<Vec<(PathBuf, Error)>> {
        let mut damaged = Vec::new();
        for store in self.stores() {
            let checked = store
                .lease(EntryKind::Tables, key)?
                .map(|file| inspect(&file, key, Verify::Rehash));
            damaged.extend(
                checked
                    .and_then(Result::err)
                    .map(|damage| (store.path(EntryKind::Tables, key), damage)),
            );
        }
        Ok(damaged)
    }

    pub(super) fn draft(&self, destination: Destination) -> Result<Draft> {
        match self.home.as_ref().filter(|_| destination == Destination::Folder) {
            Some(home) => home.temp("table").map(Draft::Disk),
            None => memory_file().map(Draft::Memory),
        }
    }

    pub(crate) fn publish(&self, draft: Draft, key: Digest, counts: Counts) -> Result<Found> {
        if let (Draft::Disk(temp), Some(home)) = (&draft, &self.home) {
            let published = home.publish(temp, EntryKind::Tables, key)?;
            return Ok(Found {
                key,
                counts,
                file: published.into(),
                site: self.site_of(home),
            });
        }
        let file = self.in_memory.publish(key, draft.file())?;
        Ok(Found {
            key,
            counts,
            file,
            site: Site::Memory,
        })
    }

    /// Copies a table to where it can be mapped. `None` means that it turned out to be damaged.
    pub(super) fn stage(&self, found: Found, destination: Destination) -> Result<Option<Found>> {
        let draft = self.draft(destination)?;
        io::Seek::rewind(&mut &*found.file)
            .and_then(|()| io::copy(&mut &*found.file, &mut draft.file()))
            .doing("write", draft.path())?;
        match inspect(draft.file(), found.key, Verify::Rehash) {
            Ok(counts) => self.publish(draft, found.key, counts).map(Some),
            Err(damage) => {
                self.discard(
                    self.home
                        .as_ref()
                        .filter(|_| !self.has_local_home())
                        .unwrap_or(&self.cache),
                    found.key,
                    &found.file,
                    &damage,
                );
                Ok(None)
            }
        }
    }
}

fn inspect(file: &File, key: Digest, verify: Verify) -> Result<Counts> {
    let footer = Footer::read(file, key)?;
    if verify == Verify::Rehash {
        footer.check_blocks(file)?;
    }
    Ok(footer.counts)
}
