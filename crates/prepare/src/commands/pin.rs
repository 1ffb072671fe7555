//! Keeps a manifest's blobs and tables from being evicted.

use std::collections::HashSet;

use shardfeed_error::Result;
use shardfeed_manifest::Digest;
use shardfeed_store::{EntryKind, Store};

use super::verify::all_files;
use crate::engine::Dataset;
use crate::shard::Shard;

/// What the cache has of a pinned dataset.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pinned {
    pub files: u64,
    pub bytes: u64,
    /// They have neither a blob nor a table yet.
    pub absent_shards: u64,
}

impl Dataset {
    /// Fetches nothing. What comes later is kept too.
    pub fn pin(&self) -> Result<Pinned> {
        let state = self.state();
        let context = state.context();
        let resolved = state.resolved_manifest()?;
        let shards = resolved.all_shards();
        // A pack of local files is dropped once its table is built.
        let files = all_files(resolved).into_iter().filter(|file| !file.is_transient());
        let blobs = files.filter_map(|file| Some(context.fetcher.pinned(file)?.0));
        let tables = shards.iter().flat_map(|shard| state.known_table_keys(resolved, *shard));
        let names: HashSet<Digest> = blobs.chain(tables).collect();
        let is_here = |shard: &Shard| {
            let mut keys = state.known_table_keys(resolved, *shard).into_iter();
            context.has_blob(shard.data) || keys.any(|key| context.tables.exists(key))
        };
        let mut pinned = Pinned {
            absent_shards: shards.iter().filter(|shard| !is_here(shard)).count() as u64,
            ..Pinned::default()
        };
        for store in context.tables.stores() {
            store.pin(self.pin_id()?, &names)?;
            for size in names.iter().filter_map(|name| size_in(store, *name)) {
                pinned.files += 1;
                pinned.bytes += size;
            }
        }
        Ok(pinned)
    }

    /// Says whether it was pinned.
    pub fn unpin(&self) -> Result<bool> {
        let id = self.pin_id()?;
        let mut stores = self.state().context().tables.stores();
        stores.try_fold(false, |was_pinned, store| Ok(store.unpin(id)? || was_pinned))
    }

    fn pin_id(&self) -> Result<Digest> {
        let manifest = self.state().resolved_manifest()?.listing.manifest.iter();
        Ok(Digest::of_parts(manifest.map(|manifest| manifest.to_json())))
    }
}

fn size_in(store: &Store, name: Digest) -> Option<u64> {
    let paths = [EntryKind::Blobs, EntryKind::Tables].map(|kind| store.path(kind, name));
    paths.iter().find_map(|path| Some(path.metadata().ok()?.len()))
}
