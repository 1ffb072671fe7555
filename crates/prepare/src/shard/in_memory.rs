//! Finds tables in memory again while anything holds them, with few descriptors.
//!
//! A memory file can be handed on only by its descriptor. Beyond a share of the process's limit, a table is held as a
//! mapping instead, and copied to a new file for whoever asks.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Digest;
use shardfeed_table::{Mapping, memory_file, seal};

const SHARE_OF_DESCRIPTORS: u64 = 4;

#[derive(Default)]
pub(super) struct InMemory {
    tables: Mutex<HashMap<Digest, Copies>>,
    /// Each hold on a descriptor has a clone.
    descriptors: Arc<()>,
}

#[derive(Default, Clone)]
struct Copies {
    file: Weak<File>,
    mapping: Weak<Mapping>,
}

#[expect(dead_code, reason = "held for its drop")]
pub(crate) enum MemoryHold {
    Open(Arc<File>, Arc<()>),
    Mapped(Arc<Mapping>),
}

impl InMemory {
    pub(super) fn publish(&self, key: Digest, draft: &File) -> Result<Arc<File>> {
        let file = Arc::new(seal(draft)?);
        let mut tables = self.tables.lock();
        if tables.len() == tables.capacity() {
            tables.retain(|_, copies| copies.file.strong_count() + copies.mapping.strong_count() > 0);
        }
        tables.entry(key).or_default().file = Arc::downgrade(&file);
        Ok(file)
    }

    pub(super) fn find(&self, key: Digest) -> Result<Option<Arc<File>>> {
        let copies = self.tables.lock().get(&key).cloned().unwrap_or_default();
        if let Some(file) = copies.file.upgrade() {
            return Ok(Some(file));
        }
        let Some(mapping) = copies.mapping.upgrade() else {
            return Ok(None);
        };
        let mut copy = memory_file()?;
        copy.write_all((*mapping).as_ref())
            .map_err(|cause| Error::io("copy a table in memory", cause))?;
        self.publish(key, &copy).map(Some)
    }

    pub(super) fn forget(&self, key: Digest) {
        self.tables.lock().remove(&key);
    }

    pub(super) fn hold(&self, key: Digest, file: &Arc<File>) -> Option<MemoryHold> {
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / SHARE_OF_DESCRIPTORS;
        if Arc::strong_count(&self.descriptors) as u64 <= allowed {
            return Some(MemoryHold::Open(file.clone(), self.descriptors.clone()));
        }
        let mapping = Arc::new(Mapping::for_lease(file).ok()?);
        self.tables.lock().entry(key).or_default().mapping = Arc::downgrade(&mapping);
        Some(MemoryHold::Mapped(mapping))
    }
}
