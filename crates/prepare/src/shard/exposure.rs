//! Says when a source that not everyone may read goes into a cache that a group can.

use std::collections::HashSet;
use std::path::PathBuf;

use parking_lot::Mutex;
use shardfeed_fetch::{Fetcher, SourceFile};
use shardfeed_store::{Store, group_name};

pub(super) struct Exposure {
    /// The folders that a group can read, and that group.
    shared: Vec<(PathBuf, u32)>,
    /// The sources that a warning has named.
    named: Mutex<HashSet<String>>,
}

impl Exposure {
    pub(super) fn of<'a>(stores: impl Iterator<Item = &'a Store>) -> Self {
        let written = stores.filter(|store| store.is_writable());
        Self {
            shared: written
                .filter_map(|store| Some((store.root().to_owned(), store.reading_group()?)))
                .collect(),
            named: Mutex::default(),
        }
    }

    pub(super) fn announce(&self, source: &str, file: &SourceFile, fetcher: &Fetcher) {
        for (folder, group) in &self.shared {
            if let Some(why) = fetcher.privacy(file, *group)
                && self.named.lock().insert(source.to_owned())
            {
                tracing::warn!(
                    "`{}` {why}, but the group {} can read its copy in the cache `{}`; if it is private, remove it \
                     with `shardfeed cache rm`, and use a --cache-dir of your own",
                    source.lines().next().unwrap_or_default(),
                    group_name(*group),
                    folder.display()
                );
            }
        }
    }
}
