//! The order that needs no counts: each lane reads whole shards that are dealt to it, and learns their sizes as it goes.
//!
//! Every lane gives a step as many samples as the others, so one offset says where all of them are. Each lane runs a
//! mixture's schedule by itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use shardfeed_error::{Error, Result};
use shardfeed_feed::{Demand, TableId};
use shardfeed_manifest::MixPlan;

use super::order::{Order, Pick, ShardSizes, Step, Uncounted, in_places, without_repeats};
use super::streamed_source::{Source, Streaming};
use crate::dealing::{Mark, Track, Unmeasured};
use crate::mixture::no_samples;
use crate::phases::Phases;
use crate::schedule::{LEAD_STEPS, Run, Schedule};
use crate::state::{Change, Position, Stream};
use crate::step::Steps;
use crate::windows::Windowing;

/// The length of the one epoch, which any reader of JSON holds exactly.
const ENDLESS: u64 = 1 << 53;

pub struct Streamed {
    sources: Vec<Source>,
    windowing: Windowing,
    phases: Phases,
    is_mix: bool,
    changes: Vec<Change>,
    /// In a lane's samples.
    end: Option<u64>,
    lanes: Mutex<Lanes>,
}

/// A rank works out only those that it reads.
#[derive(Default)]
struct Lanes {
    known: BTreeMap<u64, Arc<Lane>>,
    /// For the others, each with its source.
    hints: BTreeMap<u64, Vec<(usize, Mark)>>,
}

struct Lane {
    number: u64,
    schedule: Schedule,
    /// One for each source.
    tracks: Mutex<Vec<Track>>,
}

impl Lane {
    fn tracks(&self) -> MutexGuard<'_, Vec<Track>> {
        self.tracks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The window in which a lane stands in a source.
pub struct LaneCursor {
    pub lane: u64,
    pub source: usize,
    pub mark: Mark,
    /// Of that window and the next.
    pub shards: Vec<usize>,
}

impl Streamed {
    pub(super) fn new(config: Streaming, sources: Vec<ShardSizes>) -> Result<Self> {
        let Streaming { windowing, seq_len, .. } = config;
        let alone = MixPlan {
            weights: vec![1.0],
            ..MixPlan::default()
        };
        let plan = config.mix.unwrap_or(&alone);
        if plan.epoch_size.is_some() {
            return Err(Error::usage("Streamed has no epochs, so its Mix takes no epoch_size")
                .with_hint("leave it out, and stop after so many steps"));
        }
        let phases = Phases::new(plan, sources.len(), seq_len, windowing.lanes)?;
        let source = |(number, sizes)| Source::new(number, sizes, config);
        let mut order = Self {
            sources: sources.into_iter().enumerate().map(source).collect::<Result<_>>()?,
            windowing,
            changes: phases.changes().collect(),
            phases,
            is_mix: config.mix.is_some(),
            end: None,
            lanes: Mutex::default(),
        };
        if order.sources.iter().any(|source| source.limits.is_some()) {
            order.find_exits(plan);
        }
        Ok(order)
    }

    /// A limit changes the stream from where the first lane reaches it, and the stream ends with its first lane.
    fn find_exits(&mut self, plan: &MixPlan) {
        let mut earliest = BTreeMap::new();
        for lane in 0..self.windowing.lanes {
            let schedule = self.schedule_of(lane);
            let never_dealt = (0..self.sources.len()).filter(|source| self.sources[*source].is_used_up(lane, 0));
            for (at, source) in schedule.exits.into_iter().chain(never_dealt.map(|source| (0, source))) {
                let first = earliest.entry(source).or_insert(at);
                *first = at.min(*first);
            }
            self.end = self.end.into_iter().chain(schedule.end).min();
        }
        self.changes.extend(earliest.into_iter().map(|(source, at)| Change {
            at: at.saturating_mul(self.windowing.lanes),
            text: format!(
                "source {source} ends after {} passes",
                plan.max_passes_of(source).unwrap_or(0)
            ),
            joining: 0..0,
        }));
        self.changes.sort_by_key(|change| change.at);
    }

    fn schedule_of(&self, lane: u64) -> Schedule {
        let limit = |source: &Source| Some(source.limits.as_ref()?[lane as usize]);
        let limits: Vec<_> = self.sources.iter().map(limit).collect();
        Schedule::new(&self.phases, &limits, 1, lane)
    }

    fn lane(&self, number: u64) -> Arc<Lane> {
        let Lanes { known, hints } = &mut *self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || {
            let mut tracks: Vec<Track> = self.sources.iter().map(|_| Track::default()).collect();
            for (source, mark) in hints.remove(&number).unwrap_or_default() {
                tracks[source].hints.push(mark);
            }
            Arc::new(Lane {
                number,
                schedule: self.schedule_of(number),
                tracks: Mutex::new(tracks),
            })
        };
        known.entry(number).or_insert_with(new).clone()
    }

    fn parts(&self, step: &Step) -> impl Iterator<Item = (Arc<Lane>, Range<u64>)> {
        let parts = self.windowing.parts(step.position.offset, &step.share);
        parts.into_iter().map(|(lane, places)| (self.lane(lane), places))
    }

    /// The lanes of the rank of `steps`, each with its draws from each source before a position.
    fn own_lanes(&self, position: Position, steps: Steps) -> Vec<(Arc<Lane>, Vec<u128>)> {
        let parts = steps.share(0).map(|share| self.windowing.parts(0, &share));
        let place = u128::from(position.offset / self.windowing.lanes);
        let with_draws = |(number, _)| {
            let lane = self.lane(number);
            let drawn = lane.schedule.drawn_before(place);
            (lane, drawn)
        };
        parts.into_iter().flatten().map(with_draws).collect()
    }

    pub fn is_counted(&self, table: TableId) -> bool {
        let dealing = &self.sources[table.source].dealing;
        dealing.size(table.shard).is_some() && !dealing.is_barren()
    }

    /// Fails once all of a source's shards have turned out to be empty.
    pub fn learn(&self, table: TableId, samples: u64) -> Result<()> {
        let dealing = &self.sources[table.source].dealing;
        dealing.learn(table.shard, samples);
        if dealing.is_barren() {
            return Err(no_samples(table.source));
        }
        Ok(())
    }

    /// Whether the rank of `steps` would have to count shards from the first on, to start at a position.
    pub fn must_recount(&self, position: Position, steps: Steps) -> bool {
        self.own_lanes(position, steps).iter().any(|(lane, drawn)| {
            let mut tracks = lane.tracks();
            let mut each = self.sources.iter().zip(tracks.iter_mut()).zip(drawn);
            each.any(|((source, track), drawn)| {
                let has_hint = track.hints.iter().any(|hint| u128::from(hint.start) <= *drawn);
                let found = source.dealing.find(lane.number, track, *drawn as u64);
                !has_hint && found.is_err_and(|window| u128::from(window.mark.start) < *drawn)
            })
        })
    }

    pub fn cursors(&self, position: Position, steps: Steps) -> Vec<LaneCursor> {
        let mut cursors = Vec::new();
        for (lane, drawn) in self.own_lanes(position, steps) {
            for (source, (track, drawn)) in lane.tracks().iter_mut().zip(drawn).enumerate() {
                let dealing = &self.sources[source].dealing;
                let found = dealing.find(lane.number, track, drawn as u64);
                let mark = found.map_or_else(|window| window.mark, |window| window.mark);
                let windows = [mark, dealing.after(lane.number, mark)];
                cursors.push(LaneCursor {
                    lane: lane.number,
                    source,
                    mark,
                    shards: windows.map(|mark| dealing.shards_at(lane.number, mark)).concat(),
                });
            }
        }
        cursors
    }

    /// Whether a lane of a source has such a window.
    pub fn has_window(&self, lane: u64, source: usize, mark: Mark) -> bool {
        let has_window = |source: &Source| source.dealing.has_window(lane, mark);
        lane < self.windowing.lanes && mark.start < ENDLESS && self.sources.get(source).is_some_and(has_window)
    }

    /// Takes in where a window starts, from an earlier run.
    pub fn hint(&self, lane: u64, source: usize, mark: Mark) {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        match lanes.known.get(&lane) {
            Some(known) => known.tracks()[source].hints.push(mark),
            None => lanes.hints.entry(lane).or_default().push((source, mark)),
        }
    }
}

impl Order for Streamed {
    fn samples(&self) -> u64 {
        ENDLESS - ENDLESS % self.windowing.lanes
    }

    fn end(&self) -> Option<u64> {
        self.end.map(|end| end.saturating_mul(self.windowing.lanes))
    }

    fn samples_in(&self, epoch: u64) -> u64 {
        if epoch > 0 {
            return 0;
        }
        self.end().unwrap_or(u64::MAX).min(self.samples())
    }

    fn picks(&self, step: &Step) -> Result<Vec<Pick>, Uncounted> {
        let mut picks = Vec::new();
        let mut uncounted = Vec::new();
        for (lane, places) in self.parts(step) {
            let runs = lane
                .schedule
                .runs(places.start.into(), (places.end - places.start) as usize);
            let mut tracks = lane.tracks();
            let found = runs.iter().filter_map(|Run { source, first, places }| {
                let draws = *first as u64..*first as u64 + places.len() as u64;
                let picks = self.sources[*source].samples(lane.number, &mut tracks[*source], draws);
                let note = |window: Unmeasured| uncounted.extend(self.sources[*source].tables(&window.shards));
                Some((&places[..], picks.map_err(note).ok()?))
            });
            picks.append(&mut in_places(found));
        }
        if uncounted.is_empty() {
            Ok(picks)
        } else {
            Err(Uncounted(uncounted))
        }
    }

    /// The windows of all sources that have a weight, drawn from or not, so that none is let go of between its draws.
    fn demand(&self, step: &Step) -> Demand {
        let mut demand = Demand::default();
        let lead = u128::from((step.share.next_offset - step.position.offset) / self.windowing.lanes) * LEAD_STEPS;
        for (lane, places) in self.parts(step) {
            let [from, to] = [places.start, places.end].map(u128::from);
            let [before, after] = [from, to].map(|place| lane.schedule.drawn_before(place));
            let draws = |source: usize| before[source] as u64..after[source] as u64;
            let mut tracks = lane.tracks();
            for source in lane.schedule.sources_in(from..to) {
                self.sources[source].add_windows(lane.number, &mut tracks[source], draws(source), &mut demand);
            }
            for source in lane.schedule.joining(from, to + lead) {
                let mut joining = Demand::default();
                self.sources[source].add_windows(lane.number, &mut tracks[source], draws(source), &mut joining);
                demand.next.append(&mut joining.now);
            }
        }
        without_repeats(demand)
    }

    /// To weigh tables ahead would fetch shards out of their turn. What does not fit is kept in memory.
    fn tables_at_once(&self, _: Steps, _: Range<u64>) -> Option<Vec<usize>> {
        Some(vec![0; self.sources.len()])
    }

    fn check(&self, batch_size: u64, world_size: u64) -> Result<()> {
        self.windowing.check(batch_size, world_size)
    }

    fn describe(&self, stream: &mut Stream) {
        stream.window_shards = self.windowing.shards;
        stream.lanes = self.windowing.lanes;
        stream.is_streamed = true;
        if self.is_mix {
            stream.weights = self.phases.first_shares();
        }
    }

    fn changes(&self) -> Vec<Change> {
        self.changes.clone()
    }

    /// The mean of the rank's lanes.
    fn passes(&self, position: Position, steps: Steps) -> Vec<f64> {
        let lanes = self.own_lanes(position, steps);
        let mut passes = vec![0.0; self.sources.len()];
        for (lane, drawn) in &lanes {
            for (source, (track, drawn)) in lane.tracks().iter_mut().zip(drawn).enumerate() {
                passes[source] += self.sources[source].dealing.passes(lane.number, track, *drawn as u64);
            }
        }
        passes.iter().map(|sum| sum / lanes.len().max(1) as f64).collect()
    }
}
