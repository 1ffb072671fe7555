//! Decodes the MP3 packets that common encoders write, with filters that work on all 32 subbands at once.
//!
//! It declines intensity stereo, mixed blocks and anything that is not valid. Such a file goes to the general decoder.

mod filters;
mod huffman;
mod side;
mod spectrum;
mod tables;

use std::f32::consts::FRAC_1_SQRT_2;

use self::filters::Filters;
use self::side::Side;
use self::spectrum::{Factors, LINES};
use crate::bits::Bits;

/// A packet's data may start this far back, in earlier packets.
pub(crate) const RESERVOIR_BYTES: usize = 511;

#[derive(Default)]
pub(crate) struct Mp3 {
    reservoir: Vec<u8>,
    filters: Box<[Filters; 2]>,
}

impl Mp3 {
    /// `None` if it declines.
    pub(crate) fn decode(&mut self, packet: &[u8], planes: &mut Vec<Vec<f32>>) -> Option<()> {
        let (side, data) = Side::read(packet)?;
        self.reservoir
            .drain(..self.reservoir.len().saturating_sub(RESERVOIR_BYTES));
        // Where a stream is joined in its middle, the first packets lack their data, and are silent.
        let start = self.reservoir.len().checked_sub(side.bytes_back);
        self.reservoir.extend_from_slice(data);
        let mut bits = start.map(|start| Bits::new(&self.reservoir[start..]));
        planes.resize(side.channels, Vec::new());
        planes
            .iter_mut()
            .for_each(|plane| plane.resize(side.granules * LINES, 0.0));
        let mut factors = [Factors::default(), Factors::default()];
        for (number, granules) in side.each[..side.granules].iter().enumerate() {
            let mut spectra = [[0.0; LINES]; 2];
            if let Some(bits) = &mut bits {
                for channel in 0..side.channels {
                    spectrum::read(
                        bits,
                        &side,
                        &granules[channel],
                        &mut factors[channel],
                        &mut spectra[channel],
                    )?;
                }
            }
            if side.is_mid_side {
                let [mid, side] = &mut spectra;
                for (mid, side) in mid.iter_mut().zip(side) {
                    let left = (*mid + *side) * FRAC_1_SQRT_2;
                    *side = (*mid - *side) * FRAC_1_SQRT_2;
                    *mid = left;
                }
            }
            for (channel, plane) in planes.iter_mut().enumerate() {
                let out = &mut plane[number * LINES..][..LINES];
                self.filters[channel].run(&spectra[channel], granules[channel].block, side.short_bands(), out);
            }
        }
        Some(())
    }
}
