//! Changes the rate of one channel: a block's spectrum is cut or extended, faded out at its edge, and transformed back.
//!
//! Blocks overlap by margins that hold the filter's response. Two go through each transform, as its real and its
//! imaginary part. These pairs lie on a grid from the file's first frame, so a part comes out bit for bit as it does
//! within the whole.

use std::ops::Range;
use std::sync::Arc;

use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

/// The share of the lower rate's band that keeps its level. The rest fades out along a Gaussian's integral.
const FLAT_SHARE: f64 = 0.91;
/// The standard deviations to each side of the fade's middle, which leave 120 dB.
const FADE_DEVIATIONS: f64 = 4.75;
/// At the lower rate. The response to that fade has died away after so many frames.
const LEAST_MARGIN: usize = 160;
const LEAST_BLOCK: usize = 2048;

/// A block at one of the two rates.
struct Side {
    fft: Arc<dyn Fft<f32>>,
    block: Vec<Complex32>,
    margin: usize,
}

impl Side {
    fn new(fft: Arc<dyn Fft<f32>>, margin: usize) -> Self {
        Self {
            block: vec![Complex32::ZERO; fft.len()],
            fft,
            margin,
        }
    }

    /// From one block to the next.
    fn hop(&self) -> u64 {
        (self.block.len() - 2 * self.margin) as u64
    }
}

pub(crate) struct Resampler {
    pub from: u32,
    pub to: u32,
    input: Side,
    output: Side,
    /// Of each frequency that both rates have, from 0 up.
    gains: Vec<f32>,
    scratch: Vec<Complex32>,
    /// A pair's input, at either end of a file.
    padded: Vec<f32>,
}

/// The frames that so many become, to the nearest.
pub(crate) fn frames_at(frames: u64, from: u32, to: u32) -> u64 {
    ((u128::from(frames) * u128::from(to) + u128::from(from / 2)) / u128::from(from)) as u64
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

fn gains(frequencies: usize, scale: f64) -> Vec<f32> {
    let half_width = frequencies as f64 * (1.0 - FLAT_SHARE) / 2.0;
    let slope = |at: usize| {
        let deviations = (at as f64 + 0.5 + half_width - frequencies as f64) / half_width * FADE_DEVIATIONS;
        (-deviations * deviations / 2.0).exp()
    };
    let total: f64 = (0..frequencies).map(slope).sum();
    let mut left = total;
    let gain = |at| {
        let gain = left / total * scale;
        left -= slope(at);
        gain as f32
    };
    (0..frequencies).map(gain).collect()
}

impl Resampler {
    pub(crate) fn new(from: u32, to: u32) -> Self {
        // In a period both rates have a whole number of frames.
        let divisor = common_divisor(from as usize, to as usize);
        let period_in = from as usize / divisor;
        let period_out = to as usize / divisor;
        let shorter = period_in.min(period_out);
        let periods = LEAST_BLOCK.div_ceil(shorter).next_power_of_two().max(4);
        let margin = LEAST_MARGIN.div_ceil(shorter);
        let mut planner = FftPlanner::new();
        let input = Side::new(planner.plan_fft_forward(periods * period_in), margin * period_in);
        let output = Side::new(planner.plan_fft_inverse(periods * period_out), margin * period_out);
        let scratch = input
            .fft
            .get_inplace_scratch_len()
            .max(output.fft.get_inplace_scratch_len());
        Self {
            from,
            to,
            gains: gains(periods * shorter / 2, 1.0 / input.block.len() as f64),
            scratch: vec![Complex32::ZERO; scratch],
            padded: Vec::new(),
            input,
            output,
        }
    }

    fn pairs_for(&self, output: &Range<u64>) -> Range<u64> {
        output.start / (2 * self.output.hop())..output.end.div_ceil(2 * self.output.hop())
    }

    /// What these frames of output need. It may reach past the file's end.
    pub(crate) fn input_for(&self, output: &Range<u64>) -> Range<u64> {
        let pairs = self.pairs_for(output);
        let margin = self.input.margin as u64;
        (pairs.start * 2 * self.input.hop()).saturating_sub(margin)..pairs.end * 2 * self.input.hop() + margin
    }

    /// Appends the frames `output`. `input` has those of `input_for` that the file has, and the rest are silence.
    pub(crate) fn run(&mut self, input: &[f32], output: &Range<u64>, out: &mut Vec<f32>) {
        let first = self.input_for(output).start as i64;
        let hop = self.input.hop() as usize;
        let len = hop + self.input.block.len();
        for pair in self.pairs_for(output) {
            let start = (2 * pair * self.input.hop()) as i64 - self.input.margin as i64 - first;
            let both = within_silence(input, start, len, &mut self.padded);
            for ((point, real), imaginary) in self.input.block.iter_mut().zip(both).zip(&both[hop..]) {
                *point = Complex32::new(*real, *imaginary);
            }
            self.transform();
            let kept = |block: u64| {
                let start = block * self.output.hop();
                let place =
                    |frame: u64| self.output.margin + frame.saturating_sub(start).min(self.output.hop()) as usize;
                &self.output.block[place(output.start)..place(output.end)]
            };
            out.extend(kept(2 * pair).iter().map(|point| point.re));
            out.extend(kept(2 * pair + 1).iter().map(|point| point.im));
        }
    }

    fn transform(&mut self) {
        let Self {
            input,
            output,
            gains,
            scratch,
            ..
        } = self;
        input.fft.process_with_scratch(&mut input.block, scratch);
        let negative = output.block.len() - (gains.len() - 1);
        output.block[gains.len()..negative].fill(Complex32::ZERO);
        for ((out, point), gain) in output.block.iter_mut().zip(&input.block).zip(&*gains) {
            *out = point * gain;
        }
        for ((out, point), gain) in output
            .block
            .iter_mut()
            .rev()
            .zip(input.block.iter().rev())
            .zip(&gains[1..])
        {
            *out = point * gain;
        }
        output.fft.process_with_scratch(&mut output.block, scratch);
    }
}

/// `len` samples from `start` on, which may lie before `samples` or past them.
fn within_silence<'a>(samples: &'a [f32], start: i64, len: usize, spare: &'a mut Vec<f32>) -> &'a [f32] {
    let rest = samples.get(start.max(0) as usize..).unwrap_or_default();
    if start >= 0 && rest.len() >= len {
        return &rest[..len];
    }
    spare.clear();
    spare.resize((-start).max(0) as usize, 0.0);
    spare.extend(rest.iter().take(len - spare.len()));
    spare.resize(len, 0.0);
    spare
}
