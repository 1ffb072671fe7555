//! What a download is after, and how an attempt at it can end.

use std::sync::Arc;

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::{Checksum, Digest, Hashes};
use shardfeed_store::Blob;

use super::sink::Arriving;
use crate::net::Fault;
use crate::validator::Validator;
use crate::{Fetcher, SourceFile, Transfer};

/// Reads a file while it arrives. An error of the kind `Unreadable` means that the bytes are at fault.
pub type Check<'a, T> = &'a (dyn Fn(Arriving) -> Result<T> + Sync);

/// What a download is after.
pub(crate) struct Download<'a> {
    pub fetcher: &'a Fetcher,
    pub file: &'a SourceFile,
    pub cancel: &'a Cancel,
    /// Published, or pinned by an earlier fetch.
    pub expected: Option<Checksum>,
    pub size: Option<u64>,
    pub checked: bool,
    /// The last bytes that did not fit an ETag.
    pub doubted: Mutex<Option<Digest>>,
    pub shown: Arc<Mutex<Transfer>>,
}

/// How an attempt ended, short of a fault that leaves nothing to try.
pub(super) enum Attempt<T> {
    Done(Blob, Option<T>),
    /// Start afresh. If anyone is to blame, that has been noted.
    Again,
    /// All of the file came from one mirror, and is wrong.
    Rejected {
        mirror: usize,
        fault: Fault,
        hashes: Hashes,
    },
}

/// Where a file's bytes came from.
pub(super) struct Filled {
    /// Absent if some are from an earlier run or another mirror.
    pub mirror: Option<usize>,
    pub validator: Option<Validator>,
    /// The digest that a peer gave for them.
    pub vouched: Option<Digest>,
}
