//! What the cache holds, by the names that users know it by, and its removal.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::{Selection, absolute_source, redact};
use shardfeed_manifest::Digest;
use shardfeed_store::{Collection, Entry, EntryKind, Store, Sweep};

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
    pub pinned: bool,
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
        let of_store = |store| {
            Store::entries(store)
                .into_iter()
                .map(move |entry| self.describe(store, entry))
        };
        self.0.tables.stores().flat_map(of_store).collect()
    }

    fn describe(&self, store: &Store, entry: Entry) -> Item {
        let note = Note::read(&self.0.store, entry.name);
        let (source, name, blobs) = note.map_or_else(Default::default, |note| {
            (Some(note.source), Some(note.name), note.blobs)
        });
        Item {
            in_use: store.is_leased(&entry),
            pinned: store.is_pinned(entry.name),
            entry,
            source,
            name,
            blobs,
            store: store.clone(),
        }
    }

    pub fn used(&self) -> u64 {
        self.0.tables.stores().map(Store::used).sum()
    }

    /// Removes what dead processes left, what is over the limit or `down_to`, and what is `older_than` this.
    pub fn collect_garbage(
        &self,
        down_to: Option<u64>,
        older_than: Option<Duration>,
        is_dry_run: bool,
    ) -> Result<(Sweep, Vec<Item>)> {
        let mut sweep = Sweep::default();
        let mut items = Vec::new();
        for store in self.0.tables.stores() {
            let asked = Collection {
                limit: self.0.space.limit_in(store).into_iter().chain(down_to).min(),
                unused_since: older_than.and_then(|age| SystemTime::now().checked_sub(age)),
                is_dry_run,
            };
            let gone = store.collect(asked, &mut sweep)?;
            items.extend(gone.into_iter().map(|entry| self.describe(store, entry)));
        }
        Ok((sweep, items))
    }

    pub fn unpin_all(&self) -> Result<()> {
        self.0.tables.stores().try_for_each(Store::unpin_all)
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

    /// Leaves what is leased or pinned.
    pub fn remove(&self, items: &[Item], is_dry_run: bool) -> Result<Sweep> {
        let mut sweep = Sweep::default();
        for item in items {
            if is_dry_run {
                item.store.could_remove(&item.entry, &mut sweep);
            } else if item.store.remove(&item.entry, &mut sweep)? {
                Note::remove(&self.0.store, item.entry.name);
            }
        }
        Ok(sweep)
    }
}
