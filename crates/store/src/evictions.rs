//! Keeps count of what a process evicts, and speaks up when that is another user's.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use parking_lot::Mutex;
use shardfeed_error::Result;

use crate::evict::{Entry, Sweep};
use crate::layout::Store;
use crate::users::user_name;

#[derive(Default)]
pub(crate) struct Evictions {
    total: Mutex<Sweep>,
    /// The users that a warning has named.
    named: Mutex<HashSet<u32>>,
}

impl Evictions {
    pub(crate) fn total(&self) -> Sweep {
        *self.total.lock()
    }

    /// Says whether the file is gone.
    pub(crate) fn evict(&self, store: &Store, entry: &Entry) -> Result<bool> {
        let owner = fs::metadata(store.path(entry.kind, entry.name)).map(|meta| meta.uid());
        let is_gone = store.remove(entry, &mut self.total.lock())?;
        if let Ok(owner) = owner
            && is_gone
            && owner != rustix::process::geteuid().as_raw()
            && self.named.lock().insert(owner)
        {
            tracing::warn!(
                "evicting files of the user {} from `{}`, to stay under the cache limit; `shardfeed cache pin` keeps a \
                 dataset, and `shardfeed cache limit` sets one limit for everyone",
                user_name(owner),
                store.root().display()
            );
        }
        Ok(is_gone)
    }
}
