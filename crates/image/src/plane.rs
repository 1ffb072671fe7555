//! One channel of an image, and the ways to copy it.

use multiversion::multiversion;

use crate::geometry::{Rect, Size, Turn};
use crate::route::Picks;

#[derive(Default)]
pub(crate) struct Plane {
    /// It only grows, so that an image costs no allocation.
    buffer: Vec<u8>,
    pub size: Size,
}

/// The part `within` of a plane of `size`.
#[derive(Clone, Copy, Default)]
pub(crate) struct View<'a> {
    pub pixels: &'a [u8],
    pub size: Size,
    pub within: Rect,
}

impl Plane {
    /// The bytes are left over from an earlier image.
    pub(crate) fn reset(&mut self, size: Size) -> &mut [u8] {
        self.buffer.resize(self.buffer.len().max(size.pixels()), 0);
        self.size = size;
        self.pixels_mut()
    }

    pub(crate) fn reset_rows(&mut self, size: Size) -> impl Iterator<Item = &mut [u8]> {
        self.reset(size).chunks_exact_mut(size.width)
    }

    pub(crate) fn pixels(&self) -> &[u8] {
        &self.buffer[..self.size.pixels()]
    }

    pub(crate) fn pixels_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.size.pixels()]
    }

    pub(crate) fn view(&self, within: Rect) -> View<'_> {
        View {
            pixels: self.pixels(),
            size: self.size,
            within,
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
}

impl<'a> View<'a> {
    #[inline(always)]
    pub(crate) fn row(self, y: usize) -> &'a [u8] {
        &self.pixels[(self.within.top + y) * self.size.width + self.within.left..][..self.within.size.width]
    }

    /// Each pixel of `out` is a copy of one of these, or else `fill`.
    pub(crate) fn pick(self, (across, down): (Picks, Picks), size: Size, fill: u8, out: &mut Plane) {
        let columns = across.list(size.width, self.within.size.width);
        for (y, row) in down
            .list(size.height, self.within.size.height)
            .into_iter()
            .zip(out.reset_rows(size))
        {
            let source = y.map(|y| self.row(y));
            for (pixel, x) in row.iter_mut().zip(&columns) {
                *pixel = source.zip(*x).map_or(fill, |(source, x)| source[x]);
            }
        }
    }

    pub(crate) fn turn(self, turn: Turn, out: &mut Plane) {
        let Size { height, width } = self.within.size;
        let row = |y: usize| self.row(if turn.upside_down { height - 1 - y } else { y });
        for (y, out) in out.reset_rows(turn.size(self.within.size)).enumerate() {
            if turn.transposed {
                let column = if turn.mirrored { width - 1 - y } else { y };
                out.iter_mut().enumerate().for_each(|(x, out)| *out = row(x)[column]);
            } else if turn.mirrored {
                mirror(row(y), out);
            } else {
                out.copy_from_slice(row(y));
            }
        }
    }

    /// Spreads each pixel over its neighbours, with these variances across and down.
    pub(crate) fn soften<'b>(self, across: f64, down: f64, out: &'b mut Plane) -> View<'b>
    where
        'a: 'b,
    {
        let [across, down] = [across, down].map(|variance| (variance * 128.0) as u16);
        if across + down == 0 {
            return self;
        }
        let Size { height, width } = self.within.size;
        let mut padded = vec![0; width + 2];
        for (y, out) in out.reset_rows(self.within.size).enumerate() {
            let rows = [y.saturating_sub(1), y, (y + 1).min(height - 1)].map(|y| self.row(y));
            blend(rows, down, &mut padded[1..=width]);
            padded[0] = padded[1];
            padded[width + 1] = padded[width];
            blend([&padded, &padded[1..], &padded[2..]], across, out);
        }
        out.view(Rect::whole(self.within.size))
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn mirror(row: &[u8], out: &mut [u8]) {
    // Whole chunks are one shuffle each, where the compiler's own loop leaves a long tail.
    let (chunks, tail) = out.as_chunks_mut::<32>();
    let (head, sources) = row.as_rchunks::<32>();
    for (out, source) in chunks.iter_mut().zip(sources.iter().rev()) {
        *out = std::array::from_fn(|at| source[31 - at]);
    }
    tail.iter_mut()
        .zip(head.iter().rev())
        .for_each(|(out, pixel)| *out = *pixel);
}

/// Each side has `weight` parts of 256.
#[multiversion(targets("x86_64+avx2"))]
fn blend([before, middle, after]: [&[u8]; 3], weight: u16, out: &mut [u8]) {
    for (((out, before), middle), after) in out.iter_mut().zip(before).zip(middle).zip(after) {
        let sum = (u16::from(*before) + u16::from(*after)) * weight + u16::from(*middle) * (256 - 2 * weight);
        *out = ((sum + 128) >> 8) as u8;
    }
}
