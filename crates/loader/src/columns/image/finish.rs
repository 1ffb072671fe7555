//! Writes a rendered image in the type and the layout that were asked for.

use bytemuck::{Pod, cast_slice_mut};
use shardfeed_error::{Error, Result};
use shardfeed_image::{Erasing, Mode, Rect, Size};
use shardfeed_order::SampleRng;

use super::wanted::Wanted;
use crate::batch::Dtype;
use crate::columns::convert::Convert;
use crate::config::{Float, Form, LoaderConfig, Normalize};
use crate::kernels;
use crate::output::{Deferred, Output, TensorType};

pub(super) struct Finish {
    mode: Mode,
    convert: Convert,
    interleaves: bool,
    /// The bytes of a pixel's samples.
    pub pixel_bytes: usize,
    /// Those that follow `Normalize`.
    erase: Vec<Erasing>,
}

impl Finish {
    /// With the images' output, and that of the boxes if a device does the erasing.
    pub(super) fn new(wanted: &Wanted, size: Option<Size>, config: &LoaderConfig) -> Result<(Self, Vec<Output>)> {
        let Wanted {
            name,
            reader,
            transform,
        } = wanted;
        let mode = reader.decode.mode;
        let Size { height, width } = size.unwrap_or_default();
        let dtype = if mode == Mode::Label { Dtype::U16 } else { Dtype::U8 };
        let pixels = TensorType {
            dtype,
            shape: vec![mode.channels(), height, width],
            channels_last: config.channels_last,
        };
        let convert = match &transform.normalize {
            None if mode == Mode::Label => Convert::Widen,
            by => Convert::normalizing(
                name,
                "class numbers",
                Some(&pixels).filter(|_| mode != Mode::Label),
                by.as_ref(),
            )?,
        };
        let values: Option<Vec<_>> = transform.erase.iter().map(|erasing| erasing.value).collect();
        if values.is_none() && reader.decode.on_device {
            return Err(Error::usage(format!(
                "RandomErasing(value=\"random\") is done on the CPU, and `{name}` is decoded on the GPU"
            ))
            .with_hint("erase with a number, or store the pixels with image_size"));
        }
        // Noise is drawn here, so then the normalising is done here too.
        let (mut output, convert) =
            convert.plan(name, pixels, if values.is_some() { config.form } else { Form::Tensors });
        let mut boxes = None;
        if let Some(values) = values.filter(|values| !values.is_empty() && convert == Convert::Copy) {
            let name = format!("{name} (erased)");
            boxes = Some(Output::internal(&name, Dtype::I64, vec![values.len(), 4]));
            output.deferred.push(Deferred::Erase { boxes: name, values });
        }
        let finish = Self {
            mode,
            convert,
            interleaves: config.channels_last && mode == Mode::Rgb,
            pixel_bytes: mode.channels() * output.tensor.as_ref().map_or(0, |row| row.dtype.bytes),
            erase: transform.erase.clone(),
        };
        Ok((finish, [output].into_iter().chain(boxes).collect()))
    }

    pub(super) fn channels(&self) -> usize {
        self.mode.channels()
    }

    /// Each eraser's box, which is empty if it erases nothing, and the draws for its noise.
    fn erased(&self, size: Size, rng: &SampleRng) -> impl Iterator<Item = (&Erasing, Rect, SampleRng)> {
        let mut rng = rng.clone();
        self.erase.iter().map(move |erasing| {
            rng = rng.branch("erasing");
            let mut own = rng.clone();
            (erasing, erasing.draw(size, &mut || own.roll()).unwrap_or_default(), own)
        })
    }

    /// A row of the boxes' output.
    pub(super) fn boxes(&self, size: Size, rng: &SampleRng) -> impl Iterator<Item = i64> {
        self.erased(size, rng)
            .flat_map(|(_, part, _)| [part.top, part.left, part.bottom(), part.right()].map(|at| at as i64))
    }

    pub(super) fn defers_erasing(&self) -> bool {
        self.convert == Convert::Copy && !self.erase.is_empty()
    }

    /// With no `rng`, nothing is erased.
    pub(super) fn write(&self, planes: [&[u8]; 3], size: Size, rng: Option<&SampleRng>, out: &mut [u8]) {
        match (&self.convert, self.mode) {
            (Convert::Widen, _) => kernels::join_bytes::<i64>(planes[0], planes[1], cast_slice_mut(out)),
            (_, Mode::Label) => kernels::join_bytes::<u16>(planes[0], planes[1], cast_slice_mut(out)),
            (Convert::Copy, _) => self.lay_out(planes, out),
            (Convert::Normalize(by), _) if by.dtype == Float::Float32 && !self.interleaves => {
                self.normalize(planes, size, by, rng, cast_slice_mut(out));
            }
            (Convert::Normalize(by), _) => {
                let mut singles = vec![0.0; self.channels() * size.pixels()];
                self.normalize(planes, size, by, rng, &mut singles);
                if by.dtype == Float::Float32 {
                    return self.lay_out(split(&singles, size), cast_slice_mut(out));
                }
                let mut halves = vec![0; singles.len()];
                kernels::halve(&singles, by.dtype, &mut halves);
                self.lay_out(split(&halves, size), cast_slice_mut(out));
            }
        }
    }

    fn lay_out<T: Pod>(&self, planes: [&[T]; 3], out: &mut [T]) {
        if self.interleaves {
            return kernels::interleave(planes, out);
        }
        out.chunks_exact_mut(planes[0].len())
            .zip(planes)
            .for_each(|(out, plane)| out.copy_from_slice(plane));
    }

    fn normalize(&self, planes: [&[u8]; 3], size: Size, by: &Normalize, rng: Option<&SampleRng>, out: &mut [f32]) {
        for (channel, (out, plane)) in out.chunks_exact_mut(size.pixels()).zip(planes).enumerate() {
            let at = channel % by.mean.len();
            kernels::normalize(&[plane], plane.len(), &[by.mean[at]], &[by.std[at]], out);
        }
        for (erasing, part, mut rng) in rng.into_iter().flat_map(|rng| self.erased(size, rng)) {
            for (channel, plane) in out.chunks_exact_mut(size.pixels()).enumerate() {
                for row in plane.chunks_exact_mut(size.width).take(part.bottom()).skip(part.top) {
                    let row = &mut row[part.left..part.right()];
                    match erasing.value {
                        Some(value) => row.fill(value[channel]),
                        None => fill_with_noise(row, &mut rng),
                    }
                }
            }
        }
    }
}

fn split<T>(planes: &[T], size: Size) -> [&[T]; 3] {
    let mut planes = planes.chunks_exact(size.pixels());
    std::array::from_fn(|_| planes.next().unwrap_or_default())
}

/// Standard normal, by Box and Muller's method.
fn fill_with_noise(out: &mut [f32], rng: &mut SampleRng) {
    for pair in out.chunks_mut(2) {
        let radius = (-2.0 * ((1.0 - rng.roll()) as f32).ln()).sqrt();
        let (sin, cos) = (std::f32::consts::TAU * rng.roll() as f32).sin_cos();
        pair.copy_from_slice(&[radius * cos, radius * sin][..pair.len()]);
    }
}
