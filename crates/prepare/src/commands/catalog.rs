//! What the cache holds, by the names that users know it by, and its removal.

use std::collections::HashSet;

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::{Selection, absolute_source, redact};
use shardfeed_manifest::Digest;
use shardfeed_store::{Entry, EntryKind, Store, Sweep};

use crate::engine::Engine;
use crate::request::{MixFile, Request};
use crate::shard::{Context, Note};

/// Fewer hex digits could be the name of a file.
const SHORTEST_PREFIX: usize = 8;

pub struct Item {
    pub entry: Entry,
    pub source: Option<String>,
    pub name: Option<String>,
    pub in_use: bool,
    blobs: Vec<Digest>,
    store: Store,
}

/// The cache, and the folder of tables if there is one.
pub struct Catalog(Context);

impl Engine {
    pub fn catalog(&self) -> Catalog {
        Catalog(self.context().clone())
    }
}

impl Catalog {
    /// Least recently used first.
    pub fn items(&self) -> Vec<Item> {
        let describe = |store: &Store, entry: Entry| {
            let note = Note::read(&self.0.store, entry.name);
            let (source, name, blobs) = note.map_or_else(Default::default, |note| {
                (Some(note.source), Some(note.name), note.blobs)
            });
            Item {
                in_use: store.is_leased(&entry),
                entry,
                source,
                name,
                blobs,
                store: store.clone(),
            }
        };
        self.0
            .tables
            .stores()
            .flat_map(|store| store.entries().into_iter().map(move |entry| describe(store, entry)))
            .collect()
    }

    pub fn used(&self) -> u64 {
        self.0.tables.stores().map(Store::used).sum()
    }

    /// Removes what dead processes left, and evicts down to the cache limit if there is one.
    pub fn collect_garbage(&self) -> Result<Sweep> {
        let mut sweep = Sweep::default();
        for store in self.0.tables.stores() {
            store.sweep_litter(&mut sweep)?;
            if let Some(limit) = self.0.space.limit() {
                store.evict_to(limit, &mut sweep)?;
            }
        }
        Ok(sweep)
    }

    /// The items that a source, a manifest, a mix file or the start of a digest stands for.
    pub fn matching(&self, target: &str) -> Result<Vec<Item>> {
        let asked = Request {
            sources: vec![target.to_owned()],
            ..Request::default()
        };
        let requests = match MixFile::local(&asked.sources)? {
            Some(mix) => mix.requests(&asked)?,
            None => vec![asked],
        };
        let owners: Vec<_> = requests.into_iter().map(|request| self.owner_test(request)).collect();
        let mut items = self.items();
        items.retain(|item| owners.iter().any(|owns| owns(item)));
        if items.is_empty() {
            return Err(Error::usage(format!("the cache holds nothing of `{}`", redact(target)))
                .with_hint("`shardfeed cache ls` shows what it holds"));
        }
        Ok(items)
    }

    fn owner_test(&self, request: Request) -> impl Fn(&Item) -> bool {
        let target = request.sources.join("\n");
        let selection = Selection {
            sources: request.sources,
            ..Selection::default()
        };
        let fetcher = self.0.offline().fetcher;
        let listing = match request.manifest {
            Some(manifest) => fetcher.resolve_manifest(manifest, &selection, &Cancel::default()).ok(),
            None => fetcher.resolve(&selection, false, &Cancel::default()).ok(),
        };
        let files = listing.iter().flat_map(|listing| listing.splits.values().flatten());
        let blobs: HashSet<Digest> = files.filter_map(|file| Some(fetcher.pinned(file)?.0)).collect();
        // A manifest stands for its own files, not for all that came from its source.
        let source = listing
            .filter(|listing| listing.manifest.is_none())
            .map_or_else(|| redact(&absolute_source(&target)), |listing| listing.source);
        move |item| {
            let prefix = Some(target.trim_start_matches("sha256:")).filter(|prefix| prefix.len() >= SHORTEST_PREFIX);
            let is_named = |digest: &Digest| {
                blobs.contains(digest) || prefix.is_some_and(|prefix| digest.to_string().starts_with(prefix))
            };
            let is_made_of_one = item.entry.kind == EntryKind::Tables && item.blobs.iter().any(is_named);
            is_named(&item.entry.name) || is_made_of_one || item.source.as_ref() == Some(&source)
        }
    }

    /// Leaves what a job has leased.
    pub fn remove(&self, items: &[Item]) -> Result<Sweep> {
        let mut sweep = Sweep::default();
        for item in items {
            if item.store.remove(&item.entry, &mut sweep)? {
                Note::remove(&self.0.store, item.entry.name);
            }
        }
        Ok(sweep)
    }
}
