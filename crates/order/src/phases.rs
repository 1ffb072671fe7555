//! A mixture's weights over time, in whole numbers: its phases, and the stairs of their ramps.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Extent, MixPlan};

use crate::state::Change;

/// Weights are rounded to this many parts of their sum.
const PARTS: f64 = 1e9;
const STAIRS: u64 = 100;
/// Nothing changes later than this.
pub(crate) const LATEST: u64 = 1 << 62;
/// Of sets of weights times sources, which is what a schedule keeps.
const MOST_WEIGHTS: usize = 1 << 23;

#[derive(Debug, Clone)]
pub(crate) struct Phases {
    phases: Vec<Phase>,
    sources: usize,
    lanes: u64,
}

#[derive(Debug, Clone)]
struct Phase {
    /// Both are multiples of the lanes.
    at: u64,
    ramp: u64,
    parts: Vec<u64>,
}

/// Weights that hold until the next stair. It counts in rows, which are one sample of each lane.
pub(crate) struct Stair {
    pub start: u64,
    pub phase_start: u64,
    pub parts: Vec<u64>,
}

fn parts_of(weights: &[f64]) -> Result<Vec<u64>> {
    let sum: f64 = weights.iter().sum();
    let parts: Vec<u64> = weights
        .iter()
        .map(|weight| (weight / sum * PARTS).round() as u64)
        .collect();
    let is_sound = |(weight, part): (&f64, &u64)| *weight == 0.0 || *part > 0;
    if sum > 0.0 && weights.iter().zip(&parts).all(is_sound) {
        return Ok(parts);
    }
    Err(Error::usage(
        "each weight of a Mix must be positive, and at least a billionth of their sum",
    ))
}

fn shown(parts: &[u64]) -> String {
    let shares: Vec<String> = parts.iter().map(|part| (*part as f64 / PARTS).to_string()).collect();
    shares.join(", ")
}

impl Phases {
    pub(crate) fn new(plan: &MixPlan, sources: usize, seq_len: Option<u64>, lanes: u64) -> Result<Self> {
        let samples = |extent| {
            let samples = match (extent, seq_len) {
                (Extent::Samples(samples), _) => samples,
                (Extent::Tokens(tokens), Some(seq_len)) => tokens.div_ceil(seq_len),
                (Extent::Tokens(_), None) => {
                    return Err(
                        Error::usage("at_tokens and ramp_tokens need seq_len, which says a sample's tokens")
                            .with_hint("set seq_len, or give at and ramp in samples"),
                    );
                }
            };
            Ok(samples.min(LATEST / 2).next_multiple_of(lanes))
        };
        let mut phases = vec![Phase {
            at: 0,
            ramp: 0,
            parts: parts_of(&plan.weights)?,
        }];
        for phase in &plan.phases {
            let at = samples(phase.at)?;
            let before = phases[phases.len() - 1].at;
            if at < before {
                return Err(Error::usage(format!(
                    "phase {} of the Mix begins at sample {at}, and the one before it at {before}",
                    phases.len() + 1
                ))
                .with_hint("give the phases in order; each counts its samples from the start of the run"));
            }
            phases.push(Phase {
                at,
                ramp: samples(phase.ramp)?,
                parts: parts_of(&phase.weights)?,
            });
        }
        if !phases.is_sorted_by_key(|phase| phase.parts.len()) || phases[phases.len() - 1].parts.len() != sources {
            return Err(Error::usage("a Mix's weights do not match its sources"));
        }
        let stairs = |phase: &Phase| phase.ramp.min(STAIRS) as usize + 1;
        let changes = phases.iter().map(stairs).sum::<usize>() + plan.max_passes.iter().flatten().count();
        if changes.saturating_mul(sources) > MOST_WEIGHTS {
            return Err(Error::usage(format!(
                "the weights of {sources} sources change {changes} times, and the product may be at most {MOST_WEIGHTS}"
            ))
            .with_hint("use fewer ramps, each of which is 100 changes, or join sources"));
        }
        Ok(Self { phases, sources, lanes })
    }

    pub(crate) fn sources(&self) -> usize {
        self.sources
    }

    /// Phase one's rounded weights, as a state shows them.
    pub(crate) fn first_shares(&self) -> String {
        shown(&self.phases[0].parts)
    }

    /// The later phases.
    pub(crate) fn changes(&self) -> impl Iterator<Item = Change> {
        self.phases.windows(2).map(|pair| {
            let Phase { at, ramp, parts } = &pair[1];
            let over = if *ramp > 0 {
                format!(" over {ramp}")
            } else {
                String::new()
            };
            Change {
                at: *at,
                text: format!("at {at}{over}: {}", shown(parts)),
                joining: pair[0].parts.len()..parts.len(),
            }
        })
    }

    /// A ramp starts from the weights that hold at its first sample, and its last stair has the new ones.
    pub(crate) fn stairs(&self) -> Vec<Stair> {
        let mut stairs: Vec<Stair> = Vec::new();
        for phase in &self.phases {
            let at = phase.at / self.lanes;
            let ramp = u128::from(phase.ramp / self.lanes);
            stairs.retain(|stair| stair.start <= at);
            let from = stairs.last().map(|stair| stair.parts.clone()).unwrap_or_default();
            for stair in if ramp == 0 { STAIRS } else { 1 }..=STAIRS {
                let part = |source: usize| {
                    let [old, new] = [&from, &phase.parts].map(|parts| parts.get(source).copied().unwrap_or(0));
                    (old * (STAIRS - stair) + new * stair).div_ceil(STAIRS)
                };
                let start = at + (ramp * u128::from(stair - 1) / u128::from(STAIRS)) as u64;
                stairs.pop_if(|last| last.start == start);
                stairs.push(Stair {
                    start,
                    phase_start: at,
                    parts: (0..self.sources).map(part).collect(),
                });
            }
        }
        stairs
    }
}
