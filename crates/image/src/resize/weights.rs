//! A filter's weights along one axis, in fixed point. They are the library's to the bit, and a test holds them to that.

use crate::route::Stretch;
use crate::sampling::{Filter, Resampling};

/// What decides the weights.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Axis {
    pub inputs: usize,
    pub stretch: Stretch,
    pub results: usize,
    pub by: Resampling,
}

#[derive(Default)]
pub(super) struct Weights {
    /// Each result's first input.
    pub starts: Vec<usize>,
    /// `pairs` pairs for each result. Those beyond the last input are 0.
    pub values: Vec<[i16; 2]>,
    pub pairs: usize,
    /// A weight of 1 is `1 << precision`.
    pub precision: u32,
    exact: Vec<f64>,
}

fn triangle(distance: f64) -> f64 {
    (1.0 - distance).max(0.0)
}

fn catmull_rom(distance: f64) -> f64 {
    match distance {
        ..1.0 => (1.5 * distance - 2.5) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5,
        _ => 0.0,
    }
}

impl Weights {
    /// `None` for another filter, or one that is wider than `most_taps`.
    #[inline(always)]
    pub(super) fn compute(&mut self, axis: Axis, most_taps: usize) -> Option<()> {
        match axis.by.interpolation {
            Filter::Bilinear => self.of_filter(axis, most_taps, 1.0, triangle),
            Filter::Bicubic => self.of_filter(axis, most_taps, 2.0, catmull_rom),
            _ => None,
        }
    }

    #[inline(always)]
    fn of_filter(&mut self, axis: Axis, most_taps: usize, support: f64, filter: impl Fn(f64) -> f64) -> Option<()> {
        let Axis {
            inputs,
            stretch,
            results,
            by,
        } = axis;
        let step = (stretch.start + stretch.len_within(inputs) - stretch.start) / results as f64;
        let spread = if by.antialias { step.max(1.0) } else { 1.0 };
        let radius = support * spread;
        let narrowing = 1.0 / spread;
        self.pairs = radius.ceil() as usize;
        let taps = 2 * self.pairs;
        if taps > most_taps {
            return None;
        }
        self.starts.clear();
        self.exact.resize(results * taps, 0.0);
        let mut largest = 0.0;
        for (result, weights) in self.exact.chunks_exact_mut(taps).enumerate() {
            let centre = stretch.start + (result as f64 + 0.5) * step - 0.5;
            let start = ((centre - radius + 1.0) as usize).min(inputs - 1);
            for (input, weight) in (start..).zip(weights.iter_mut()) {
                *weight = if input < inputs {
                    filter(((input as f64 - centre) * narrowing).abs())
                } else {
                    0.0
                };
            }
            let total: f64 = weights.iter().sum();
            for weight in weights {
                *weight /= total;
                largest = weight.max(largest);
            }
            self.starts.push(start);
        }
        // As many bits as leave the largest weight an i16.
        self.precision = (0..22).find(|bits| (largest * f64::from(2 << bits)).round() >= 32_768.0)?;
        let one = f64::from(1 << self.precision);
        self.values.clear();
        self.values.extend(
            self.exact
                .as_chunks::<2>()
                .0
                .iter()
                .map(|pair| pair.map(|weight| (weight * one).round() as i16)),
        );
        Some(())
    }
}
