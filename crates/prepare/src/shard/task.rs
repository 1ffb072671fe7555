//! One piece of work on a shard, and what comes of it.

use shardfeed_store::{Eviction, Verify};

use super::info::ShardInfo;
use super::tables::Found;

/// How far to take each shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Verified blobs, and nothing decoded.
    Blobs,
    /// Counts, keeping nothing that was fetched to get them.
    CountOnly,
    /// Counts. A table that had to be built to get them is kept if there is room.
    Counts,
    /// As `Counts`, with the table's size too.
    Size,
    /// As `Size`, but where the table finds no room, the download is not kept either.
    SizeOnly,
    Tables,
    BlobsAndTables,
}

impl Goal {
    pub(crate) fn needs_blobs(self) -> bool {
        matches!(self, Self::Blobs | Self::BlobsAndTables)
    }

    pub(crate) fn needs_tables(self) -> bool {
        matches!(self, Self::Tables | Self::BlobsAndTables)
    }

    pub(super) fn needs_size(self) -> bool {
        matches!(self, Self::Size | Self::SizeOnly)
    }
}

/// Who waits, when a task finds no room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RoomWait {
    Command,
    Rank,
    /// Nobody yet. The table has this number in the engine.
    Ahead(u64),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ShardTask {
    pub goal: Goal,
    /// Whether a table that the goal does not need is worth other files' room, or memory.
    pub eviction: Eviction,
    /// The table must end where a rank can map it.
    pub to_map: bool,
    /// How a table that exists is checked.
    pub verify: Verify,
    pub wait: RoomWait,
    /// What the table must leave within reach, for a later download.
    pub headroom: u64,
}

impl ShardTask {
    pub(crate) fn new(goal: Goal) -> Self {
        Self {
            goal,
            eviction: if goal.needs_tables() {
                Eviction::Allowed
            } else {
                Eviction::Forbidden
            },
            to_map: false,
            verify: Verify::IfChanged,
            wait: RoomWait::Command,
            headroom: 0,
        }
    }

    pub(crate) fn to_map(wait: RoomWait, verify: Verify) -> Self {
        Self {
            to_map: true,
            wait,
            verify,
            ..Self::new(Goal::Tables)
        }
    }
}

pub(crate) struct Outcome {
    pub info: ShardInfo,
    pub table: Option<Found>,
}
