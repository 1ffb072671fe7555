//! Takes an image through its steps.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::color::{mirror, ycbcr_to_rgb};
use crate::decode::{Decoded, Opened};
use crate::plane::Plane;
use crate::resize::Scaler;
use crate::route::{Pass, Rect, Route, Stretch};
use crate::steps::{Filter, Resampling};
use crate::{Decode, Flaw, Size, Step};

/// What libjpeg does to colour that is stored at half the resolution.
const SMOOTH: Resampling = Resampling { interpolation: Filter::Bilinear, antialias: true };

/// The variance of that smoothing, in stored pixels.
const SMOOTHING: f64 = 3.0 / 16.0;

/// Colour that is resized as it is stored comes out sharper than colour that was smoothed to full size first. This is
/// the variance that makes up for it along one axis, going by the bilinear filter's.
fn missing_blur((stretch, results, factor): (Stretch, usize, usize)) -> f64 {
    let step = stretch.len / results as f64;
    let (of_radius, offset) = (|radius: f64| radius * radius / 6.0, stretch.start.fract());
    let ours = if step == 1.0 { offset * (1.0 - offset) } else { of_radius(step.max(1.0)) };
    if factor == 2 { (SMOOTHING + of_radius(step.max(0.5)) - ours).max(0.0) } else { 0.0 }
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Encoded(&'a [u8], Decode),
    /// One channel or three, one after the other.
    Raw(&'a [u8], Size),
}

/// Holds the last image that it rendered, and buffers for the next.
#[derive(Default)]
pub struct Renderer {
    image: Decoded,
    spare: [Plane; 3],
    scaler: Scaler,
    flipped: bool,
}

impl std::fmt::Debug for Renderer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Renderer").finish_non_exhaustive()
    }
}

impl Renderer {
    /// Returns the result's size. `roll` is uniform in `[0, 1)`.
    pub fn render(&mut self, source: Source, steps: &[Step], roll: &mut dyn FnMut() -> f64) -> Result<Size, Flaw> {
        // Another crate's panic means that the image is damaged.
        let passes = catch_unwind(AssertUnwindSafe(|| self.load(source, steps, roll)));
        let mut passes = passes.map_err(|_| "is damaged: its structure is inconsistent")??.into_iter().peekable();
        if let Some(chroma) = self.image.chroma {
            let resize = passes.next_if(|pass| matches!(pass, Pass::Resize { .. }));
            self.resize_to_rgb(resize, chroma)?;
        }
        for pass in passes {
            let Decoded { planes, channels, within, .. } = &mut self.image;
            if let (1, Pass::Pick { fill, .. }) = (*channels, pass)
                && fill != [fill[0]; 3]
            {
                let [gray, others @ ..] = planes;
                others.iter_mut().for_each(|plane| plane.reset(gray.size).copy_from_slice(gray.pixels()));
                *channels = 3;
            }
            for (channel, (plane, out)) in planes[..*channels].iter().zip(&mut self.spare).enumerate() {
                plane.run(*within, pass, channel, &mut self.scaler, out)?;
            }
            self.take_spare(pass.size());
        }
        Ok(self.image.within.size)
    }

    fn load(&mut self, source: Source, steps: &[Step], roll: &mut dyn FnMut() -> f64) -> Result<Vec<Pass>, Flaw> {
        let mut settle = |size: Size| {
            let mut route = Route::new(size);
            steps.iter().try_for_each(|step| step.apply(&mut route, roll))?;
            self.flipped = route.flipped;
            Ok::<_, Flaw>(route.passes())
        };
        match source {
            Source::Raw(pixels, size) => {
                let (needed, passes) = settle(size)?;
                self.image.adopt(pixels, size, needed);
                Ok(passes)
            }
            Source::Encoded(bytes, Decode { mode, max_pixels, .. }) => {
                let allow = |is: &str, size: Size| match size.pixels() {
                    0 => Err("has no pixels".to_owned()),
                    pixels if pixels > max_pixels => Err(format!("{is} {size}, past the limit of {max_pixels} pixels")),
                    _ => Ok(size),
                };
                let opened = Opened::new(bytes)?;
                let (needed, passes) = settle(allow("is", opened.size())?)?;
                passes.iter().try_for_each(|pass| allow("would become", pass.size()).map(drop))?;
                opened.decode(needed, mode, &mut self.image)?;
                Ok(passes)
            }
        }
    }

    /// Brings the three planes to one resolution, that of `resize` if there is one, and converts them.
    fn resize_to_rgb(&mut self, resize: Option<Pass>, (wider, taller): (usize, usize)) -> Result<(), Flaw> {
        let Decoded { planes, within, .. } = &mut self.image;
        let all = |len: usize| Stretch { start: 0.0, len: len as f64 };
        let (across, down, size, by) = match resize {
            Some(Pass::Resize { across, down, size, by }) => (across, down, size, by),
            _ => (all(within.size.width), all(within.size.height), within.size, SMOOTH),
        };
        // The colour pixels that cover a part of the image, with a neighbour on each side, and where the stretch is.
        let cover = |start: usize, len: usize, stretch: Stretch, factor: usize, most: usize| {
            let margin = usize::from(factor > 1);
            let first = (start / factor).saturating_sub(margin);
            let last = ((start + len).div_ceil(factor) + margin).min(most);
            let start = (start as f64 + stretch.start) / factor as f64 - first as f64;
            (first, last - first, Stretch { start, len: stretch.len / factor as f64 })
        };
        for (channel, (plane, out)) in planes.iter_mut().zip(&mut self.spare).enumerate() {
            let (wider, taller) = if channel == 0 { (1, 1) } else { (wider, taller) };
            let (left, width, across) = cover(within.left, within.size.width, across, wider, plane.size.width);
            let (top, height, down) = cover(within.top, within.size.height, down, taller, plane.size.height);
            let part = Rect { left, top, size: Size { height, width } };
            if resize.is_some() {
                let [x, y] = [(across, size.width, wider), (down, size.height, taller)].map(missing_blur);
                plane.blur(part, x, y);
            }
            plane.run(part, Pass::Resize { across, down, size, by }, channel, &mut self.scaler, out)?;
        }
        self.take_spare(size);
        let [first, second, third] = self.image.planes.each_mut().map(Plane::pixels_mut);
        ycbcr_to_rgb(first, second, third);
        Ok(())
    }

    fn take_spare(&mut self, size: Size) {
        std::mem::swap(&mut self.image.planes, &mut self.spare);
        self.image.within = Rect::whole(size);
    }

    /// Writes the last result, channel after channel. Grey fills as many channels as `out` has.
    pub fn write(&self, out: &mut [u8]) {
        let Decoded { planes, channels, within, .. } = &self.image;
        for (channel, out) in out.chunks_exact_mut(within.size.pixels()).enumerate() {
            for (y, out) in out.chunks_exact_mut(within.size.width).enumerate() {
                let row = planes[channel % channels].row(*within, y);
                if self.flipped { mirror(row, out) } else { out.copy_from_slice(row) }
            }
        }
    }
}
