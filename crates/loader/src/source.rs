//! What a Loader needs from whoever has the tables.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::Digest;

use crate::Stats;

/// What a rank is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Download,
    Decode,
    Disk,
    Gather,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Download, Self::Decode, Self::Disk, Self::Gather];

    pub fn name(self) -> &'static str {
        match self {
            Self::Download => "download",
            Self::Decode => "decode",
            Self::Disk => "disk",
            Self::Gather => "gather",
        }
    }
}

pub trait TableSource: Send + Sync {
    /// Blocks until the shard's table is ready, and returns it with its key. `damage` asks for a repair first.
    fn lease(&self, shard: usize, damage: Option<&Error>) -> Result<(std::fs::File, Digest)>;

    /// Fails unless `tables` can be held at once, and may block to prepare `first`. Returns whether room is limited.
    fn require_room(&self, first: usize, tables: usize) -> Result<bool>;

    /// The shards needed next, in order, in place of those announced before. Does not block.
    fn announce(&self, shards: &[usize]);

    /// What a blocked `lease` is waiting for.
    fn cause(&self) -> Cause;

    /// Does not block.
    fn report(&self, stats: &Stats);

    /// Unblocks every call, and may be called twice.
    fn close(&self);
}
