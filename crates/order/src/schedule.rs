//! Which source each position of a mixture draws from, and how many draws from it came before.
//!
//! It is a list of stretches, in each of which the weights are constant. A stretch depends only on what came before
//! it, so a later phase never changes the past.

use std::ops::Range;

use crate::phases::{LATEST, Phases};
use crate::shares::Shares;

/// Keeps a position times a weight within 128 bits. No run gets this far.
pub(crate) const PERIOD: u128 = 1 << 90;
/// A source's first window is read so many steps before it joins.
pub(crate) const LEAD_STEPS: u128 = 1024;

#[derive(Debug, Clone)]
pub(crate) struct Schedule {
    stretches: Vec<Stretch>,
    /// So many neighbouring positions draw from one source.
    row: u64,
    /// Where each source that has a limit is used up, in that order.
    pub exits: Vec<(u64, usize)>,
    /// Where no source is left.
    pub end: Option<u64>,
}

#[derive(Debug, Clone)]
struct Stretch {
    start: u64,
    shares: Shares,
    /// It takes the shares' draws from this one on, so that short stretches do not all round the same way.
    skipped: u128,
    /// Each slot's part of those.
    skipped_by_slot: Vec<u128>,
    /// From each source, before it.
    drawn: Vec<u64>,
}

/// Draws from one source, a row apart.
pub(crate) struct Run {
    pub source: usize,
    /// The draws from the source before the first of these.
    pub first: u128,
    /// Which of the positions that were asked for these are.
    pub places: Vec<usize>,
}

impl Stretch {
    fn drawn_before(&self, position: u128, row: u128) -> Vec<u128> {
        let within = position - u128::from(self.start);
        let draws = self.skipped + within / row;
        let mut drawn: Vec<u128> = self.drawn.iter().copied().map(u128::from).collect();
        for (slot, count) in self.shares.counts(draws).into_iter().enumerate() {
            drawn[self.shares.sources[slot]] += (count - self.skipped_by_slot[slot]) * row;
        }
        if !within.is_multiple_of(row) {
            let mut add_rest = |slot, _, _| drawn[self.shares.sources[slot]] += within % row;
            self.shares.deal(draws, vec![0], &mut add_rest);
        }
        drawn
    }

    /// The position after the draw that uses up a slot's source.
    fn exit(&self, slot: usize, limit: u64, row: u128) -> Option<u64> {
        let left = u128::from(limit - self.drawn[self.shares.sources[slot]]);
        let rows = left.div_ceil(row);
        let last = self.shares.draws_until(slot, self.skipped_by_slot[slot] + rows) - 1;
        let position = u128::from(self.start) + (last - self.skipped) * row + left - (rows - 1) * row;
        u64::try_from(position).ok().filter(|position| *position < LATEST)
    }
}

impl Schedule {
    /// `limits` are the most draws from each source. Each phase begins at its draw `lead`.
    pub(crate) fn new(phases: &Phases, limits: &[Option<u64>], row: u64, lead: u64) -> Self {
        let mut schedule = Self {
            stretches: Vec::new(),
            row,
            exits: Vec::new(),
            end: None,
        };
        let mut drawn = vec![0; phases.sources()];
        let mut start = 0;
        let stairs = phases.stairs();
        for (at, stair) in stairs.iter().enumerate() {
            let until = stairs.get(at + 1).map(|next| next.start * row);
            while until.is_none_or(|until| start < until) {
                let is_left = |source: usize| limits[source].is_none_or(|limit| drawn[source] < limit);
                let part = |source: usize| if is_left(source) { stair.parts[source] } else { 0 };
                let mut parts: Vec<u64> = (0..drawn.len()).map(part).collect();
                let heaviest = (0..parts.len()).rev().max_by_key(|source| parts[*source]);
                let Some(heaviest) = heaviest.filter(|source| parts[*source] > 0) else {
                    schedule.end = Some(start);
                    return schedule;
                };
                let mut stop = until;
                // A source has left in the middle of a row. One other fills it, so that the rest keep their lanes.
                if !start.is_multiple_of(row) {
                    parts = (0..parts.len()).map(|source| u64::from(source == heaviest)).collect();
                    stop = Some(start.next_multiple_of(row));
                }
                let shares = Shares::new(&parts);
                let skipped = u128::from(start / row - stair.phase_start + lead);
                let stretch = Stretch {
                    start,
                    skipped_by_slot: shares.counts(skipped),
                    shares,
                    skipped,
                    drawn,
                };
                let Some(next) = schedule.push(stretch, limits, stop) else {
                    return schedule;
                };
                (start, drawn) = next;
            }
        }
        schedule
    }

    /// Returns where the stretch stops, at `stop` or as a source leaves, and the draws until then.
    fn push(&mut self, stretch: Stretch, limits: &[Option<u64>], stop: Option<u64>) -> Option<(u64, Vec<u64>)> {
        let row = u128::from(self.row);
        let slots = stretch.shares.sources.iter().enumerate();
        let exits = slots.filter_map(|(slot, source)| Some((stretch.exit(slot, limits[*source]?, row)?, *source)));
        let exit = exits.min().filter(|(exit, _)| stop.is_none_or(|stop| *exit <= stop));
        self.exits.extend(exit);
        let next = exit.map(|(exit, _)| exit).or(stop).map(|stop| {
            let drawn = stretch.drawn_before(stop.into(), row);
            (stop, drawn.into_iter().map(|drawn| drawn as u64).collect())
        });
        self.stretches.push(stretch);
        next
    }

    /// The stretch that holds a position, and those after it.
    fn from(&self, position: u128) -> &[Stretch] {
        let begun = self
            .stretches
            .partition_point(|stretch| u128::from(stretch.start) <= position);
        &self.stretches[begun.saturating_sub(1)..]
    }

    /// The draws at `count` positions that are a row apart, and before the end.
    pub(crate) fn runs(&self, first: u128, count: usize) -> Vec<Run> {
        let row = u128::from(self.row);
        let mut runs = Vec::new();
        let mut done = 0;
        while done < count {
            let position = first + done as u128 * row;
            let [stretch, later @ ..] = self.from(position) else {
                break;
            };
            let room = later
                .first()
                .map(|next| (u128::from(next.start) - position).div_ceil(row));
            let end = room.map_or(count, |room| (done as u128 + room).min(count as u128) as usize);
            let within = position - u128::from(stretch.start);
            let mut add = |slot: usize, earlier: u128, places| {
                let source = stretch.shares.sources[slot];
                let rows = earlier - stretch.skipped_by_slot[slot];
                let first = u128::from(stretch.drawn[source]) + rows * row + within % row;
                runs.push(Run { source, first, places });
            };
            stretch
                .shares
                .deal(stretch.skipped + within / row, (done..end).collect(), &mut add);
            done = end;
        }
        runs
    }

    /// From each source. It is empty if the stream ends before it begins.
    pub(crate) fn drawn_before(&self, position: u128) -> Vec<u128> {
        let position = self.end.map_or(position, |end| position.min(end.into()));
        let stretch = self.from(position).first();
        stretch.map_or_else(Vec::new, |stretch| stretch.drawn_before(position, self.row.into()))
    }

    /// The sources that have a weight at any of these positions, in order.
    pub(crate) fn sources_in(&self, positions: Range<u128>) -> Vec<usize> {
        let stretches = self.from(positions.start).iter();
        let mut sources: Vec<usize> = stretches
            .take_while(|stretch| u128::from(stretch.start) < positions.end)
            .flat_map(|stretch| stretch.shares.sources.iter().copied())
            .collect();
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    /// The sources that have no weight at `position` and get one before `until`.
    pub(crate) fn joining(&self, position: u128, until: u128) -> Vec<usize> {
        let mut sources: Vec<usize> = Vec::new();
        for pair in self.from(position).windows(2) {
            if u128::from(pair[1].start) >= until {
                break;
            }
            let [before, after] = [&pair[0], &pair[1]].map(|stretch| &stretch.shares.sources);
            if before != after {
                sources.extend(after.iter().filter(|source| before.binary_search(source).is_err()));
            }
        }
        sources
    }
}
