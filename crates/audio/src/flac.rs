//! Decodes a FLAC frame (RFC 9639, section 9) whose checksums the container's reader has verified.

use multiversion::multiversion;

use crate::bits::Bits;

const MAX_ORDER: usize = 32;
/// Of the fixed predictors, from the latest sample back.
const FIXED: [&[i64]; 5] = [&[], &[1], &[2, -1], &[3, -3, 1], &[4, -6, 4, -1]];
/// So many residuals of 16-bit audio nearly always fit the bits of one look.
const CODES_A_PEEK: usize = 4;
const LEFT_SIDE: u32 = 8;
const SIDE_RIGHT: u32 = 9;
const MID_SIDE: u32 = 10;

pub(crate) struct Flac {
    /// Of a sample.
    depth: u32,
    /// Each starts with `MAX_ORDER` zeros, so that a predictor can be rounded up to a longer one.
    channels: Vec<Vec<i64>>,
}

struct Predictor {
    order: usize,
    /// The last is the latest sample's.
    weights: [i64; MAX_ORDER],
    shift: u32,
}

impl Flac {
    pub(crate) fn new(depth: u32, channels: usize) -> Self {
        Self {
            depth,
            channels: vec![Vec::new(); channels],
        }
    }

    /// `None` if the frame is not valid.
    pub(crate) fn decode(&mut self, frame: &[u8], frames: usize, planes: &mut Vec<Vec<f32>>) -> Option<()> {
        let mut bits = Bits::new(frame);
        let assignment = read_header(&mut bits);
        for (at, samples) in self.channels.iter_mut().enumerate() {
            let is_side = matches!((assignment, at), (LEFT_SIDE | MID_SIDE, 1) | (SIDE_RIGHT, 0));
            samples.resize(MAX_ORDER + frames, 0);
            read_subframe(&mut bits, self.depth + u32::from(is_side), samples)?;
        }
        // The checksum follows.
        if bits.position.div_ceil(8) + 2 > frame.len() {
            return None;
        }
        if let [first, second] = &mut self.channels[..] {
            separate(assignment, first, second);
        }
        planes.resize(self.channels.len(), Vec::new());
        let scale = 0.5f32.powi(self.depth as i32 - 1);
        for (plane, samples) in planes.iter_mut().zip(&self.channels) {
            plane.clear();
            plane.extend(samples[MAX_ORDER..].iter().map(|sample| *sample as i32 as f32 * scale));
        }
        Some(())
    }
}

/// Returns how the channels are coded. The reader has checked the rest against the stream's own header.
fn read_header(bits: &mut Bits) -> u32 {
    bits.skip(16);
    let size_code = bits.read(4);
    let rate_code = bits.read(4);
    let assignment = bits.read(4);
    bits.skip(4);
    let number_bytes = bits.peek().leading_ones().max(1);
    let size_bytes = match size_code {
        6 => 1,
        7 => 2,
        _ => 0,
    };
    let rate_bytes = match rate_code {
        12 => 1,
        13 | 14 => 2,
        _ => 0,
    };
    bits.skip(8 * (number_bytes + size_bytes + rate_bytes + 1));
    assignment
}

fn read_subframe(bits: &mut Bits, depth: u32, padded: &mut [i64]) -> Option<()> {
    let kind = bits.read(7) as usize;
    let wasted = if bits.flag() { bits.unary() + 1 } else { 0 };
    let depth = depth.checked_sub(wasted.try_into().ok()?)?;
    let samples = &mut padded[MAX_ORDER..];
    match kind {
        0 => samples.fill(bits.signed(depth)),
        1 => samples.fill_with(|| bits.signed(depth)),
        8..=12 | 32..=63 => {
            let order = if kind < 32 { kind - 8 } else { kind - 31 };
            samples.get_mut(..order)?.fill_with(|| bits.signed(depth));
            let predictor = if kind < 32 {
                fixed(order)
            } else {
                read_predictor(bits, order)?
            };
            read_residuals(bits, order, samples)?;
            match order {
                0 => {}
                1..=2 => predict::<2>(&predictor, padded),
                3..=4 => predict::<4>(&predictor, padded),
                5..=6 => predict::<6>(&predictor, padded),
                7..=8 => predict::<8>(&predictor, padded),
                9..=12 => predict::<12>(&predictor, padded),
                _ => predict::<MAX_ORDER>(&predictor, padded),
            }
        }
        _ => return None,
    }
    if wasted > 0 {
        padded.iter_mut().for_each(|sample| *sample <<= wasted);
    }
    Some(())
}

fn fixed(order: usize) -> Predictor {
    let mut weights = [0; MAX_ORDER];
    for (weight, known) in weights.iter_mut().rev().zip(FIXED[order]) {
        *weight = *known;
    }
    Predictor {
        order,
        weights,
        shift: 0,
    }
}

fn read_predictor(bits: &mut Bits, order: usize) -> Option<Predictor> {
    let precision = Some(bits.read(4) + 1).filter(|precision| *precision < 16)?;
    let shift = bits.signed(5).try_into().ok()?;
    let mut weights = [0; MAX_ORDER];
    for weight in weights.iter_mut().rev().take(order) {
        *weight = bits.signed(precision);
    }
    Some(Predictor { order, weights, shift })
}

/// Fills `samples` from `order` on.
fn read_residuals(bits: &mut Bits, order: usize, samples: &mut [i64]) -> Option<()> {
    let parameter_bits = Some(4 + bits.read(2)).filter(|count| *count <= 5)?;
    let partitions = 1 << bits.read(4);
    if samples.is_empty() || !samples.len().is_multiple_of(partitions) {
        return None;
    }
    let mut skipped = order;
    for partition in samples.chunks_exact_mut(samples.len() / partitions) {
        let residuals = partition.get_mut(std::mem::take(&mut skipped)..)?;
        let parameter = bits.read(parameter_bits);
        if parameter == (1 << parameter_bits) - 1 {
            let width = bits.read(5);
            residuals.fill_with(|| bits.signed(width));
        } else {
            *bits = read_rice(*bits, parameter, residuals);
        }
    }
    Some(())
}

/// Returns the bits that follow.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
fn read_rice<'a>(mut bits: Bits<'a>, parameter: u32, residuals: &mut [i64]) -> Bits<'a> {
    let carefully = |bits: &mut Bits| (bits.unary() << parameter | u64::from(bits.read(parameter))) as i64;
    let (groups, rest) = residuals.as_chunks_mut::<CODES_A_PEEK>();
    for group in groups {
        let mut word = bits.peek();
        let mut used = 0;
        for code in group.iter_mut() {
            let zeros = word.leading_zeros();
            let length = zeros + 1 + parameter;
            // The 1 that ends the zeros is read along with the low bits, and so counted once too often.
            *code = ((i64::from(zeros) - 1) << parameter) + word.wrapping_shr(length.wrapping_neg()) as i64;
            word = word.wrapping_shl(length);
            used += length;
        }
        if used <= Bits::PEEKED {
            bits.skip(used);
        } else {
            group.fill_with(|| carefully(&mut bits));
        }
    }
    rest.fill_with(|| carefully(&mut bits));
    for code in residuals {
        *code = (*code as u64 >> 1) as i64 ^ -(*code & 1);
    }
    bits
}

/// Turns residuals into samples.
#[inline(never)]
fn predict<const ORDER: usize>(predictor: &Predictor, padded: &mut [i64]) {
    let weights: [i64; ORDER] = std::array::from_fn(|at| predictor.weights[MAX_ORDER - ORDER + at]);
    let samples = &mut padded[MAX_ORDER + predictor.order - ORDER..];
    let mut latest = samples[ORDER - 1];
    for at in ORDER..samples.len() {
        let mut sum = 0i64;
        for (sample, weight) in samples[at - ORDER..at - 1].iter().zip(weights) {
            sum = sum.wrapping_add(sample.wrapping_mul(weight));
        }
        sum = sum.wrapping_add(latest.wrapping_mul(weights[ORDER - 1]));
        latest = (sum >> predictor.shift).wrapping_add(samples[at]);
        samples[at] = latest;
    }
}

/// Turns a pair of channels into left and right.
fn separate(assignment: u32, first: &mut [i64], second: &mut [i64]) {
    let pairs = first.iter_mut().zip(second);
    match assignment {
        LEFT_SIDE => pairs.for_each(|(left, side)| *side = left.wrapping_sub(*side)),
        SIDE_RIGHT => pairs.for_each(|(side, right)| *side = side.wrapping_add(*right)),
        MID_SIDE => pairs.for_each(|(mid, side)| {
            let sum = *mid << 1 | *side & 1;
            *mid = sum.wrapping_add(*side) >> 1;
            *side = sum.wrapping_sub(*side) >> 1;
        }),
        _ => {}
    }
}
