//! The usual resize, by a small factor, several times as fast as the library's and with the same pixels.
//!
//! The weights are worked out once for all planes. Across, one shuffle lays out a pair of taps for eight results.

use std::arch::x86_64::{
    __m128i, __m256i, _mm_cvtsi32_si128, _mm256_add_epi32, _mm256_madd_epi16, _mm256_packs_epi32, _mm256_packus_epi16,
    _mm256_permutevar8x32_epi32, _mm256_set_m128i, _mm256_set1_epi32, _mm256_setr_epi32, _mm256_setzero_si256,
    _mm256_shuffle_epi8, _mm256_sra_epi32, _mm256_unpackhi_epi8, _mm256_unpacklo_epi8,
};

use bytemuck::{cast, pod_read_unaligned};

use super::weights::{Axis, Weights};
use crate::geometry::Size;
use crate::plane::{Plane, View};

/// The bytes of a register, and of one of its halves, which is as far as a shuffle reaches.
const WIDE: usize = 32;
const HALF: usize = 16;
/// The results that half a register holds.
const GROUP: usize = 4;
const MOST_TAPS: usize = 12;

/// One pair of taps of eight results: where their pixels are in the two halves, and their weights.
#[derive(Clone, Copy)]
struct TapPair {
    places: __m256i,
    weights: __m256i,
}

#[derive(Default)]
pub(super) struct Vectors {
    /// The axes that the rest is for, if they can be done here.
    ready_for: Option<(Axis, Axis)>,
    across: Weights,
    down: Weights,
    /// The first input of each group, for 32 results at a time.
    groups: Vec<[usize; WIDE / GROUP]>,
    tap_pairs: Vec<TapPair>,
    rows: Plane,
}

impl Vectors {
    /// `None` leaves it to the library.
    #[allow(unsafe_code)]
    pub(super) fn resize(&mut self, source: View, across: Axis, down: Axis, out: &mut Plane) -> Option<()> {
        if across.inputs < WIDE || !is_x86_feature_detected!("avx2") {
            return None;
        }
        // SAFETY: the processor has AVX2, which is all that the function needs.
        unsafe { self.resize_with_avx2(source, across, down, out) }
    }

    #[target_feature(enable = "avx2")]
    fn resize_with_avx2(&mut self, source: View, across: Axis, down: Axis, out: &mut Plane) -> Option<()> {
        if self.ready_for != Some((across, down)) {
            self.ready_for = None;
            self.across.compute(across, MOST_TAPS)?;
            self.lay_out_taps()?;
            self.down.compute(down, MOST_TAPS)?;
            self.ready_for = Some((across, down));
        }
        // A load across may reach this far beyond a row.
        let padded = Size {
            height: down.results,
            width: across.inputs + HALF,
        };
        for (y, row) in self.rows.reset_rows(padded).enumerate() {
            let row = &mut row[..across.inputs];
            match self.down.pairs {
                1 => resize_down(source, &self.down, 1, y, row),
                2 => resize_down(source, &self.down, 2, y, row),
                pairs => resize_down(source, &self.down, pairs, y, row),
            }
        }
        let rows = self.rows.pixels().chunks_exact(padded.width);
        for (row, out) in rows.zip(out.reset_rows(Size {
            height: down.results,
            width: across.results,
        })) {
            match self.across.pairs {
                1 => self.resize_across(row, 1, out),
                2 => self.resize_across(row, 2, out),
                pairs => self.resize_across(row, pairs, out),
            }
        }
        Some(())
    }

    /// `None` if some group's inputs are further apart than a shuffle reaches.
    fn lay_out_taps(&mut self) -> Option<()> {
        /// A shuffle gives 0 for this place, which widens the byte before it.
        const ZERO: u8 = 0x80;
        let Weights {
            starts, values, pairs, ..
        } = &self.across;
        let result = |at: usize| at.min(starts.len() - 1);
        self.groups.clear();
        self.tap_pairs.clear();
        for first in (0..starts.len()).step_by(WIDE) {
            self.groups
                .push(std::array::from_fn(|group| starts[result(first + group * GROUP)]));
            for first in (first..first + WIDE).step_by(2 * GROUP) {
                let offsets: [usize; 8] =
                    std::array::from_fn(|at| starts[result(first + at)] - starts[result(first + at / GROUP * GROUP)]);
                if offsets.iter().any(|offset| offset + 2 * pairs > HALF) {
                    return None;
                }
                self.tap_pairs.extend((0..*pairs).map(|pair| {
                    let places = offsets
                        .map(|offset| (offset + 2 * pair) as u8)
                        .map(|at| [at, ZERO, at + 1, ZERO]);
                    let weights: [_; 8] = std::array::from_fn(|at| values[result(first + at) * pairs + pair]);
                    TapPair {
                        places: cast(places),
                        weights: cast(weights),
                    }
                }));
            }
        }
        Some(())
    }

    /// `pairs` is given apart so that the usual counts are compiled without a loop.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn resize_across(&self, row: &[u8], pairs: usize, out: &mut [u8]) {
        let load = |start: usize| pod_read_unaligned::<__m128i>(&row[start..start + HALF]);
        let in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        let blocks = self.groups.iter().zip(self.tap_pairs.chunks_exact(4 * pairs));
        for ((starts, tap_pairs), out) in blocks.zip(out.chunks_mut(WIDE)) {
            let mut sums = [half_of_one(&self.across); 4];
            for (at, sum) in sums.iter_mut().enumerate() {
                let pixels = _mm256_set_m128i(load(starts[2 * at + 1]), load(starts[2 * at]));
                for TapPair { places, weights } in &tap_pairs[at * pairs..][..pairs] {
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, *places), *weights));
                }
            }
            let results: [u8; WIDE] = cast(_mm256_permutevar8x32_epi32(narrow(sums, &self.across), in_order));
            match out.as_mut_array() {
                Some(out) => *out = results,
                None => out.copy_from_slice(&results[..out.len()]),
            }
        }
    }
}

#[target_feature(enable = "avx2")]
#[inline]
fn resize_down(source: View, down: &Weights, pairs: usize, y: usize, out: &mut [u8]) {
    let zero = _mm256_setzero_si256();
    let row = |tap: usize| &source.row((down.starts[y] + tap).min(source.within.size.height - 1))[..out.len()];
    let mut taps = [(&[][..], &[][..], zero); MOST_TAPS / 2];
    for (pair, tap) in taps[..pairs].iter_mut().enumerate() {
        *tap = (
            row(2 * pair),
            row(2 * pair + 1),
            _mm256_set1_epi32(cast(down.values[y * pairs + pair])),
        );
    }
    // The last run overlaps the one before it.
    let last = out.len() - WIDE;
    for run in 0..out.len().div_ceil(WIDE) {
        let x = (run * WIDE).min(last);
        let mut sums = [half_of_one(down); 4];
        for (upper, lower, weights) in &taps[..pairs] {
            let upper: __m256i = pod_read_unaligned(&upper[x..x + WIDE]);
            let lower: __m256i = pod_read_unaligned(&lower[x..x + WIDE]);
            let low = _mm256_unpacklo_epi8(upper, lower);
            let high = _mm256_unpackhi_epi8(upper, lower);
            let widened = [
                _mm256_unpacklo_epi8(low, zero),
                _mm256_unpackhi_epi8(low, zero),
                _mm256_unpacklo_epi8(high, zero),
                _mm256_unpackhi_epi8(high, zero),
            ];
            for (sum, pixels) in sums.iter_mut().zip(widened) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(pixels, *weights));
            }
        }
        out[x..x + WIDE].copy_from_slice(&cast::<_, [u8; WIDE]>(narrow(sums, down)));
    }
}

#[target_feature(enable = "avx2")]
#[inline]
fn half_of_one(weights: &Weights) -> __m256i {
    _mm256_set1_epi32(1 << (weights.precision - 1))
}

/// From sums in fixed point to bytes. Each half of the result has that half of the four sums, in their order.
#[target_feature(enable = "avx2")]
#[inline]
fn narrow([a, b, c, d]: [__m256i; 4], weights: &Weights) -> __m256i {
    let bits = _mm_cvtsi32_si128(weights.precision as i32);
    let first = _mm256_packs_epi32(_mm256_sra_epi32(a, bits), _mm256_sra_epi32(b, bits));
    let second = _mm256_packs_epi32(_mm256_sra_epi32(c, bits), _mm256_sra_epi32(d, bits));
    _mm256_packus_epi16(first, second)
}
