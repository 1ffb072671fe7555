//! Resizes with fast_image_resize, which takes every filter, scale and processor.
//!
//! The library's pass across one channel is mostly scalar. So four rows go through it side by side, as the channels of
//! one row, which takes a third of the time.

use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x4};
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use multiversion::multiversion;

use crate::geometry::Size;
use crate::plane::{Plane, View};
use crate::route::Stretch;
use crate::sampling::{Filter, Resampling};

const ROWS: usize = 4;

/// Buffers for the stages in between.
#[derive(Default)]
pub(super) struct Library {
    resizer: Resizer,
    rows: Plane,
    woven: Plane,
}

impl Library {
    pub(super) fn resize(
        &mut self,
        source: View,
        (across, down): (Stretch, Stretch),
        by: Resampling,
        size: Size,
        out: &mut Plane,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let within = source.within;
        let Size { height, width } = within.size;
        let groups = size.height.div_ceil(ROWS);
        let options = ResizeOptions::new().resize_alg(algorithm(by)).use_alpha(false);

        let rows = self.rows.reset(Size {
            height: groups * ROWS,
            width,
        });
        let whole =
            TypedImageRef::<U8>::from_buffer(source.size.width as u32, source.size.height as u32, source.pixels)?;
        self.resizer.resize_typed(
            &TypedCroppedImage::new(
                whole,
                within.left as u32,
                within.top as u32,
                width as u32,
                height as u32,
            )?,
            &mut TypedImage::from_buffer(width as u32, size.height as u32, &mut rows[..size.height * width])?,
            &options.crop(0.0, down.start, width as f64, down.len_within(height)),
        )?;

        let woven = self.woven.reset(Size {
            height: groups * ROWS,
            width,
        });
        weave(rows, width, woven);
        let resized = self.rows.reset(Size {
            height: groups * ROWS,
            width: size.width,
        });
        self.resizer.resize_typed(
            &TypedImageRef::<U8x4>::from_buffer(width as u32, groups as u32, woven)?,
            &mut TypedImage::from_buffer(size.width as u32, groups as u32, resized)?,
            &options.crop(across.start, 0.0, across.len_within(width), groups as f64),
        )?;
        unweave(
            resized,
            size.width,
            out.reset(Size {
                height: groups * ROWS,
                width: size.width,
            }),
        );
        out.size = size;
        Ok(())
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn weave(rows: &[u8], width: usize, woven: &mut [u8]) {
    for (rows, woven) in rows
        .chunks_exact(ROWS * width)
        .zip(woven.chunks_exact_mut(ROWS * width))
    {
        let [a, b, c, d] = [0, 1, 2, 3].map(|row| &rows[row * width..][..width]);
        for ((((out, a), b), c), d) in woven.as_chunks_mut().0.iter_mut().zip(a).zip(b).zip(c).zip(d) {
            *out = [*a, *b, *c, *d];
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn unweave(woven: &[u8], width: usize, rows: &mut [u8]) {
    for (woven, rows) in woven
        .chunks_exact(ROWS * width)
        .zip(rows.chunks_exact_mut(ROWS * width))
    {
        for (place, row) in rows.chunks_exact_mut(width).enumerate() {
            for (out, pixels) in row.iter_mut().zip(woven.as_chunks().0) {
                *out = (u32::from_le_bytes(*pixels) >> (8 * place)) as u8;
            }
        }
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
    if by.antialias {
        ResizeAlg::Convolution(filter)
    } else {
        ResizeAlg::Interpolation(filter)
    }
}
