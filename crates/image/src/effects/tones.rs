//! Effects that change each pixel by itself. They are in integers, so every processor gives the same bits.

use multiversion::multiversion;

use crate::color::gray;

const FACTOR_BITS: u32 = 14;
/// A larger factor gives the same pixels.
const LARGEST_FACTOR: f64 = 256.0;

/// A factor in fixed point.
#[derive(Clone, Copy)]
pub(super) struct Factor(i32);

impl Factor {
    pub(super) fn new(factor: f64) -> Self {
        Self((factor.min(LARGEST_FACTOR) * f64::from(1 << FACTOR_BITS)).round() as i32)
    }

    /// Multiplies the distance of `pixel` from `base`, and rounds down.
    #[inline(always)]
    pub(super) fn spread(self, base: u8, pixel: u8) -> u8 {
        let base = i32::from(base);
        (base + ((self.0 * (i32::from(pixel) - base)) >> FACTOR_BITS)).clamp(0, 255) as u8
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn spread_from(base: u8, factor: f64, plane: &mut [u8]) {
    let factor = Factor::new(factor);
    plane.iter_mut().for_each(|pixel| *pixel = factor.spread(base, *pixel));
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn mean_luma([red, green, blue]: [&[u8]; 3]) -> u8 {
    // A run's sum fits 32 bits.
    const RUN: usize = 1 << 16;
    let mut total = 0;
    for ((red, green), blue) in red.chunks(RUN).zip(green.chunks(RUN)).zip(blue.chunks(RUN)) {
        let mut sum = 0;
        for ((red, green), blue) in red.iter().zip(green).zip(blue) {
            sum += u32::from(gray(*red, *green, *blue));
        }
        total += sum as usize;
    }
    ((total + red.len() / 2) / red.len()) as u8
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn saturate(factor: f64, [red, green, blue]: [&mut [u8]; 3]) {
    let factor = Factor::new(factor);
    for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
        let luma = gray(*red, *green, *blue);
        *red = factor.spread(luma, *red);
        *green = factor.spread(luma, *green);
        *blue = factor.spread(luma, *blue);
    }
}

/// Turning the hue keeps a pixel's largest and smallest sample. Hues are counted here so that a sixth of the circle is
/// the distance of those two, which needs no division.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn turn_hue(share: f64, [red, green, blue]: [&mut [u8]; 3]) {
    let share = (share.rem_euclid(1.0) * 65_536.0) as u16;
    for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
        let [r, g, b] = [i16::from(*red), i16::from(*green), i16::from(*blue)];
        let top = r.max(g).max(b);
        let sixth = top - r.min(g).min(b);
        let circle = 6 * sixth;
        let wrap = |hue: i16| if hue >= circle { hue - circle } else { hue };
        let unless_red = if top == g { 2 * sixth + b - r } else { 4 * sixth + r - g };
        let hue = if top == r { wrap(circle + g - b) } else { unless_red };
        let twice_the_turn = ((u32::from(share) * u32::from(2 * circle as u16)) >> 16) as i16;
        let hue = wrap(hue + ((twice_the_turn + 1) >> 1));
        let sample = |sixths: i16| {
            let place = wrap(hue + sixths * sixth);
            (top - place.min(4 * sixth - place).min(sixth).max(0)) as u8
        };
        *red = sample(5);
        *green = sample(3);
        *blue = sample(1);
    }
}

pub(super) fn posterize(bits: u8, plane: &mut [u8]) {
    let kept = !(0xff_u16 >> bits) as u8;
    plane.iter_mut().for_each(|pixel| *pixel &= kept);
}

pub(super) fn solarize(threshold: f64, plane: &mut [u8]) {
    if threshold <= 255.0 {
        let least = threshold.ceil() as u8;
        plane
            .iter_mut()
            .for_each(|pixel| *pixel = if *pixel >= least { !*pixel } else { *pixel });
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn autocontrast(plane: &mut [u8]) {
    let low = plane.iter().fold(u8::MAX, |low, pixel| low.min(*pixel));
    let high = plane.iter().fold(0, |high, pixel| high.max(*pixel));
    if low < high {
        let scale = (255_u32 << 16).div_ceil(u32::from(high - low));
        plane
            .iter_mut()
            .for_each(|pixel| *pixel = ((u32::from(*pixel - low) * scale) >> 16) as u8);
    }
}

pub(super) fn equalize(plane: &mut [u8]) {
    // Neighbours are often equal, and would wait for each other on one counter.
    let mut counts = [[0_u32; 256]; 4];
    let (fours, rest) = plane.as_chunks::<4>();
    for pixels in fours {
        counts
            .iter_mut()
            .zip(pixels)
            .for_each(|(counts, pixel)| counts[usize::from(*pixel)] += 1);
    }
    rest.iter().for_each(|pixel| counts[0][usize::from(*pixel)] += 1);
    let counts: [usize; 256] = std::array::from_fn(|value| counts.iter().map(|counts| counts[value] as usize).sum());
    let brightest = counts.iter().rfind(|count| **count > 0).unwrap_or(&0);
    let step = (plane.len() - brightest) / 255;
    if step == 0 {
        return;
    }
    let mut below = step / 2;
    let table = counts.map(|count| {
        let value = (below / step).min(255) as u8;
        below += count;
        value
    });
    plane.iter_mut().for_each(|pixel| *pixel = table[usize::from(*pixel)]);
}
