//! One rank's view of one split of each of its sources: their manifests, and their tables as descriptors.

use std::fs::File;
use std::os::fd::RawFd;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Digest, Manifest, MixOutline};

use crate::demand::{Demand, Needs, Retain, TableId};
use crate::progress::Progress;
use crate::report::{RankReport, WaitCause};

/// Map the file and close it: the mapping holds the lease.
pub struct Lease {
    pub file: File,
    pub key: Digest,
    /// Names the bytes that the table was made of, for a streamed rank, whose manifests do not.
    pub content: Option<Digest>,
}

/// Where the engine runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    Embedded,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Daemon => "daemon",
            Self::Embedded => "embedded",
        }
    }
}

pub trait Feed: Send + Sync {
    fn mode(&self) -> Mode;

    /// Blocks until the splits are counted. There is one for each source, which holds that split only.
    ///
    /// Under [`Scope::Streamed`](crate::Scope) nothing is counted for it. A split without counts then has no schema, and
    /// a file without a published SHA-256 has a digest of what the listing says instead.
    fn manifests(&self) -> Result<Vec<Arc<Manifest>>>;

    /// After `manifests`: what the one source that was asked for says, if it is a mix file. They are then its sources'.
    fn mix_file(&self) -> Option<MixOutline>;

    /// Comes before the first demand. Blocks, and fails unless the cache limit has room for what the rank needs.
    fn admit(&self, needs: &Needs) -> Result<Retain>;

    /// Does not block.
    fn demand(&self, demand: &Demand);

    /// Blocks until the table is ready. With the `damage` that was found in an earlier lease, it is repaired first.
    fn lease(&self, table: TableId, damage: Option<&Error>) -> Result<Lease>;

    /// What a blocked call is waiting for.
    fn cause(&self) -> WaitCause;

    /// How far `manifests` has come. Does not block.
    fn progress(&self) -> Progress {
        Progress::default()
    }

    /// Does not block.
    fn report(&self, report: &RankReport);

    /// The sockets and locks that a forked child must let go of. The child may call nothing else, nor drop the feed.
    fn descriptors(&self) -> Vec<RawFd>;

    /// Ends every call, now and later.
    fn close(&self);
}
