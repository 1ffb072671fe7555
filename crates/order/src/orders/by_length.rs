//! Regroups another order's samples, so that neighbours are about as long and a batch needs little padding.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;

use super::order::{Order, Pick, Step, Uncounted};
use crate::permutation::Permutation;
use crate::state::{Position, Stream};
use crate::step::{Share, Steps};

/// The one that is being read, the next, and one for a look back.
const POOLS_KEPT: usize = 3;
/// Spreads the pools' numbers over the seeds.
const ODD_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Grouping {
    /// The samples in a group.
    pub size: u64,
    /// The groups that are sorted together.
    pub pool: u64,
}

pub struct ByLength {
    shuffled: Arc<dyn Order>,
    grouping: Grouping,
    seed: u64,
    /// Of each source's samples.
    lengths: Vec<Vec<u32>>,
    recent: Mutex<VecDeque<(Position, Arc<[Pick]>)>>,
}

impl ByLength {
    pub fn new(shuffled: Arc<dyn Order>, grouping: Grouping, seed: u64, lengths: Vec<Vec<u32>>) -> Self {
        Self {
            shuffled,
            grouping,
            seed,
            lengths,
            recent: Mutex::default(),
        }
    }

    fn pool_size(&self) -> u64 {
        self.grouping.size * self.grouping.pool
    }

    fn pool_at(&self, start: Position) -> Result<Arc<[Pick]>, Uncounted> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, pool)) = recent.iter().find(|(known, _)| *known == start) {
            return Ok(pool.clone());
        }
        let pool: Arc<[Pick]> = self.regroup(start)?.into();
        recent.truncate(POOLS_KEPT - 1);
        recent.push_front((start, pool.clone()));
        Ok(pool)
    }

    fn regroup(&self, start: Position) -> Result<Vec<Pick>, Uncounted> {
        let end = self.samples().min(start.offset + self.pool_size());
        let share = Share {
            positions: start.offset..end,
            filler: false,
            next_offset: end,
        };
        let mut picks = self.shuffled.picks(&Step { position: start, share })?;
        // An epoch's short group is set aside unsorted, or `drop_last` would always drop the shortest samples.
        let size = self.grouping.size as usize;
        let groups = picks.len() / size;
        let rest = picks.split_off(groups * size);
        picks.sort_by_cached_key(|pick| Reverse(self.lengths[pick.table.source][pick.sample as usize]));
        let seed = self.seed.wrapping_add((start.offset + 1).wrapping_mul(ODD_STRIDE));
        let places = Permutation::new(groups.max(1) as u64, seed, start.epoch).get_all(0..groups as u64);
        let shuffled = places
            .into_iter()
            .flat_map(|group| &picks[group as usize * size..][..size]);
        Ok(shuffled.copied().chain(rest).collect())
    }
}

impl Order for ByLength {
    fn samples(&self) -> u64 {
        self.shuffled.samples()
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let mut wanted = step.share.positions.clone();
        let mut picks = Vec::new();
        while !wanted.is_empty() {
            let offset = wanted.start - wanted.start % self.pool_size();
            let pool = self.pool_at(Position {
                offset,
                ..step.position
            })?;
            let end = wanted.end.min(offset + pool.len() as u64);
            picks.extend(&pool[(wanted.start - offset) as usize..(end - offset) as usize]);
            wanted.start = end;
        }
        Ok(picks)
    }

    fn passes(&self, position: Position, steps: Steps) -> Vec<f64> {
        self.shuffled.passes(position, steps)
    }

    fn describe(&self, stream: &mut Stream) {
        self.shuffled.describe(stream);
        stream.by_length = format!("size={}, pool={}", self.grouping.size, self.grouping.pool);
    }
}
