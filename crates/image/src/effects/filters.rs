//! Effects that make each pixel from its neighbours.

use multiversion::multiversion;

use super::tones::Factor;
use crate::geometry::Size;
use crate::plane::{Plane, View};
use crate::route::pad;
use crate::sampling::PaddingMode;

/// Weights below this share of the centre's change no pixel.
const NEGLIGIBLE: f64 = 1e-4;

/// Spreads each pixel away from a smoothed copy. The edge stays as it is.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn sharpen(source: View, factor: f64, out: &mut Plane) {
    let Size { height, width } = source.within.size;
    let factor = Factor::new(factor);
    let mut columns = vec![0_u16; width];
    for (y, out) in out.reset_rows(source.within.size).enumerate() {
        let row = source.row(y);
        out.copy_from_slice(row);
        if y == 0 || y == height - 1 || width < 3 {
            continue;
        }
        for (((sum, above), middle), below) in columns
            .iter_mut()
            .zip(source.row(y - 1))
            .zip(row)
            .zip(source.row(y + 1))
        {
            *sum = u16::from(*above) + u16::from(*middle) + u16::from(*below);
        }
        for (((out, left), middle), right) in out[1..].iter_mut().zip(&columns).zip(&columns[1..]).zip(&columns[2..]) {
            let smooth = (left + middle + right + 4 * u16::from(*out) + 6) / 13;
            *out = factor.spread(smooth as u8, *out);
        }
    }
}

/// The weights from the centre outwards. Each is for a pair of pixels, so the centre's is halved.
pub(super) fn gaussian(kernel_size: usize, sigma: f64) -> Vec<f32> {
    let bell = (0..=kernel_size / 2).map(|distance| (-0.5 * (distance as f64 / sigma).powi(2)).exp());
    let mut weights: Vec<f64> = bell.take_while(|weight| *weight > NEGLIGIBLE).collect();
    weights[0] /= 2.0;
    let total = 2.0 * weights.iter().sum::<f64>();
    weights.iter().map(|weight| (weight / total) as f32).collect()
}

/// The image is reflected at its edges.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn blur(source: View, across: &[f32], down: &[f32], out: &mut Plane) {
    /// Adding this leaves a float's nearest whole number in its lowest bits.
    const ROUNDER: f32 = (1 << 23) as f32;
    let Size { height, width } = source.within.size;
    let reflect = |at: isize, len: usize| pad(at, len, PaddingMode::Reflect).unwrap_or(0);
    let margin = across.len() - 1;
    let margins = (0..margin).chain(margin + width..2 * margin + width);
    let margins: Vec<_> = margins
        .map(|at| (at, margin + reflect(at as isize - margin as isize, width)))
        .collect();
    let mut padded = vec![0.0_f32; width + 2 * margin];
    let mut sums = vec![0.0_f32; width];
    for (y, out) in out.reset_rows(source.within.size).enumerate() {
        padded.fill(0.0);
        for (distance, weight) in (0..).zip(down) {
            let above = source.row(reflect(y as isize - distance, height));
            let below = source.row(reflect(y as isize + distance, height));
            for ((sum, above), below) in padded[margin..].iter_mut().zip(above).zip(below) {
                *sum += weight * (i32::from(*above) + i32::from(*below)) as f32;
            }
        }
        for (at, shown) in &margins {
            padded[*at] = padded[*shown];
        }
        sums.fill(0.0);
        for (distance, weight) in across.iter().enumerate() {
            for ((sum, left), right) in sums
                .iter_mut()
                .zip(&padded[margin - distance..])
                .zip(&padded[margin + distance..])
            {
                *sum += weight * (left + right);
            }
        }
        for (out, sum) in out.iter_mut().zip(&sums) {
            *out = (sum + ROUNDER).to_bits() as u8;
        }
    }
}
