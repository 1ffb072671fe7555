//! A mixture of sources that are each read in windows.
//!
//! Position `p`, counted over all epochs, is lane `p mod lanes`'s. All lanes draw from one source at a time, and a
//! source's draw `k` is from lane `k mod lanes` of its pass's windows. So a rank stays with its own shards of each
//! source, and no sample comes again before all of its source have come.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use shardfeed_error::Result;
use shardfeed_feed::{Demand, TableId};

use super::order::{Order, Pick, ShardSizes, Step, Uncounted, in_places, without_repeats};
use super::windowed::Windowed;
use crate::mixture::Mixture;
use crate::permutation::mix;
use crate::schedule::{LEAD_STEPS, Run};
use crate::state::{Change, Position, Stream};
use crate::step::Steps;
use crate::windows::{Layout, Windowing};

pub(super) struct MixedWindows {
    mixture: Mixture,
    /// Each pass over a source is one of its epochs.
    sources: Vec<Windowed>,
    windowing: Windowing,
}

/// Where a draw from a source lies.
struct Spot {
    layout: Arc<Layout>,
    lane: u64,
    place: u64,
    /// The lane's places from this one on.
    left: u64,
}

impl MixedWindows {
    pub(super) fn new(mixture: Mixture, sources: Vec<ShardSizes>, windowing: Windowing, seed: u64) -> Self {
        let windowed = |(sizes, source): (ShardSizes, u64)| Windowed::new(sizes, windowing, Some(mix(seed) ^ source));
        Self {
            mixture,
            sources: sources.into_iter().zip(0..).map(windowed).collect(),
            windowing,
        }
    }

    /// For each of the rank's lanes: its first position, and how many there are, a row apart.
    fn parts(&self, step: &Step) -> Vec<(u128, usize)> {
        let lanes = self.windowing.lanes;
        let offset = step.position.offset;
        let start = self.mixture.overall(step.position);
        let rows = step.share.next_offset - offset;
        // The lanes that have one more sample in a short step run from this one, and may wrap round.
        let turn = (start % u128::from(lanes)) as u64;
        let longer = turn + rows % lanes;
        let before = |lane: u64| {
            lane * (rows / lanes) + lane.clamp(turn, longer) - turn + lane.min(longer.saturating_sub(lanes))
        };
        let first = step.share.positions.start - offset;
        let last = step.share.positions.end - offset;
        let own = (first / rows.div_ceil(lanes)..lanes).take_while(|lane| before(*lane) < last);
        own.filter_map(|lane| {
            let from = first.max(before(lane));
            let count = last
                .min(before(lane + 1))
                .checked_sub(from)
                .filter(|count| *count > 0)?;
            let within = (lane + lanes - turn) % lanes + (from - before(lane)) * lanes;
            Some((start + u128::from(within), count as usize))
        })
        .collect()
    }

    fn spot(&self, source: usize, draw: u128) -> Spot {
        let lanes = self.windowing.lanes;
        let size = self.sources[source].samples();
        let within = (draw % u128::from(size)) as u64;
        Spot {
            layout: self.sources[source].layout((draw / u128::from(size)) as u64),
            lane: within % lanes,
            place: within / lanes,
            left: (size - within).div_ceil(lanes),
        }
    }

    fn samples_of(&self, run: &Run) -> Vec<Pick> {
        let mut picks = Vec::with_capacity(run.places.len());
        while picks.len() < run.places.len() {
            let spot = self.spot(run.source, run.first + self.rows(picks.len() as u64));
            let count = spot.left.min((run.places.len() - picks.len()) as u64);
            let samples = spot.layout.samples(spot.lane, &(spot.place..spot.place + count));
            picks.extend(samples.into_iter().map(|(shard, row)| Pick {
                repeat: spot.layout.epoch(),
                ..self.sources[run.source].sizes.pick_in(shard, row)
            }));
        }
        picks
    }

    fn rows(&self, count: u64) -> u128 {
        u128::from(count) * u128::from(self.windowing.lanes)
    }

    /// Adds the tables of the window that holds a draw, and returns the same lane's first draw after that window.
    fn add_window(&self, source: usize, draw: u128, tables: &mut Vec<TableId>) -> u128 {
        let Spot {
            layout, lane, place, ..
        } = self.spot(source, draw);
        let window = layout.windows(lane, &(place..place + 1)).start;
        if !self.mixture.is_used_up(source, draw) {
            let sizes = &self.sources[source].sizes;
            tables.extend(layout.shards_of(window).iter().map(|shard| sizes.table(*shard)));
        }
        draw + self.rows(layout.end_of(lane, window) - place)
    }
}

impl Order for MixedWindows {
    fn samples(&self) -> u64 {
        self.mixture.epoch_size()
    }

    fn end(&self) -> Option<u64> {
        self.mixture.end()
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let of_lane = |(first, count)| {
            let runs = self.mixture.schedule.runs(first, count);
            in_places(runs.iter().map(|run| (&run.places[..], self.samples_of(run))))
        };
        Ok(self.parts(step).into_iter().flat_map(of_lane).collect())
    }

    /// The windows of all sources that have a weight, drawn from or not, so that none is let go of between its draws.
    fn demand(&self, step: &Step) -> Demand {
        let schedule = &self.mixture.schedule;
        let mut demand = Demand::default();
        let lead = u128::from(step.share.next_offset - step.position.offset) * LEAD_STEPS;
        for (first, count) in self.parts(step) {
            let lane = first % self.rows(1);
            let positions = first - lane..first - lane + self.rows(count as u64);
            let drawn = schedule.drawn_before(positions.start);
            let runs = schedule.runs(first, count);
            for source in schedule.sources_in(positions.clone()) {
                let mut own = runs.iter().filter(|run| run.source == source).peekable();
                if own.peek().is_none() {
                    let after = self.add_window(source, drawn[source] + lane, &mut demand.now);
                    self.add_window(source, after, &mut demand.next);
                }
                for run in own {
                    let last = run.first + self.rows(run.places.len() as u64 - 1);
                    let mut after = self.add_window(source, run.first, &mut demand.now);
                    if after > last {
                        self.add_window(source, after, &mut demand.next);
                    }
                    while after <= last {
                        after = self.add_window(source, after, &mut demand.now);
                    }
                }
            }
            for source in schedule.joining(positions.start, positions.end + lead) {
                self.add_window(source, drawn[source] + lane, &mut demand.next);
            }
        }
        without_repeats(demand)
    }

    fn tables_at_once(&self, steps: Steps, ranks: Range<u64>) -> Option<Vec<usize>> {
        let parts: Vec<_> = self.windowing.parts_of_ranks(steps, ranks, 0).collect();
        let lanes = parts.iter().map(|(lane, _)| lane).collect::<HashSet<_>>().len();
        let longest = parts.iter().map(|(_, places)| places.end - places.start).max();
        let tables = |source: &Windowed| source.tables_for(lanes as u64, longest.unwrap_or(1), 0);
        Some(self.sources.iter().map(tables).collect())
    }

    fn check(&self, batch_size: u64, world_size: u64) -> Result<()> {
        self.windowing.check(batch_size, world_size)
    }

    fn describe(&self, stream: &mut Stream) {
        self.sources[0].describe(stream);
        stream.weights = self.mixture.shares();
    }

    fn changes(&self) -> Vec<Change> {
        self.mixture.changes()
    }

    fn passes(&self, position: Position, _: Steps) -> Vec<f64> {
        self.mixture.passes(position)
    }
}
