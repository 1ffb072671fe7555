//! From a granule's lines to its samples: alias reduction, the inverse MDCT and the polyphase synthesis.
//!
//! Each is a small matrix applied to rows of 32 numbers, which the compiler turns into vector instructions.

use std::array::from_fn;
use std::f64::consts::PI;
use std::sync::LazyLock;

use multiversion::multiversion;
use multiversion::target::target_cfg_f;

use super::side::Block;
use super::spectrum::LINES;
use super::tables::{ALIAS_COEFFICIENTS, HALF_WINDOW};

const SUBBANDS: usize = 32;
/// A subband's lines in a granule, and its samples.
const SLOTS: usize = 18;
/// The earlier slots that a sample depends on.
const HISTORY: usize = 15;

type Row = [f32; SUBBANDS];

static MATRICES: LazyLock<Matrices> = LazyLock::new(Matrices::new);

#[repr(align(32))]
struct Matrices {
    /// By subband, its share of each of the 32 cosines.
    cosines: [Row; SUBBANDS],
    window: [Row; HISTORY + 1],
    /// A long block's outputs 9 to 26. The others mirror them.
    long: [[f32; SLOTS]; SLOTS],
    /// For each kind of block, with the signs of that mirroring.
    long_windows: [[f32; 2 * SLOTS]; 4],
    /// All three windows of a short block, windowed and overlapped.
    short: [[f32; SLOTS]; 2 * SLOTS],
    butterflies: [(f32, f32); 8],
}

fn mdct_cosine(outputs: usize, at: usize, line: usize) -> f64 {
    (PI / (2 * outputs) as f64 * ((2 * at + 1 + outputs / 2) * (2 * line + 1)) as f64).cos()
}

fn sine_window(outputs: usize, at: usize) -> f64 {
    (PI / outputs as f64 * (at as f64 + 0.5)).sin()
}

fn start_window(at: usize) -> f64 {
    match at {
        ..18 => sine_window(36, at),
        18..24 => 1.0,
        24..30 => sine_window(12, at - 18),
        _ => 0.0,
    }
}

impl Matrices {
    fn new() -> Self {
        let long_window = |block: usize, at: usize| match block {
            _ if block == Block::Start as usize => start_window(at),
            _ if block == Block::Stop as usize => start_window(35 - at),
            _ => sine_window(36, at),
        };
        let short = |at: usize, line: usize| {
            let own = at.checked_sub(6 + 6 * (line % 3)).filter(|own| *own < 12);
            own.map_or(0.0, |own| mdct_cosine(12, own, line / 3) * sine_window(12, own))
        };
        let window = |at: usize| match at {
            ..=256 => HALF_WINDOW[at],
            _ if at.is_multiple_of(64) => HALF_WINDOW[512 - at],
            _ => -HALF_WINDOW[512 - at],
        };
        Self {
            cosines: from_fn(|subband| from_fn(|at| (PI / 64.0 * (at * (2 * subband + 1)) as f64).cos() as f32)),
            window: from_fn(|age| from_fn(|at| window(SUBBANDS * age + at) as f32 / 65536.0)),
            long: from_fn(|at| from_fn(|line| mdct_cosine(36, 9 + at, line) as f32)),
            long_windows: from_fn(|block| {
                from_fn(|at| long_window(block, at) as f32 * if at < 9 { -1.0 } else { 1.0 })
            }),
            short: from_fn(|at| from_fn(|line| short(at, line) as f32)),
            butterflies: ALIAS_COEFFICIENTS
                .map(|each| ((1.0 / each.hypot(1.0)) as f32, (each / each.hypot(1.0)) as f32)),
        }
    }
}

/// What one channel carries from granule to granule.
#[repr(align(32))]
pub(super) struct Filters {
    overlap: [Row; SLOTS],
    /// The standard's vector V of each slot, in two halves.
    vectors: [[Row; 2]; HISTORY + SLOTS],
}

impl Default for Filters {
    fn default() -> Self {
        Self {
            overlap: Default::default(),
            vectors: [Default::default(); HISTORY + SLOTS],
        }
    }
}

impl Filters {
    pub(super) fn run(&mut self, lines: &[f32; LINES], block: Block, short_bands: &[u16], out: &mut [f32]) {
        let matrices = &*MATRICES;
        let rows = match block {
            Block::Short => short_rows(lines, short_bands),
            _ => long_rows(matrices, lines),
        };
        let slots = inverse_mdct(matrices, &rows, block, &mut self.overlap);
        synthesize(matrices, &slots, &mut self.vectors, out);
    }
}

/// A row for each line of a subband, with the aliases between neighbouring subbands taken out.
#[multiversion(targets("x86_64+avx2+fma"))]
fn long_rows(matrices: &Matrices, lines: &[f32; LINES]) -> [Row; SLOTS] {
    let mut rows = [[0.0; SUBBANDS]; SLOTS];
    for (line, row) in rows.iter_mut().enumerate() {
        for (subband, out) in row.iter_mut().enumerate() {
            *out = lines[SLOTS * subband + line];
        }
    }
    let (firsts, lasts) = rows.split_at_mut(SLOTS / 2);
    for ((upper, lower), (straight, crossed)) in firsts.iter_mut().zip(lasts.iter_mut().rev()).zip(matrices.butterflies)
    {
        for (upper, lower) in upper[1..].iter_mut().zip(lower) {
            let new_lower = *lower * straight - *upper * crossed;
            *upper = *upper * straight + *lower * crossed;
            *lower = new_lower;
        }
    }
    rows
}

/// A band comes window by window, and the rows have the three windows of each frequency in turn.
fn short_rows(lines: &[f32; LINES], bands: &[u16]) -> [Row; SLOTS] {
    let mut rows = [[0.0; SUBBANDS]; SLOTS];
    let mut lines = lines.iter();
    for band in bands.windows(2) {
        for window in 0..3 {
            for (frequency, line) in (band[0]..band[1]).zip(&mut lines) {
                let at = 3 * usize::from(frequency) + window;
                rows[at % SLOTS][at / SLOTS] = *line;
            }
        }
    }
    rows
}

#[inline(always)]
fn add_product<const FUSED: bool>(sum: &mut f32, a: f32, b: f32) {
    *sum = if FUSED { a.mul_add(b, *sum) } else { *sum + a * b };
}

/// `FUSED` says that the processor multiplies and adds in one step.
#[inline(always)]
fn weighted_sum<const FUSED: bool, const COUNT: usize>(weights: &[f32; COUNT], rows: &[Row; COUNT]) -> Row {
    let mut sum = [0.0; SUBBANDS];
    for (weight, row) in weights.iter().zip(rows) {
        for (sum, value) in sum.iter_mut().zip(row) {
            add_product::<FUSED>(sum, *weight, *value);
        }
    }
    sum
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn inverse_mdct(matrices: &Matrices, rows: &[Row; SLOTS], block: Block, overlap: &mut [Row; SLOTS]) -> [Row; SLOTS] {
    const FUSED: bool = target_cfg_f!(target_feature = "fma");
    let mut outputs = [[0.0; SUBBANDS]; 2 * SLOTS];
    if block == Block::Short {
        for (output, weights) in outputs.iter_mut().zip(&matrices.short) {
            *output = weighted_sum::<FUSED, _>(weights, rows);
        }
    } else {
        let window = &matrices.long_windows[block as usize];
        for (at, weights) in (9..).zip(&matrices.long) {
            let sum = weighted_sum::<FUSED, _>(weights, rows);
            for place in [at, if at < SLOTS { 17 - at } else { 53 - at }] {
                for (output, sum) in outputs[place].iter_mut().zip(&sum) {
                    *output = sum * window[place];
                }
            }
        }
    }
    let mut slots = *overlap;
    for (at, (slot, output)) in slots.iter_mut().zip(&outputs).enumerate() {
        for (subband, (sample, output)) in slot.iter_mut().zip(output).enumerate() {
            // Every other subband has its frequencies upside down.
            *sample = (*sample + output) * if at & subband & 1 == 1 { -1.0 } else { 1.0 };
        }
    }
    overlap.copy_from_slice(&outputs[SLOTS..]);
    slots
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn synthesize(matrices: &Matrices, slots: &[Row; SLOTS], vectors: &mut [[Row; 2]; HISTORY + SLOTS], out: &mut [f32]) {
    const FUSED: bool = target_cfg_f!(target_feature = "fma");
    vectors.copy_within(SLOTS.., 0);
    let mut all = [[0.0; SUBBANDS]; SLOTS];
    for (cosines, slot) in all.iter_mut().zip(slots) {
        *cosines = weighted_sum::<FUSED, _>(slot, &matrices.cosines);
    }
    for (cosines, [first, second]) in all.iter().zip(&mut vectors[HISTORY..]) {
        first[..16].copy_from_slice(&cosines[16..]);
        for at in 1..16 {
            first[16 + at] = -cosines[32 - at];
        }
        for at in 0..16 {
            second[at] = -cosines[16 - at];
            second[16 + at] = -cosines[at];
        }
    }
    for (out, recent) in out.as_chunks_mut().0.iter_mut().zip(vectors.windows(HISTORY + 1)) {
        let mut sum: Row = [0.0; SUBBANDS];
        for (age, weights) in matrices.window.iter().enumerate() {
            for ((sum, weight), value) in sum.iter_mut().zip(weights).zip(&recent[HISTORY - age][age % 2]) {
                add_product::<FUSED>(sum, *weight, *value);
            }
        }
        *out = sum;
    }
}
