//! The inverse cosine transform of a block, by Arai, Agui and Nakajima's factoring, on eight lines at once.
//!
//! It only adds and multiplies, in a fixed order, so every choice of vector instructions gives the same bits.

use std::array::from_fn;
use std::f32::consts::SQRT_2;

type Line = [f32; 8];
/// Coefficients, column after column.
pub(super) type Block = [f32; 64];

/// `√2·cos(kπ/16)`, and 1 for the first: what the factoring leaves to the quantisers.
const SCALES: Line = [
    1.0,
    1.387_039_8,
    1.306_563,
    1.175_875_6,
    1.0,
    0.785_694_96,
    0.541_196_1,
    0.275_899_38,
];

/// The place in a [`Block`] of each place in zigzag order. Those past the end are the first.
pub(super) const PLACES: [u8; 256] = {
    let mut places = [0; 256];
    let mut at = 0;
    let mut step = 0;
    while step < 15 * 8 {
        let diagonal = step / 8;
        let along = step % 8;
        if along <= diagonal && diagonal - along < 8 {
            let (row, column) = if diagonal % 2 == 1 {
                (along, diagonal - along)
            } else {
                (diagonal - along, along)
            };
            places[at] = column * 8 + row;
            at += 1;
        }
        step += 1;
    }
    places
};

/// What each coefficient is multiplied by, from quantisers in zigzag order.
pub(super) fn factors(quantisers: &[u8; 64]) -> Block {
    let mut factors = [0.0; 64];
    for (place, quantiser) in PLACES.map(usize::from).into_iter().zip(quantisers) {
        factors[place] = f32::from(*quantiser) * SCALES[place / 8] * SCALES[place % 8] / 8.0;
    }
    factors
}

#[inline(always)]
fn transform(x: Line) -> Line {
    let sum = x[0] + x[4];
    let difference = x[0] - x[4];
    let outer = x[2] + x[6];
    let inner = (x[2] - x[6]) * SQRT_2 - outer;
    let even = [sum + outer, difference + inner, difference - inner, sum - outer];
    let a = x[5] + x[3];
    let b = x[5] - x[3];
    let c = x[1] + x[7];
    let d = x[1] - x[7];
    let first = c + a;
    let shared = (b + d) * 1.847_759;
    let second = shared - b * 2.613_126 - first;
    let third = (c - a) * SQRT_2 - second;
    let odd = [first, second, third, shared - d * 1.082_392_2 - third];
    from_fn(|at| {
        if at < 4 {
            even[at] + odd[at]
        } else {
            even[7 - at] - odd[7 - at]
        }
    })
}

/// Transforms each column.
#[inline(always)]
fn pass(block: &Block) -> Block {
    let mut out = [0.0; 64];
    for column in 0..8 {
        let line = transform(from_fn(|row| block[row * 8 + column]));
        (0..8).for_each(|row| out[row * 8 + column] = line[row]);
    }
    out
}

#[inline(always)]
#[allow(unsafe_code)]
fn transpose(block: &Block) -> Block {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the processor has AVX, as was just checked.
        return unsafe { transpose_with_avx(block) };
    }
    from_fn(|at| block[at % 8 * 8 + at / 8])
}

/// The compiler takes several times as many instructions.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
#[inline]
fn transpose_with_avx(block: &Block) -> Block {
    use std::arch::x86_64::{__m256, _mm256_permute2f128_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps};
    let weave = |a, b| (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    let within_halves = |[a, b, c, d]: [__m256; 4]| {
        let (a, c) = weave(a, c);
        let (b, d) = weave(b, d);
        let (a, b) = weave(a, b);
        let (c, d) = weave(c, d);
        [a, b, c, d]
    };
    let [upper, lower]: [[__m256; 4]; 2] = bytemuck::cast(*block);
    let upper = within_halves(upper);
    let lower = within_halves(lower);
    let mut out = [upper, lower];
    for at in 0..4 {
        out[0][at] = _mm256_permute2f128_ps::<0x20>(upper[at], lower[at]);
        out[1][at] = _mm256_permute2f128_ps::<0x31>(upper[at], lower[at]);
    }
    bytemuck::cast(out)
}

/// The pixels, row after row. A block that `is_flat` has only its first coefficient.
#[inline(always)]
pub(super) fn pixels(coefficients: &[i16; 64], factors: &Block, is_flat: bool) -> [u8; 64] {
    // Adding this leaves the nearest whole number, with 128 added, in the low bits.
    const ROUNDING: f32 = (1 << 23) as f32 + 128.0;
    let pixel = |level: f32| (level.clamp(-128.0, 127.0) + ROUNDING).to_bits() as u8;
    if is_flat {
        return [pixel(f32::from(coefficients[0]) * factors[0]); 64];
    }
    let mut block = [0.0; 64];
    (0..64).for_each(|at| block[at] = f32::from(coefficients[at]) * factors[at]);
    let block = pass(&transpose(&pass(&block)));
    let mut pixels = [0; 64];
    (0..64).for_each(|at| pixels[at] = pixel(block[at]));
    pixels
}
