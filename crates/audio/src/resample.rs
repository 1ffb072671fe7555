//! Changes the rate of one channel.
//!
//! Blocks lie on a grid that starts at the file's first frame, and each depends only on itself and the one before. So
//! a part comes out bit for bit as it does within the whole.

use std::ops::Range;

use rubato::audioadapter_buffers::direct::SequentialSlice;
use rubato::{Fft, FixedSync, Resampler as _};

use crate::flaw::Flaw;

/// At the lower rate. The filter is as long as a block, and this keeps nine tenths of the band flat.
const LEAST_BLOCK_FRAMES: usize = 512;

pub(crate) struct Resampler {
    pub from: u32,
    pub to: u32,
    fft: Fft<f32>,
    block: Vec<f32>,
}

/// The frames that so many become, to the nearest.
pub(crate) fn frames_at(frames: u64, from: u32, to: u32) -> u64 {
    ((u128::from(frames) * u128::from(to) + u128::from(from / 2)) / u128::from(from)) as u64
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

fn failed(cause: impl std::fmt::Display) -> Flaw {
    format!("cannot be resampled ({cause})")
}

impl Resampler {
    pub(crate) fn new(from: u32, to: u32) -> Result<Self, Flaw> {
        let divisor = common_divisor(from as usize, to as usize);
        let shortest = from.min(to) as usize / divisor;
        // Even, so that the delay of half a block is whole frames at both rates.
        let periods = LEAST_BLOCK_FRAMES.div_ceil(shortest).next_power_of_two().max(2);
        let block_in = periods * (from as usize / divisor);
        let fft = Fft::new(from as usize, to as usize, block_in, 1, FixedSync::Both).map_err(failed)?;
        Ok(Self {
            from,
            to,
            block: vec![0.0; fft.fft_size_out()],
            fft,
        })
    }

    /// The whole blocks of input that these frames of output need. They may reach past the file's end.
    pub(crate) fn input_for(&self, output: &Range<u64>) -> Range<u64> {
        let block_in = self.fft.fft_size_in() as u64;
        let block_out = self.block.len() as u64;
        let delay = block_out / 2;
        let first = ((output.start + delay) / block_out).saturating_sub(1);
        first * block_in..(output.end + delay).div_ceil(block_out) * block_in
    }

    /// Appends the frames `output`. `input` has those of `input_for`.
    pub(crate) fn run(&mut self, input: &[f32], output: &Range<u64>, out: &mut Vec<f32>) -> Result<(), Flaw> {
        let block_in = self.fft.fft_size_in();
        let block_out = self.block.len();
        let first_block = self.input_for(output).start / block_in as u64;
        let mut skipped = (output.start + block_out as u64 / 2 - first_block * block_out as u64) as usize;
        let mut left = (output.end - output.start) as usize;
        self.fft.reset();
        for block in input.chunks_exact(block_in) {
            let source = SequentialSlice::new(block, 1, block_in).map_err(failed)?;
            let mut target = SequentialSlice::new_mut(&mut self.block, 1, block_out).map_err(failed)?;
            self.fft
                .process_into_buffer(&source, &mut target, None)
                .map_err(failed)?;
            let start = skipped.min(block_out);
            let len = left.min(block_out - start);
            out.extend_from_slice(&self.block[start..][..len]);
            skipped -= start;
            left -= len;
        }
        Ok(())
    }
}
