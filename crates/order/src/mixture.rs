//! Which source each position of a mixture draws from, and which of its samples that is.
//!
//! The sources are the leaves of a balanced tree. Of the first `t` draws that reach a node, the nearest whole number
//! to `t` times its left side's share goes left. So any position is computed directly, and a source's count is never
//! off by more than half a sample for each level.

use std::ops::Range;

use shardfeed_error::{Error, Result};

use crate::{Permutation, running_totals};

/// Weights are rounded to this many parts of their sum.
const PARTS: f64 = 1e9;
/// Keeps a position times a weight within 128 bits. No run gets this far.
const PERIOD: u128 = 1 << 90;

#[derive(Debug, Clone)]
pub struct Mixture {
    /// The sum of the weights before each source, and then of all.
    weights: Vec<u64>,
    sizes: Vec<u64>,
    epoch_size: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Drawn {
    pub source: usize,
    pub sample: u64,
    /// Over the source, counted through all epochs.
    pub pass: u64,
}

impl Mixture {
    /// `sizes` are the samples in each source. An epoch is as long as their sum, unless `epoch_size` says otherwise.
    pub fn new(weights: &[f64], sizes: Vec<u64>, epoch_size: Option<u64>) -> Result<Self> {
        let sum: f64 = weights.iter().sum();
        let parts: Vec<u64> = weights
            .iter()
            .map(|weight| (weight / sum * PARTS).round() as u64)
            .collect();
        if weights.len() != sizes.len() || sum <= 0.0 || parts.contains(&0) {
            return Err(Error::usage(
                "each weight of a Mix must be positive, and at least a billionth of their sum",
            ));
        }
        let epoch_size = epoch_size.unwrap_or_else(|| sizes.iter().fold(0, |sum, size| sum.saturating_add(*size)));
        Ok(Self {
            weights: running_totals(parts),
            sizes,
            epoch_size,
        })
    }

    pub fn epoch_size(&self) -> u64 {
        self.epoch_size
    }

    /// The rounded weights, as a state shows them.
    pub fn shares(&self) -> String {
        let shares = self
            .weights
            .windows(2)
            .map(|pair| ((pair[1] - pair[0]) as f64 / PARTS).to_string());
        shares.collect::<Vec<_>>().join(", ")
    }

    /// The source and sample at each position. With no `seed`, every pass over a source is in file order.
    pub fn draw(&self, seed: Option<u64>, epoch: u64, positions: Range<u64>) -> Vec<(usize, u64)> {
        self.draw_with_passes(seed, epoch, positions)
            .into_iter()
            .map(|drawn| (drawn.source, drawn.sample))
            .collect()
    }

    pub(crate) fn draw_with_passes(&self, seed: Option<u64>, epoch: u64, positions: Range<u64>) -> Vec<Drawn> {
        let first = (u128::from(epoch) * u128::from(self.epoch_size) + u128::from(positions.start)) % PERIOD;
        let mut drawn = vec![Drawn::default(); (positions.end - positions.start) as usize];
        self.share_out(seed, 0..self.sizes.len(), first, (0..drawn.len()).collect(), &mut drawn);
        drawn
    }

    /// Fills `places`, which are consecutive draws from `sources` starting with their `first`.
    fn share_out(
        &self,
        seed: Option<u64>,
        sources: Range<usize>,
        first: u128,
        places: Vec<usize>,
        drawn: &mut [Drawn],
    ) {
        let Range { start, end } = sources;
        if places.is_empty() {
            return;
        }
        if end - start == 1 {
            let samples = self.samples(seed, start, first, places.len());
            return places
                .into_iter()
                .zip(samples)
                .for_each(|(place, sample)| drawn[place] = sample);
        }
        let middle = start.midpoint(end);
        let [left, all] = [middle, end].map(|to| u128::from(self.weights[to] - self.weights[start]));
        let owed = first * left + all / 2;
        let went_left = owed / all;
        let mut rest = owed % all;
        let (to_left, to_right) = places.into_iter().partition(|_| {
            let is_due = rest + left >= all;
            rest = rest + left - if is_due { all } else { 0 };
            is_due
        });
        self.share_out(seed, start..middle, went_left, to_left, drawn);
        self.share_out(seed, middle..end, first - went_left, to_right, drawn);
    }

    /// A source's k-th draw is from its pass `k div n`.
    fn samples(&self, seed: Option<u64>, source: usize, first: u128, count: usize) -> Vec<Drawn> {
        let size = self.sizes[source];
        let mut pass = (first / u128::from(size)) as u64;
        let mut from = (first % u128::from(size)) as u64;
        let mut samples = Vec::with_capacity(count);
        while samples.len() < count {
            let places = from..size.min(from + (count - samples.len()) as u64);
            let drawn = |sample| Drawn { source, sample, pass };
            match seed.map(|seed| Permutation::of_part(size, seed, pass, "source", &[source as u64])) {
                Some(order) => samples.extend(order.get_all(places).into_iter().map(drawn)),
                None => samples.extend(places.map(drawn)),
            }
            pass = pass.wrapping_add(1);
            from = 0;
        }
        samples
    }
}
