//! The order for data larger than a node: shards in a new order each epoch, cut into lanes and mixed within windows.
//!
//! ```text
//! shards    │ 7 │ 2 │ 5 │ 0 │ 4 ┊ 4 │ 8 │ 1 │ 6 │ 3 │     the epoch's stream; shard 4 is cut
//! windows   │   0   │   1   │ 2 ┊   3   │   4   │ 5 │     shards = 2
//! lanes     │         0         ┊         1         │     lanes = 2
//! ```

use std::ops::Range;

use serde::Deserialize;
use shardfeed_error::{Error, Result};

use crate::step::spread;
use crate::{Permutation, Share, Steps, locate, running_totals};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Windowing {
    pub shards: u64,
    pub lanes: u64,
}

impl Windowing {
    pub fn check(self, batch_size: u64, world_size: u64) -> Result<()> {
        let Self { shards, lanes } = self;
        if shards > 0 && lanes > 0 && batch_size.saturating_mul(world_size).is_multiple_of(lanes) {
            return Ok(());
        }
        Err(Error::usage(format!(
            "a step takes an equal part from each lane, and the global batch of {batch_size} × {world_size} ranks is \
             not a multiple of lanes={lanes}"
        ))
        .with_hint("change batch_size; lanes is part of the order, and stays the same through a resume"))
    }

    /// A rank's share of the step at `offset`, as places within lanes.
    pub fn parts(self, offset: u64, share: &Share) -> Vec<(u64, Range<u64>)> {
        let rows = share.next_offset - offset;
        let first = share.positions.start - offset;
        let last = share.positions.end - offset;
        // The first lanes may be one row longer, so this lane is not past the first one that is wanted.
        let from = first / rows.div_ceil(self.lanes);
        let lanes = (from..self.lanes).map(|lane| (lane, spread(rows, self.lanes, lane)));
        let parts = lanes
            .take_while(|(_, part)| part.start < last)
            .filter(|(_, part)| part.end > first);
        let within = |part: &Range<u64>, row: u64| offset / self.lanes + row.clamp(part.start, part.end) - part.start;
        parts
            .map(|(lane, part)| (lane, within(&part, first)..within(&part, last)))
            .collect()
    }

    pub(crate) fn parts_of_ranks(
        self,
        steps: Steps,
        ranks: Range<u64>,
        offset: u64,
    ) -> impl Iterator<Item = (u64, Range<u64>)> {
        let shares = ranks.filter_map(move |rank| steps.of_rank(rank).share(offset));
        shares.flat_map(move |share| self.parts(offset, &share))
    }
}

/// One epoch's lanes and windows. It has an entry for each shard, and none for a row.
#[derive(Debug)]
pub struct Layout {
    /// `None` is file order.
    seed: Option<u64>,
    epoch: u64,
    lanes: u64,
    /// The shards that have samples, in the order of the stream.
    shards: Vec<usize>,
    /// Where each of those starts in the stream, and then its length.
    shard_starts: Vec<u64>,
    /// The same for windows.
    window_starts: Vec<u64>,
}

impl Layout {
    /// `sizes` are the samples in each shard.
    pub fn new(sizes: &[u64], windowing: Windowing, seed: Option<u64>, epoch: u64) -> Self {
        let mut shards: Vec<usize> = (0..sizes.len()).filter(|shard| sizes[*shard] > 0).collect();
        if let Some(seed) = seed {
            let len = shards.len() as u64;
            let order = Permutation::of_part(len, seed, epoch, "shards", &[]).get_all(0..len);
            shards = order.into_iter().map(|at| shards[at as usize]).collect();
        }
        let shard_starts = running_totals(shards.iter().map(|shard| sizes[*shard]));
        let samples = shard_starts[shards.len()];
        let lanes = windowing.lanes;
        let mut window_starts = Vec::new();
        for lane in (0..lanes.min(samples)).map(|lane| spread(samples, lanes, lane)) {
            let later = shard_starts[locate(&shard_starts, lane.start).0..]
                .iter()
                .step_by(windowing.shards as usize);
            window_starts.push(lane.start);
            window_starts.extend(later.skip(1).take_while(|start| **start < lane.end));
        }
        window_starts.push(samples);
        Self {
            seed,
            epoch,
            lanes,
            shards,
            shard_starts,
            window_starts,
        }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    fn lane(&self, lane: u64) -> Range<u64> {
        spread(self.shard_starts[self.shards.len()], self.lanes, lane)
    }

    /// The windows that hold these places of a lane. They are numbered through all lanes.
    pub fn windows(&self, lane: u64, places: &Range<u64>) -> Range<usize> {
        let window_at = |place| locate(&self.window_starts, self.lane(lane).start + place).0;
        window_at(places.start)..window_at(places.end - 1) + 1
    }

    /// Whether the lane goes on after this window.
    pub fn continues(&self, lane: u64, window: usize) -> bool {
        self.window_starts[window + 1] < self.lane(lane).end
    }

    /// The place in a lane at which one of its windows ends.
    pub(crate) fn end_of(&self, lane: u64, window: usize) -> u64 {
        self.window_starts[window + 1] - self.lane(lane).start
    }

    pub fn shards_of(&self, window: usize) -> &[usize] {
        let shard_at = |position| locate(&self.shard_starts, position).0;
        &self.shards[shard_at(self.window_starts[window])..=shard_at(self.window_starts[window + 1] - 1)]
    }

    /// The samples at these places of a lane, each as a shard and a number within it.
    pub fn samples(&self, lane: u64, places: &Range<u64>) -> Vec<(usize, u64)> {
        let lane_start = self.lane(lane).start;
        let first_window = self.windows(lane, &(0..1)).start;
        let mut samples = Vec::with_capacity((places.end - places.start) as usize);
        for window in self.windows(lane, places) {
            let start = self.window_starts[window];
            let end = self.window_starts[window + 1];
            let [from, to] = [places.start, places.end].map(|place| (lane_start + place).clamp(start, end) - start);
            let key = [lane, (window - first_window) as u64];
            let mixed = match self.seed {
                Some(seed) => Permutation::of_part(end - start, seed, self.epoch, "window", &key).get_all(from..to),
                None => (from..to).collect(),
            };
            let found = mixed.into_iter().map(|place| locate(&self.shard_starts, start + place));
            samples.extend(found.map(|(at, row)| (self.shards[at], row)));
        }
        samples
    }
}
