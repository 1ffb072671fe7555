//! Reads a granule's scale factors and lines, and scales the lines.

use std::f32::consts::SQRT_2;

use super::huffman;
use super::side::{Block, Granule, Side};
use super::tables::{LOWER_FACTOR_BITS, PREEMPHASIS, UPPER_FACTOR_BITS};
use crate::bits::Bits;

pub(super) const LINES: usize = 576;
/// The gain that leaves a line as it is.
const UNIT_GAIN: i32 = 210;
const QUARTER_POWERS: [f32; 4] = [1.0, 1.189_207_1, SQRT_2, 1.681_792_9];

/// One for each long band, or three for each short one. The highest band has none.
pub(super) struct Factors([u8; 39]);

impl Default for Factors {
    fn default() -> Self {
        Self([0; 39])
    }
}

/// `lines` are zeros. `factors` are those of the channel's granule before, and become this one's.
pub(super) fn read(
    bits: &mut Bits,
    side: &Side,
    granule: &Granule,
    factors: &mut Factors,
    lines: &mut [f32; LINES],
) -> Option<()> {
    let end = bits.position + granule.bits;
    read_factors(bits, side, granule, factors);
    huffman::read(*bits, end, granule, lines)?;
    bits.position = end;
    let step = if granule.has_coarse_factors { 4 } else { 2 };
    let mut rest = &mut lines[..];
    let mut scale = |width: u16, factor: u8, lowered: i32| {
        let gain = quarter_power(granule.gain - UNIT_GAIN - lowered - step * i32::from(factor));
        let band = rest.split_off_mut(..width.into()).unwrap_or_default();
        band.iter_mut().for_each(|line| *line *= gain);
    };
    if granule.block == Block::Short {
        for (band, factors) in side.short_bands().windows(2).zip(factors.0.chunks(3)) {
            for (factor, window_gain) in factors.iter().zip(granule.window_gains) {
                scale(band[1] - band[0], *factor, 8 * window_gain);
            }
        }
    } else {
        for ((band, factor), more) in side.long_bands().windows(2).zip(factors.0).zip(PREEMPHASIS) {
            scale(band[1] - band[0], factor + more * u8::from(granule.has_preemphasis), 0);
        }
    }
    (!bits.has_overrun()).then_some(())
}

/// 2 to the power of a quarter of this, which is from -400 to 45.
fn quarter_power(quarters: i32) -> f32 {
    let whole = f32::from_bits(((127 + (quarters >> 2)) as u32) << 23);
    whole * QUARTER_POWERS[(quarters & 3) as usize]
}

fn read_factors(bits: &mut Bits, side: &Side, granule: &Granule, factors: &mut Factors) {
    let code = granule.factor_code;
    // Four groups: the bits of each factor, and their number in a long block and in a short one.
    let (widths, long, short) = match code {
        _ if side.is_mpeg1 => {
            let lower = LOWER_FACTOR_BITS[code as usize];
            let upper = UPPER_FACTOR_BITS[code as usize];
            ([lower, lower, upper, upper], [6, 5, 5, 5], [9; 4])
        }
        ..400 => ([code / 80, code / 16 % 5, code / 4 % 4, code % 4], [6, 5, 5, 5], [9; 4]),
        400..500 => (
            [(code - 400) / 20, code / 4 % 5, code % 4, 0],
            [6, 5, 7, 3],
            [9, 9, 12, 6],
        ),
        _ => (
            [(code - 500) / 3, (code - 500) % 3, 0, 0],
            [11, 10, 0, 0],
            [18, 18, 0, 0],
        ),
    };
    let is_short = granule.block == Block::Short;
    let mut start = 0;
    for (group, count) in if is_short { short } else { long }.into_iter().enumerate() {
        if is_short || granule.kept_factors & 8 >> group == 0 {
            factors.0[start..start + count].fill_with(|| bits.read(widths[group]) as u8);
        }
        start += count;
    }
    factors.0[start..].fill(0);
}
