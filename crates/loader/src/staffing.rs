//! How many threads gather, and how many batches they keep ready.

use std::ops::Range;
use std::sync::Arc;

/// The ring's tensors should stay in the processor's last cache.
const RING_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 16;
/// A thread that gathers whole batches is worth waking for this much of each.
const BYTES_A_THREAD: usize = 64 << 10;
const MAX_THREADS: usize = 4;
/// From this size on a crew shares each batch, with a thread for each `BYTES_A_MEMBER`.
const SLOW_BYTES: usize = 8 << 20;
const BYTES_A_MEMBER: usize = 2 << 20;
/// More would only wait for memory.
const MAX_COPYING_CREW: usize = 16;
const MAX_DECODING_CREW: usize = 32;
/// For all the buffers of slow batches, unless the fewest that work take more.
const SLOW_BUDGET_BYTES: usize = 1 << 30;
const MIN_SLOW_DEPTH: usize = 3;
/// Finished batches that make up for an uneven pace.
const SLACK: usize = 4;
/// Batches that have left the ring but whose buffers are soon to come back.
const BATCHES_IN_USE: usize = 4;

/// Each gathering thread calls this first.
pub(crate) type Settle = Arc<dyn Fn() + Send + Sync>;

/// A rank's place in the job and on its node.
pub struct RankInfo {
    pub rank: u64,
    pub world_size: u64,
    /// Ranks on this node.
    pub neighbours: usize,
    /// Ranks that share this process's CPUs.
    pub sharing_cpus: usize,
    pub threads: Option<usize>,
    /// The most batches that the consumer takes at once.
    pub group: usize,
    pub settle: Settle,
}

impl RankInfo {
    pub(crate) fn ranks_on_node(&self) -> Range<u64> {
        let on_node = self.neighbours.max(1) as u64;
        let first = self.rank / on_node * on_node;
        first..self.world_size.min(first + on_node)
    }
}

/// What making a row takes.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Effort {
    /// As much as copying so many bytes.
    Bytes(usize),
    Decoding,
}

impl Effort {
    pub(crate) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bytes(ours), Self::Bytes(theirs)) => Self::Bytes(ours.saturating_add(theirs)),
            _ => Self::Decoding,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Staffing {
    /// Each gathers one batch at a time, or leads the crew in it.
    pub threads: usize,
    pub crew: usize,
    /// Batches in the ring.
    pub depth: usize,
    /// For each column.
    pub buffers: usize,
}

impl Staffing {
    pub(crate) fn new(rank_info: &RankInfo, effort: Effort, row_bytes: usize, rows: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) / rank_info.sharing_cpus.max(1);
        let rows = rows.max(1);
        let batch_bytes = (rows * row_bytes).max(1);
        let slow = |wanted: usize| {
            let crew = rank_info.threads.unwrap_or(wanted.min(cores)).max(1);
            let leaders = crew.div_ceil(rows) + 1;
            let affordable = (SLOW_BUDGET_BYTES / batch_bytes).saturating_sub(BATCHES_IN_USE);
            let depth = affordable.clamp(MIN_SLOW_DEPTH, leaders + SLACK);
            (leaders.min(depth), crew, depth)
        };
        let (threads, crew, depth) = match effort {
            Effort::Decoding => slow(MAX_DECODING_CREW),
            Effort::Bytes(bytes) => match bytes.saturating_mul(rows) {
                work @ SLOW_BYTES.. => slow((work / BYTES_A_MEMBER).min(MAX_COPYING_CREW)),
                work => {
                    // One core is the consumer's.
                    let wanted = work
                        .div_ceil(BYTES_A_THREAD)
                        .min(cores.saturating_sub(1))
                        .min(MAX_THREADS);
                    let threads = rank_info.threads.unwrap_or(wanted).max(1);
                    (
                        threads,
                        0,
                        (RING_BYTES / batch_bytes).min(MAX_DEPTH).max(2 * threads + 2),
                    )
                }
            },
        };
        let depth = depth.max(rank_info.group + 2);
        Self {
            threads,
            crew,
            depth,
            buffers: depth + BATCHES_IN_USE.max(rank_info.group),
        }
    }
}
