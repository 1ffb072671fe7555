//! One channel of an image, and the passes over it.

use multiversion::multiversion;

use crate::resize::Scaler;
use crate::route::{Pass, Rect};
use crate::{Flaw, Size};

#[derive(Default)]
pub(crate) struct Plane {
    /// It only grows, so that an image costs no allocation.
    buffer: Vec<u8>,
    pub size: Size,
}

impl Plane {
    /// The bytes are left over from an earlier image.
    pub(crate) fn reset(&mut self, size: Size) -> &mut [u8] {
        self.buffer.resize(self.buffer.len().max(size.pixels()), 0);
        self.size = size;
        self.pixels_mut()
    }

    pub(crate) fn pixels(&self) -> &[u8] {
        &self.buffer[..self.size.pixels()]
    }

    pub(crate) fn pixels_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.size.pixels()]
    }

    /// Makes `out` from the part `within` of this plane, which is the image's `channel`.
    pub(crate) fn run(
        &self,
        within: Rect,
        pass: Pass,
        channel: usize,
        scaler: &mut Scaler,
        out: &mut Self,
    ) -> Result<(), Flaw> {
        match pass {
            Pass::Resize { across, down, size, by } => (scaler.resize((self, within), (across, down), by, size, out))
                .map_err(|cause| format!("cannot be resized: {cause}")),
            Pass::Pick { across, down, size, fill } => {
                let columns = across.list(size.width, within.size.width);
                for (y, row) in down
                    .list(size.height, within.size.height)
                    .into_iter()
                    .zip(out.reset(size).chunks_exact_mut(size.width))
                {
                    let source = y.map(|y| self.row(within, y));
                    for (pixel, x) in row.iter_mut().zip(&columns) {
                        *pixel = source.zip(*x).map_or(fill[channel], |(source, x)| source[x]);
                    }
                }
                Ok(())
            }
        }
    }

    /// Copies 8 × 8 pixels in, less those that would lie outside.
    #[inline(always)]
    pub(crate) fn put_block(&mut self, left: usize, top: usize, pixels: &[u8; 64]) {
        let Size { height, width } = self.size;
        for (y, row) in (top..height).zip(pixels.as_chunks::<8>().0) {
            let out = &mut self.buffer[y * width + left.min(width)..(y + 1) * width];
            match out.first_chunk_mut() {
                Some(out) => *out = *row,
                None => out.copy_from_slice(&row[..out.len()]),
            }
        }
    }

    pub(crate) fn row(&self, within: Rect, y: usize) -> &[u8] {
        &self.pixels()[(within.top + y) * self.size.width + within.left..][..within.size.width]
    }

    /// Spreads each pixel of a part over its neighbours, with these variances across and down.
    pub(crate) fn blur(&mut self, within: Rect, across: f64, down: f64) {
        let [across, down] = [across, down].map(|variance| (variance * 128.0) as u16);
        if across + down == 0 {
            return;
        }
        let Size { height, width } = within.size;
        let (mut above, mut padded) = (self.row(within, 0).to_vec(), vec![0; width + 2]);
        for y in 0..height {
            blend(
                [&above, self.row(within, y), self.row(within, (y + 1).min(height - 1))],
                down,
                &mut padded[1..=width],
            );
            (padded[0], padded[width + 1]) = (padded[1], padded[width]);
            above.copy_from_slice(self.row(within, y));
            let start = (within.top + y) * self.size.width + within.left;
            blend([&padded, &padded[1..], &padded[2..]], across, &mut self.buffer[start..start + width]);
        }
    }
}

/// Each side has `weight` parts of 256.
#[multiversion(targets("x86_64+avx2"))]
fn blend([before, middle, after]: [&[u8]; 3], weight: u16, out: &mut [u8]) {
    for (((out, before), middle), after) in out.iter_mut().zip(before).zip(middle).zip(after) {
        let sum = (u16::from(*before) + u16::from(*after)) * weight + u16::from(*middle) * (256 - 2 * weight);
        *out = ((sum + 128) >> 8) as u8;
    }
}
