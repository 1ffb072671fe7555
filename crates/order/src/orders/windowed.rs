//! A shuffle within windows of a few shards, so that a rank needs only two windows of each lane at a time.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use shardfeed_error::Result;
use shardfeed_feed::Demand;

use super::order::{Order, Pick, ShardSizes, Step, Uncounted};
use crate::state::Stream;
use crate::step::Steps;
use crate::windows::{Layout, Windowing};

/// The epoch that is ending, the one that begins, and the one after it.
const LAYOUTS_KEPT: usize = 3;

pub(super) struct Windowed {
    pub sizes: ShardSizes,
    windowing: Windowing,
    /// With none, nothing is shuffled.
    seed: Option<u64>,
    layouts: Mutex<Vec<Arc<Layout>>>,
}

impl Windowed {
    pub(super) fn new(sizes: ShardSizes, windowing: Windowing, seed: Option<u64>) -> Self {
        Self {
            sizes,
            windowing,
            seed,
            layouts: Mutex::default(),
        }
    }

    pub(super) fn layout(&self, epoch: u64) -> Arc<Layout> {
        let mut layouts = self.layouts.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(layout) = layouts.iter().find(|layout| layout.epoch() == epoch) {
            return layout.clone();
        }
        layouts.truncate(LAYOUTS_KEPT - 1);
        layouts.insert(
            0,
            Arc::new(Layout::new(&self.sizes.each(), self.windowing, self.seed, epoch)),
        );
        layouts[0].clone()
    }

    /// For so many lanes, from each of which a rank takes up to `longest` samples in a step, and some `others`.
    pub(super) fn tables_for(&self, lanes: u64, longest: u64, others: u64) -> usize {
        let filled = self.sizes.each().iter().filter(|size| **size > 0).count() as u64;
        let window = (self.samples() / filled.max(1))
            .saturating_mul(self.windowing.shards)
            .max(1);
        let in_each_lane = (longest.div_ceil(window) + 1).saturating_mul(self.windowing.shards);
        in_each_lane.saturating_mul(lanes).saturating_add(others).min(filled) as usize
    }

    fn parts(&self, step: &Step) -> Vec<(u64, Range<u64>)> {
        self.windowing.parts(step.position.offset, &step.share)
    }
}

impl Order for Windowed {
    fn samples(&self) -> u64 {
        self.sizes.samples()
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let layout = self.layout(step.position.epoch);
        let samples = self
            .parts(step)
            .into_iter()
            .flat_map(|(lane, places)| layout.samples(lane, &places));
        Ok(samples.map(|(shard, row)| self.sizes.pick_in(shard, row)).collect())
    }

    /// The windows that the step reads, and for each lane where that is just one, the window after it.
    fn demand(&self, step: &Step) -> Demand {
        let layout = self.layout(step.position.epoch);
        let tables = |shards: &[usize]| shards.iter().map(|shard| self.sizes.table(*shard)).collect::<Vec<_>>();
        let mut demand = Demand::default();
        for (lane, places) in self.parts(step) {
            let windows = layout.windows(lane, &places);
            demand
                .now
                .extend(windows.clone().flat_map(|window| tables(layout.shards_of(window))));
            if windows.len() > 1 {
                continue;
            }
            if layout.continues(lane, windows.start) {
                demand.next.extend(tables(layout.shards_of(windows.end)));
            } else {
                let following = self.layout(step.position.epoch.wrapping_add(1));
                demand
                    .next
                    .extend(tables(following.shards_of(following.windows(lane, &(0..1)).start)));
            }
        }
        demand
    }

    fn check(&self, batch_size: u64, world_size: u64) -> Result<()> {
        self.windowing.check(batch_size, world_size)
    }

    fn describe(&self, stream: &mut Stream) {
        stream.window_shards = self.windowing.shards;
        stream.lanes = self.windowing.lanes;
    }

    fn tables_at_once(&self, steps: Steps, ranks: Range<u64>) -> Option<Vec<usize>> {
        let parts = |offset| self.windowing.parts_of_ranks(steps, ranks.clone(), offset);
        let own: HashSet<u64> = parts(0).map(|(lane, _)| lane).collect();
        // The last step joins the lanes' remainders, so a few of its rows may be other lanes'.
        let last = steps.remaining(0).saturating_sub(1) * steps.global_batch();
        let foreign = parts(last).filter(|(lane, _)| !own.contains(lane));
        let foreign: u64 = foreign
            .map(|(_, places)| (places.end - places.start).min(self.windowing.shards))
            .sum();
        let longest = parts(0).map(|(_, places)| places.end - places.start).max().unwrap_or(1);
        Some(vec![self.tables_for(own.len() as u64, longest, foreign)])
    }
}
