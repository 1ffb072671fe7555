//! Tells whether anyone has a file in use.

use std::fs::{self, File};
use std::path::Path;

use rustix::fs::FlockOperation;
use rustix::io::Errno;

/// What a file counts as where locks do not work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithoutLocks {
    Free,
    InUse,
}

/// Opens `path` if nobody holds a lease or lock on it.
pub(crate) fn claim(path: &Path, without_locks: WithoutLocks) -> Option<File> {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let is_read_only = fs::metadata(path).ok()?.permissions().readonly();
    let file = File::options()
        .read(true)
        .write(!is_read_only)
        .open(path)
        .or_else(|_| File::open(path))
        .ok()?;
    match rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Some(file),
        Err(Errno::WOULDBLOCK) => None,
        Err(_) => (without_locks == WithoutLocks::Free).then_some(file),
    }
}
