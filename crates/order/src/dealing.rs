//! Deals one source's shards to lanes, from endless shuffled passes, and finds a lane's samples in them.
//!
//! ```text
//! passes    │ 3  0  4  1  2 │ 2  4  0  3  1 │ …       lanes = 2, shards = 2
//! lane 0    │ 3     4 ┊   2 │    4     3    │ …       ┊ ends a window, and so does a pass
//! lane 1    │    0     1    │ 2     0 ┊   1 │ …
//! ```
//!
//! Which shards a window has needs no size. Where it starts among the lane's samples needs those of all before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use serde::{Deserialize, Serialize};

use crate::{Permutation, Windowing, running_totals};

const UNKNOWN: u64 = u64::MAX;
/// More than the windows that a rank's steps under way can lie in.
const WINDOWS_KEPT: usize = 32;

/// Where one of a lane's windows starts. It depends on no weight, batch size or world size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub pass: u64,
    /// Within the pass.
    pub window: u64,
    /// The lane's samples of this source before it.
    pub start: u64,
}

pub(crate) struct Dealing {
    source: u64,
    seed: u64,
    windowing: Windowing,
    sizes: Vec<AtomicU64>,
    counted: AtomicUsize,
    has_samples: AtomicBool,
}

pub(crate) struct Window {
    pub mark: Mark,
    pub shards: Vec<usize>,
    /// Where each shard starts in the window, and then its length.
    pub starts: Vec<u64>,
    pub order: Permutation,
    /// The window after it, and that one's shards.
    pub next: Mark,
    pub next_shards: Vec<usize>,
}

impl Window {
    pub(crate) fn end(&self) -> u64 {
        self.next.start
    }
}

/// A window that has a shard of unknown size.
pub(crate) struct Unmeasured {
    pub mark: Mark,
    pub shards: Vec<usize>,
}

/// What is known of where one lane's windows start.
#[derive(Default)]
pub(crate) struct Track {
    /// From an earlier run. The sizes of the shards before them may never be known.
    pub hints: Vec<Mark>,
    /// The latest first.
    recent: Vec<Arc<Window>>,
    /// Where the last search stopped for want of a size.
    frontier: Mark,
}

impl Dealing {
    /// There are at least as many shards as lanes.
    pub(crate) fn new(source: usize, shards: usize, windowing: Windowing, seed: u64) -> Self {
        Self {
            source: source as u64,
            seed,
            windowing,
            sizes: (0..shards).map(|_| UNKNOWN.into()).collect(),
            counted: 0.into(),
            has_samples: false.into(),
        }
    }

    pub(crate) fn size(&self, shard: usize) -> Option<u64> {
        Some(self.sizes[shard].load(SeqCst)).filter(|size| *size != UNKNOWN)
    }

    pub(crate) fn learn(&self, shard: usize, size: u64) {
        self.has_samples.fetch_or(size > 0, SeqCst);
        if self.sizes[shard].swap(size, SeqCst) == UNKNOWN {
            self.counted.fetch_add(1, SeqCst);
        }
    }

    /// Whether all shards are known to be empty.
    pub(crate) fn is_barren(&self) -> bool {
        self.counted.load(SeqCst) == self.sizes.len() && !self.has_samples.load(SeqCst)
    }

    /// The place of the lane's first shard in a pass, and how many it gets.
    fn hand(&self, lane: u64, pass: u64) -> (u64, u64) {
        let lanes = self.windowing.lanes;
        let shards = self.sizes.len() as u64;
        let dealt = (u128::from(pass) * u128::from(shards) % u128::from(lanes)) as u64;
        let first = (lane + lanes - dealt) % lanes;
        (first, (shards - first).div_ceil(lanes))
    }

    fn shuffle(&self, pass: u64) -> Permutation {
        Permutation::of_part(self.sizes.len() as u64, self.seed, pass, "dealt", &[self.source])
    }

    pub(crate) fn has_window(&self, lane: u64, mark: Mark) -> bool {
        mark.window.saturating_mul(self.windowing.shards) < self.hand(lane, mark.pass).1
    }

    pub(crate) fn shards_at(&self, lane: u64, mark: Mark) -> Vec<usize> {
        let Windowing { shards, lanes } = self.windowing;
        let (first, count) = self.hand(lane, mark.pass);
        let shuffle = self.shuffle(mark.pass);
        let turns = mark.window * shards..count.min((mark.window + 1) * shards);
        turns.map(|turn| shuffle.get(first + turn * lanes) as usize).collect()
    }

    /// It starts where `mark` does, for the length of that window may not be known.
    pub(crate) fn after(&self, lane: u64, mark: Mark) -> Mark {
        let next = Mark {
            window: mark.window + 1,
            ..mark
        };
        if self.has_window(lane, next) {
            return next;
        }
        Mark {
            pass: mark.pass.wrapping_add(1),
            window: 0,
            ..mark
        }
    }

    /// Each lane's samples in the first so many passes. All sizes are known.
    pub(crate) fn samples_by_lane(&self, passes: u64) -> Vec<u64> {
        let lanes = self.windowing.lanes as usize;
        let mut samples = vec![0u64; lanes];
        let shards = (0..passes).flat_map(|pass| self.shuffle(pass).get_all(0..self.sizes.len() as u64));
        for (dealt, shard) in shards.enumerate() {
            let lane = &mut samples[dealt % lanes];
            *lane = lane.saturating_add(self.size(shard as usize).unwrap_or(0));
        }
        samples
    }

    /// The window that holds a lane's sample number `draw`.
    pub(crate) fn find(&self, lane: u64, track: &mut Track, draw: u64) -> Result<Arc<Window>, Unmeasured> {
        let holds = |window: &Arc<Window>| (window.mark.start..window.end()).contains(&draw);
        if let Some(at) = track.recent.iter().position(holds) {
            track.recent[..=at].rotate_right(1);
            return Ok(track.recent[0].clone());
        }
        let known = track.recent.iter().map(|window| window.next);
        let known = known.chain(track.hints.iter().copied()).chain([track.frontier]);
        let mut mark = known.filter(|mark| mark.start <= draw).max().unwrap_or_default();
        loop {
            let shards = self.shards_at(lane, mark);
            let sizes: Option<Vec<u64>> = shards.iter().map(|shard| self.size(*shard)).collect();
            let Some(starts) = sizes.filter(|_| !self.is_barren()).map(running_totals) else {
                track.frontier = mark;
                return Err(Unmeasured { mark, shards });
            };
            let len = starts[shards.len()];
            let next = Mark {
                start: mark.start + len,
                ..self.after(lane, mark)
            };
            if draw >= next.start {
                mark = next;
                continue;
            }
            let key = [self.source, lane, mark.window];
            let window = Arc::new(Window {
                order: Permutation::of_part(len, self.seed, mark.pass, "lane", &key),
                next_shards: self.shards_at(lane, next),
                mark,
                shards,
                starts,
                next,
            });
            track.recent.truncate(WINDOWS_KEPT - 1);
            track.recent.insert(0, window.clone());
            return Ok(window);
        }
    }

    /// The passes that a lane has made before its sample number `draw`, with each shard of a pass counted alike.
    pub(crate) fn passes(&self, lane: u64, track: &mut Track, draw: u64) -> f64 {
        let (mark, within) = match self.find(lane, track, draw) {
            Ok(window) => {
                let share = (draw - window.mark.start) as f64 / (window.end() - window.mark.start) as f64;
                (window.mark, share * window.shards.len() as f64)
            }
            Err(Unmeasured { mark, .. }) => (mark, 0.0),
        };
        let done = (mark.window * self.windowing.shards) as f64 + within;
        mark.pass as f64 + done / self.hand(lane, mark.pass).1 as f64
    }
}
