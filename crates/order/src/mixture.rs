//! A schedule over sources whose sizes are known, in epochs: which source each position draws from, and which sample.

use std::ops::Range;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::MixPlan;

use crate::Permutation;
use crate::phases::{LATEST, Phases};
use crate::schedule::{PERIOD, Run, Schedule};
use crate::state::{Change, Position};

#[derive(Debug, Clone)]
pub struct Mixture {
    phases: Phases,
    pub(crate) schedule: Schedule,
    sizes: Vec<u64>,
    /// The most draws from each source.
    limits: Vec<Option<u64>>,
    epoch_size: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Drawn {
    pub source: usize,
    pub sample: u64,
    /// Over the source, counted through all epochs.
    pub pass: u64,
}

pub(crate) fn no_samples(source: usize) -> Error {
    Error::usage(format!("source {source} has no samples, and so cannot be drawn from"))
}

impl Mixture {
    /// `sizes` are the samples in each source. An epoch is as long as their sum, unless `epoch_size` says otherwise.
    pub fn new(weights: &[f64], sizes: Vec<u64>, epoch_size: Option<u64>) -> Result<Self> {
        let plan = MixPlan {
            weights: weights.to_vec(),
            epoch_size,
            ..MixPlan::default()
        };
        Self::planned(&plan, sizes, None, 1)
    }

    /// All `lanes` draw from the same source at the same time.
    pub fn planned(plan: &MixPlan, sizes: Vec<u64>, seq_len: Option<u64>, lanes: u64) -> Result<Self> {
        let phases = Phases::new(plan, sizes.len(), seq_len, lanes)?;
        if let Some(source) = sizes.iter().position(|size| *size == 0) {
            return Err(no_samples(source));
        }
        let limit = |(source, size): (usize, &u64)| Some(plan.max_passes_of(source)?.saturating_mul(*size).min(LATEST));
        let limits: Vec<_> = sizes.iter().enumerate().map(limit).collect();
        let first_sizes = sizes[..plan.weights.len()].iter().copied();
        Ok(Self {
            schedule: Schedule::new(&phases, &limits, lanes, 0),
            epoch_size: plan.epoch_size.unwrap_or(first_sizes.fold(0, u64::saturating_add)),
            phases,
            sizes,
            limits,
        })
    }

    pub fn epoch_size(&self) -> u64 {
        self.epoch_size
    }

    /// Where no source is left, counted over all epochs.
    pub fn end(&self) -> Option<u64> {
        self.schedule.end
    }

    /// Phase one's rounded weights, as a state shows them.
    pub fn shares(&self) -> String {
        self.phases.first_shares()
    }

    pub fn changes(&self) -> Vec<Change> {
        let exit = |(at, source): &(u64, usize)| Change {
            at: *at,
            text: format!("at {at}: source {source} is used up"),
            joining: 0..0,
        };
        let exits = self.schedule.exits.iter().map(exit);
        let mut changes: Vec<Change> = self.phases.changes().chain(exits).collect();
        changes.sort_by_key(|change| change.at);
        changes
    }

    pub(crate) fn overall(&self, position: Position) -> u128 {
        position.overall(self.epoch_size) % PERIOD
    }

    pub(crate) fn is_used_up(&self, source: usize, draws: u128) -> bool {
        self.limits[source].is_some_and(|limit| draws >= limit.into())
    }

    /// How often each source has been gone through before a position.
    pub fn passes(&self, position: Position) -> Vec<f64> {
        let drawn = self.schedule.drawn_before(self.overall(position)).into_iter();
        drawn
            .zip(&self.sizes)
            .map(|(drawn, size)| drawn as f64 / *size as f64)
            .collect()
    }

    /// The source and sample at each position. With no `seed`, every pass over a source is in file order.
    pub fn draw(&self, seed: Option<u64>, epoch: u64, positions: Range<u64>) -> Vec<(usize, u64)> {
        self.draw_with_passes(seed, epoch, positions)
            .into_iter()
            .map(|drawn| (drawn.source, drawn.sample))
            .collect()
    }

    pub(crate) fn draw_with_passes(&self, seed: Option<u64>, epoch: u64, positions: Range<u64>) -> Vec<Drawn> {
        let offset = positions.start;
        let mut drawn = vec![Drawn::default(); (positions.end - offset) as usize];
        for Run { source, first, places } in self
            .schedule
            .runs(self.overall(Position { epoch, offset }), drawn.len())
        {
            self.fill(&mut drawn, &places, seed, source, first);
        }
        drawn
    }

    /// A source's k-th draw is from its pass `k div n`.
    fn fill(&self, drawn: &mut [Drawn], mut places: &[usize], seed: Option<u64>, source: usize, first: u128) {
        let size = self.sizes[source];
        let mut pass = (first / u128::from(size)) as u64;
        let mut from = (first % u128::from(size)) as u64;
        while !places.is_empty() {
            let draws = from..size.min(from + places.len() as u64);
            let samples = match seed {
                Some(seed) => Permutation::of_part(size, seed, pass, "source", &[source as u64]).get_all(draws),
                None => draws.collect(),
            };
            let (filled, rest) = places.split_at(samples.len());
            for (place, sample) in filled.iter().zip(samples) {
                drawn[*place] = Drawn { source, sample, pass };
            }
            (places, pass, from) = (rest, pass.wrapping_add(1), 0);
        }
    }
}
