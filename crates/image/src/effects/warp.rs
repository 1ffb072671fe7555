//! Shearing, shifting and rotating.

use crate::canvas::Canvas;
use crate::geometry::{Rect, Size};
use crate::plane::{Plane, View};
use crate::sampling::Filter;

/// PIL finds nearest pixels in fixed point with this many bits, and its rounding decides the ties.
const BITS: u32 = 16;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Warp {
    /// Takes `(x, y, 1)` of the result to `(x, y)` of the source. A pixel's centre is at a half.
    pub matrix: [[f64; 3]; 2],
    pub filter: Filter,
    pub fill: [u8; 3],
}

impl Warp {
    /// Anticlockwise, about the centre.
    pub(crate) fn rotation(degrees: f64, size: Size) -> [[f64; 3]; 2] {
        let (sin, cos) = degrees.to_radians().sin_cos();
        let x = size.width as f64 / 2.0;
        let y = size.height as f64 / 2.0;
        [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]]
    }

    pub(super) fn apply(&self, canvas: &mut Canvas) {
        canvas.make_room_for(self.fill);
        let size = canvas.size();
        let runs = self.runs(size);
        canvas.redraw(Rect::whole(size), |source, channel, out| {
            let fill = self.fill[channel];
            match self.filter {
                Filter::Bilinear => self.interpolate(source, fill, |part| [1.0 - part, part], out),
                Filter::Bicubic => self.interpolate(source, fill, cubic, out),
                _ => self.pick(source, &runs, fill, out),
            }
        });
    }

    /// For each coordinate of the source: its step across, its step down, and its value at the first pixel.
    fn fixed_point(&self) -> [[i64; 3]; 2] {
        let fix = |value: f64| (value * f64::from(1 << BITS) + 0.5).floor() as i64;
        self.matrix
            .map(|[across, down, origin]| [across, down, origin + across / 2.0 + down / 2.0].map(fix))
    }

    /// The columns of each row whose nearest pixel lies inside the source.
    fn runs(&self, size: Size) -> Vec<std::ops::Range<usize>> {
        let run = |y: i64| {
            let mut first = 0;
            let mut end = size.width as i64;
            for ([step, down, origin], side) in self.fixed_point().into_iter().zip([size.width, size.height]) {
                let last = ((side as i64) << BITS) - 1;
                // Seen from the far edge, a falling coordinate rises.
                let start = if step < 0 {
                    last - (origin + down * y)
                } else {
                    origin + down * y
                };
                if step != 0 {
                    first = first.max(-start.div_euclid(step.abs()));
                    end = end.min((last - start).div_euclid(step.abs()) + 1);
                } else if !(0..=last).contains(&start) {
                    end = 0;
                }
            }
            if first < end {
                first as usize..end as usize
            } else {
                0..0
            }
        };
        (0..size.height as i64).map(run).collect()
    }

    fn pick(&self, source: View, runs: &[std::ops::Range<usize>], fill: u8, out: &mut Plane) {
        let [across, down] = self.fixed_point();
        for ((y, out), run) in (0..).zip(out.reset_rows(source.size)).zip(runs) {
            out.fill(fill);
            let [mut column, mut row] =
                [across, down].map(|[step, down, origin]| origin + down * y + step * run.start as i64);
            let place = |column: i64, row: i64| (row >> BITS) as usize * source.size.width + (column >> BITS) as usize;
            if !run.is_empty() && (across[0], down[0]) == (1 << BITS, 0) {
                out[run.clone()].copy_from_slice(&source.pixels[place(column, row)..][..run.len()]);
                continue;
            }
            for out in &mut out[run.clone()] {
                *out = source.pixels[place(column, row)];
                column += across[0];
                row += down[0];
            }
        }
    }

    /// `weights` takes how far a place is past a pixel's centre. The edge is repeated.
    fn interpolate<const TAPS: usize>(
        &self,
        source: View,
        fill: u8,
        weights: impl Fn(f32) -> [f32; TAPS],
        out: &mut Plane,
    ) {
        let Size { height, width } = source.size;
        let taps = |at: f64, side: usize| {
            let after = (at + 0.5) as usize;
            let places: [usize; TAPS] = std::array::from_fn(|tap| (after + tap).saturating_sub(TAPS / 2).min(side - 1));
            (places, weights((at + 0.5 - after as f64) as f32))
        };
        for (y, out) in out.reset_rows(source.size).enumerate() {
            for (x, out) in out.iter_mut().enumerate() {
                let [column, row] = self
                    .matrix
                    .map(|[a, b, c]| a * (x as f64 + 0.5) + b * (y as f64 + 0.5) + c);
                if !(0.0..width as f64).contains(&column) || !(0.0..height as f64).contains(&row) {
                    *out = fill;
                    continue;
                }
                let (columns, across) = taps(column, width);
                let (rows, down) = taps(row, height);
                let along = |row: &[u8]| {
                    columns
                        .iter()
                        .zip(across)
                        .map(|(x, weight)| weight * f32::from(row[*x]))
                        .sum::<f32>()
                };
                let value: f32 = rows
                    .iter()
                    .zip(down)
                    .map(|(y, weight)| weight * along(source.row(*y)))
                    .sum();
                // Rounded down, but not for an error in the last bits.
                *out = (value + 1e-3) as u8;
            }
        }
    }
}

/// Keys's kernel with a = −1.
fn cubic(part: f32) -> [f32; 4] {
    let near = |distance: f32| (distance - 2.0) * distance * distance + 1.0;
    let rest = 1.0 - part;
    [-part * rest * rest, near(part), near(rest), -rest * part * part]
}
