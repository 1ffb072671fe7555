//! One channel of an image, and the passes over it.

use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use multiversion::multiversion;

use crate::route::{Pass, Rect, Stretch};
use crate::steps::{Filter, Resampling};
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
        resizer: &mut Resizer,
        out: &mut Self,
    ) -> Result<(), Flaw> {
        let pixels = out.reset(pass.size());
        match pass {
            Pass::Resize { across, down, size, by } => (self.resize(within, (across, down), by, resizer, size, pixels))
                .map_err(|cause| format!("cannot be resized: {cause}")),
            Pass::Pick { across, down, size, fill } => {
                let columns = across.list(size.width, within.size.width);
                for (y, row) in
                    down.list(size.height, within.size.height).into_iter().zip(pixels.chunks_exact_mut(size.width))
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

    fn resize(
        &self,
        within: Rect,
        (across, down): (Stretch, Stretch),
        by: Resampling,
        resizer: &mut Resizer,
        size: Size,
        out: &mut [u8],
    ) -> Result<(), Box<dyn std::error::Error>> {
        let Size { height, width } = within.size;
        let whole = TypedImageRef::<U8>::from_buffer(self.size.width as u32, self.size.height as u32, self.pixels())?;
        let part = TypedCroppedImage::new(whole, within.left as u32, within.top as u32, width as u32, height as u32)?;
        // Rounding must not carry the far edge past the plane's.
        let fit = |stretch: Stretch, side: usize| match stretch.start + stretch.len > side as f64 {
            true => (side as f64 - stretch.start).next_down(),
            false => stretch.len,
        };
        let options = ResizeOptions::new().resize_alg(algorithm(by));
        let options = options.crop(across.start, down.start, fit(across, width), fit(down, height));
        let mut out = TypedImage::<U8>::from_buffer(size.width as u32, size.height as u32, out)?;
        Ok(resizer.resize_typed(&part, &mut out, &options)?)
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

fn algorithm(by: Resampling) -> ResizeAlg {
    let filter = match by.interpolation {
        Filter::Nearest => unreachable!("nearest pixels are picked"),
        Filter::Bilinear => FilterType::Bilinear,
        Filter::Bicubic => FilterType::CatmullRom,
        Filter::Box => FilterType::Box,
        Filter::Hamming => FilterType::Hamming,
        Filter::Lanczos => FilterType::Lanczos3,
    };
    if by.antialias { ResizeAlg::Convolution(filter) } else { ResizeAlg::Interpolation(filter) }
}
