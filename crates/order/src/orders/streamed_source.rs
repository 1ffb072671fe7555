//! One source of a streamed order: a lane's draws from it, as samples and as tables.

use std::ops::Range;

use shardfeed_error::{Error, Result};
use shardfeed_feed::{Demand, TableId};
use shardfeed_manifest::MixPlan;

use super::listed::require_within;
use super::order::{Pick, ShardSizes};
use crate::dealing::{Dealing, Track, Unmeasured};
use crate::locate;
use crate::mixture::no_samples;
use crate::windows::Windowing;

/// Of shards times `max_passes`, all of which are dealt to find where each lane stops.
const MOST_DEALT: u64 = 1 << 28;

#[derive(Clone, Copy)]
pub(super) struct Streaming<'a> {
    pub windowing: Windowing,
    pub seed: u64,
    pub seq_len: Option<u64>,
    pub mix: Option<&'a MixPlan>,
    pub indices: Option<&'a [u64]>,
}

pub(super) struct Source {
    sizes: ShardSizes,
    pub dealing: Dealing,
    /// Each lane's samples in `max_passes` passes.
    pub limits: Option<Vec<u64>>,
    /// The rows of each shard that `indices` lists.
    listed: Option<Vec<Vec<u64>>>,
}

fn needs_counts(what: &str) -> Error {
    Error::usage(format!("under Streamed, {what} needs each shard's counts"))
        .with_hint("write them with `shardfeed prefetch SOURCE --count-only -o FILE`, and open that manifest")
}

impl Source {
    pub(super) fn new(number: usize, sizes: ShardSizes, config: Streaming) -> Result<Self> {
        let windowing = config.windowing;
        let mut each = sizes.each();
        if (each.len() as u64) < windowing.lanes {
            return Err(Error::usage(format!(
                "Streamed deals whole shards to its {} lanes, and source {number} has {}",
                windowing.lanes,
                each.len()
            ))
            .with_hint("lower lanes, or use Windowed, which cuts shards"));
        }
        let listed = config.indices.map(|samples| rows_by_shard(samples, &sizes));
        let listed = listed.transpose()?;
        if let Some(listed) = &listed {
            each = listed.iter().map(|rows| rows.len() as u64).collect();
        }
        let dealing = Dealing::new(number, each.len(), windowing, config.seed);
        for (shard, size) in each.iter().enumerate().filter(|_| sizes.is_counted()) {
            dealing.learn(shard, *size);
        }
        if dealing.is_barren() {
            return Err(no_samples(number));
        }
        let limits = match config.mix.and_then(|plan| plan.max_passes_of(number)) {
            Some(_) if !sizes.is_counted() => return Err(needs_counts("max_passes")),
            Some(passes) if passes.saturating_mul(each.len() as u64) > MOST_DEALT => {
                return Err(Error::usage(format!(
                    "under Streamed, max_passes times a source's shards may be at most {MOST_DEALT}"
                )));
            }
            passes => passes.map(|passes| dealing.samples_by_lane(passes)),
        };
        Ok(Self {
            sizes,
            dealing,
            limits,
            listed,
        })
    }

    pub(super) fn tables<'a>(&'a self, shards: &'a [usize]) -> impl Iterator<Item = TableId> + 'a {
        shards.iter().map(|shard| self.sizes.table(*shard))
    }

    pub(super) fn is_used_up(&self, lane: u64, draws: u64) -> bool {
        self.limits
            .as_ref()
            .is_some_and(|limits| draws >= limits[lane as usize])
    }

    pub(super) fn samples(&self, lane: u64, track: &mut Track, draws: Range<u64>) -> Result<Vec<Pick>, Unmeasured> {
        let mut picks = Vec::with_capacity((draws.end - draws.start) as usize);
        let mut draw = draws.start;
        while draw < draws.end {
            let window = self.dealing.find(lane, track, draw)?;
            let end = draws.end.min(window.end());
            for place in window.order.get_all(draw - window.mark.start..end - window.mark.start) {
                let (at, row) = locate(&window.starts, place);
                let shard = window.shards[at];
                let (row, repeat) = match &self.listed {
                    Some(listed) => (listed[shard][row as usize], window.mark.pass << 32 ^ row),
                    None => (row, window.mark.pass),
                };
                picks.push(Pick {
                    repeat,
                    ..self.sizes.pick_in(shard, row)
                });
            }
            draw = end;
        }
        Ok(picks)
    }

    /// The windows that hold `draws`, or the next draw if there are none, and the window after just one.
    pub(super) fn add_windows(&self, lane: u64, track: &mut Track, draws: Range<u64>, demand: &mut Demand) {
        let mut draw = draws.start;
        while !self.is_used_up(lane, draw) {
            let is_first = draw == draws.start;
            let window = match self.dealing.find(lane, track, draw) {
                Ok(window) => window,
                Err(Unmeasured { mark, shards }) => {
                    demand.now.extend(self.tables(&shards));
                    if is_first {
                        let following = self.dealing.shards_at(lane, self.dealing.after(lane, mark));
                        demand.next.extend(self.tables(&following));
                    }
                    return;
                }
            };
            demand.now.extend(self.tables(&window.shards));
            draw = window.end();
            if draw >= draws.end {
                if is_first && !self.is_used_up(lane, draw) {
                    demand.next.extend(self.tables(&window.next_shards));
                }
                return;
            }
        }
    }
}

fn rows_by_shard(samples: &[u64], sizes: &ShardSizes) -> Result<Vec<Vec<u64>>> {
    if !sizes.is_counted() {
        return Err(needs_counts("indices"));
    }
    require_within(samples, sizes)?;
    let mut rows = vec![Vec::new(); sizes.each().len()];
    for pick in samples.iter().map(|sample| sizes.pick(*sample)) {
        rows[pick.table.shard].push(pick.row);
    }
    Ok(rows)
}
