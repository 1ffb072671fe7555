//! The file that a download fills, in any order, and the readers that follow its whole prefix.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};
use shardfeed_error::{Cancel, Error, IoContext, Result};
use shardfeed_store::{Journal, Partial};

use crate::Transfer;
use crate::net::Stated;

/// The most that a killed download has to fetch again, of what had reached this process.
const JOURNAL_EVERY: u64 = 64 << 10;
/// Writing back as we go leaves little for the sync that publishing waits for.
const SYNC_EVERY: u64 = 16 << 20;

pub(crate) struct Sink {
    pub partial: Partial,
    /// The server's own checksum. It is set before the bytes of its reply are written.
    pub stated: Mutex<Option<Stated>>,
    shared: Arc<Shared>,
    shown: Arc<Mutex<Transfer>>,
}

struct Shared {
    /// An opening of its own, so that a failed early sync is still reported to the last one.
    file: File,
    state: Mutex<State>,
    changed: Condvar,
    syncing: AtomicBool,
}

struct State {
    journal: Journal,
    end: Option<End>,
    unsaved: u64,
    unsynced: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Complete,
    Abandoned,
}

impl Sink {
    pub(crate) fn new(partial: Partial, journal: Journal, shown: Arc<Mutex<Transfer>>) -> Result<Self> {
        let path = partial.data.path();
        let file = File::open(path)
            .or_else(|_| partial.data.file().try_clone())
            .doing("open", path)?;
        shown.lock().done = journal.bytes_done();
        let state = Mutex::new(State {
            journal,
            end: None,
            unsaved: 0,
            unsynced: 0,
        });
        let shared = Arc::new(Shared {
            file,
            state,
            changed: Condvar::new(),
            syncing: AtomicBool::new(false),
        });
        Ok(Self {
            partial,
            stated: Mutex::default(),
            shared,
            shown,
        })
    }

    pub(crate) fn journal(&self) -> MappedMutexGuard<'_, Journal> {
        MutexGuard::map(self.shared.state.lock(), |state| &mut state.journal)
    }

    pub(crate) fn is_full(&self) -> bool {
        let journal = self.journal();
        journal.size == Some(journal.prefix())
    }

    /// Call it within the runtime.
    pub(crate) fn write(&self, at: u64, bytes: &[u8]) -> Result<()> {
        self.partial
            .data
            .file()
            .write_all_at(bytes, at)
            .doing("write", self.partial.data.path())?;
        let mut state = self.shared.state.lock();
        let len = bytes.len() as u64;
        let extends_prefix = at <= state.journal.prefix();
        state.journal.add(at..at + len);
        state.unsaved += len;
        state.unsynced += len;
        let mut shown = self.shown.lock();
        shown.done = state.journal.bytes_done();
        shown.size = state.journal.size;
        drop(shown);
        if state.unsynced >= SYNC_EVERY && !self.shared.syncing.swap(true, Ordering::Relaxed) {
            state.unsynced = 0;
            let shared = self.shared.clone();
            tokio::task::spawn_blocking(move || {
                let _ = shared.file.sync_data();
                shared.syncing.store(false, Ordering::Relaxed);
            });
        }
        let to_save = (state.unsaved >= JOURNAL_EVERY).then(|| {
            state.unsaved = 0;
            state.journal.clone()
        });
        drop(state);
        if extends_prefix {
            self.shared.changed.notify_all();
        }
        to_save.map_or(Ok(()), |journal| self.partial.save(&journal))
    }

    pub(crate) fn end(&self, end: End) {
        self.shared.state.lock().end = Some(end);
        self.shared.changed.notify_all();
    }

    pub(crate) fn follower(&self) -> Arriving {
        Arriving {
            shared: self.shared.clone(),
            at: 0,
        }
    }

    /// Follows the file, and returns the server's checksum if the bytes do not fit it.
    pub(crate) fn contradiction(&self, cancel: &Cancel) -> Result<Option<Stated>> {
        let follower = self.follower();
        let from_earlier_run = self.journal().prefix();
        follower.wait_beyond(from_earlier_run)?;
        let Some(stated) = self.stated.lock().clone() else {
            return Ok(None);
        };
        let fits = stated
            .fits(follower, cancel)
            .map_err(|cause| Error::io("hash the download", cause))?;
        Ok((!fits).then_some(stated))
    }

    /// Leaves what has arrived for the next run.
    pub(crate) fn keep(self) {
        let journal = self.journal().clone();
        if journal.bytes_done() > 0 && journal.size.is_some() && self.partial.save(&journal).is_ok() {
            self.partial.keep();
        }
    }
}

/// A file that is being downloaded. Reading waits for its bytes, and fails if this try at it is given up.
///
/// The bytes are not verified yet: keep nothing made from them unless the download succeeds.
pub struct Arriving {
    shared: Arc<Shared>,
    at: u64,
}

impl Arriving {
    /// Waits for all of the file, and returns it with its cursor at the start.
    pub fn whole(&mut self) -> Result<File> {
        self.wait_beyond(u64::MAX)?;
        let reopened = self
            .shared
            .file
            .try_clone()
            .and_then(|mut file| file.rewind().map(|()| file));
        reopened.map_err(|cause| Error::io("open the download", cause))
    }

    pub fn is_whole(&self) -> bool {
        self.shared.state.lock().end == Some(End::Complete)
    }

    /// Waits until the file is readable beyond `at` or is complete, and says how far it is readable.
    pub(crate) fn wait_beyond(&self, at: u64) -> Result<u64> {
        let mut state = self.shared.state.lock();
        self.shared
            .changed
            .wait_while(&mut state, |state| state.end.is_none() && state.journal.prefix() <= at);
        if state.end == Some(End::Abandoned) {
            return Err(Error::other("the download was given up"));
        }
        Ok(state.journal.prefix())
    }
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.wait_beyond(self.at)? - self.at).min(buffer.len() as u64);
        self.shared.file.read_exact_at(&mut buffer[..len as usize], self.at)?;
        self.at += len;
        Ok(len as usize)
    }
}

impl std::fmt::Debug for Arriving {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Arriving").field("at", &self.at).finish_non_exhaustive()
    }
}
