//! The image in the making.

use crate::color::{to_gray, ycbcr_to_rgb};
use crate::decoded::Pixels;
use crate::geometry::{Rect, Size, Turn};
use crate::plane::{Plane, View};
use crate::resize::Scaler;
use crate::route::{Pass, Stretch};
use crate::sampling::Resampling;

/// The variance of libjpeg's smoothing of colour that is stored at half the resolution, in stored pixels.
const SMOOTHING: f64 = 3.0 / 16.0;

/// Colour that is resized as it is stored comes out sharper than colour that was smoothed to full size first. This is
/// the variance that makes up for it along one axis, going by the bilinear filter's.
fn missing_blur((stretch, results, factor): (Stretch, usize, usize)) -> f64 {
    let step = stretch.len / results as f64;
    let of_radius = |radius: f64| radius * radius / 6.0;
    let offset = stretch.start.fract();
    let ours = if step == 1.0 {
        offset * (1.0 - offset)
    } else {
        of_radius(step.max(1.0))
    };
    if factor == 2 {
        (SMOOTHING + of_radius(step.max(0.5)) - ours).max(0.0)
    } else {
        0.0
    }
}

#[derive(Default)]
pub struct Canvas {
    planes: [Plane; 3],
    /// Grey is one plane for as long as it can be.
    channels: usize,
    /// Whether the result has three.
    in_colour: bool,
    spare: [Plane; 3],
    scaler: Scaler,
}

impl Canvas {
    pub fn size(&self) -> Size {
        self.planes[0].size
    }

    /// Grey stands in for every channel.
    pub fn plane(&self, channel: usize) -> &[u8] {
        self.planes[channel % self.channels].pixels()
    }

    pub(crate) fn channels(&self) -> usize {
        self.channels
    }

    pub(crate) fn planes_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.planes[..self.channels].iter_mut().map(Plane::pixels_mut)
    }

    /// `None` if the image is grey.
    pub(crate) fn rgb_mut(&mut self) -> Option<[&mut [u8]; 3]> {
        (self.channels == 3).then(|| self.planes.each_mut().map(Plane::pixels_mut))
    }

    pub(crate) fn make_gray(&mut self) {
        if let Some([red, green, blue]) = self.rgb_mut() {
            to_gray(red, green, blue);
            self.channels = 1;
        }
    }

    /// Gives a grey image three planes, if `colour` is about to be painted on it and needs them.
    pub(crate) fn make_room_for(&mut self, colour: [u8; 3]) {
        if self.in_colour && self.channels == 1 && colour != [colour[0]; 3] {
            let [gray, others @ ..] = &mut self.planes;
            others
                .iter_mut()
                .for_each(|plane| plane.reset(gray.size).copy_from_slice(gray.pixels()));
            self.channels = 3;
        }
    }

    /// Makes each plane anew, from its part `within` and its channel's number.
    pub(crate) fn redraw(&mut self, within: Rect, mut draw: impl FnMut(View, usize, &mut Plane)) {
        for (channel, (plane, out)) in self.planes[..self.channels].iter().zip(&mut self.spare).enumerate() {
            draw(plane.view(within), channel, out);
        }
        std::mem::swap(&mut self.planes, &mut self.spare);
    }

    /// Starts a new image from `source`, and takes it along its first route. The result has `channels` channels.
    pub(crate) fn start(&mut self, source: Pixels, channels: usize, mut passes: &[Pass], mut turn: Turn) {
        self.channels = source.channels;
        self.in_colour = channels == 3;
        let resize = passes
            .first()
            .copied()
            .filter(|pass| matches!(pass, Pass::Resize { .. }));
        passes = &passes[usize::from(resize.is_some())..];
        let pairs = source.planes[..source.channels].iter().zip(&mut self.planes);
        match (source.chroma, resize) {
            (Some(chroma), _) => self.resize_to_rgb(source, resize, chroma),
            (None, Some(Pass::Resize { across, down, size, by })) => {
                pairs.for_each(|(view, out)| self.scaler.resize(*view, (across, down), by, size, out));
            }
            (None, _) => {
                let now = if passes.is_empty() {
                    std::mem::take(&mut turn)
                } else {
                    Turn::default()
                };
                pairs.for_each(|(view, out)| view.turn(now, out));
            }
        }
        if !self.in_colour {
            self.make_gray();
        }
        self.follow(Rect::whole(self.size()), passes, turn);
    }

    /// Takes the part `within` through the passes, and turns the result.
    pub(crate) fn follow(&mut self, mut within: Rect, passes: &[Pass], turn: Turn) {
        for pass in passes {
            match *pass {
                Pass::Resize { across, down, size, by } => {
                    let mut scaler = std::mem::take(&mut self.scaler);
                    self.redraw(within, |view, _, out| {
                        scaler.resize(view, (across, down), by, size, out)
                    });
                    self.scaler = scaler;
                }
                Pass::Pick {
                    across,
                    down,
                    size,
                    fill,
                } => {
                    self.make_room_for(fill);
                    self.redraw(within, |view, channel, out| {
                        view.pick((across, down), size, fill[channel], out)
                    });
                }
            }
            within = Rect::whole(pass.size());
        }
        if turn != Turn::default() || within.size != self.size() {
            self.redraw(within, |view, _, out| view.turn(turn, out));
        }
    }

    /// Brings the three planes to one resolution, that of `resize` if there is one, and converts them.
    fn resize_to_rgb(&mut self, source: Pixels, resize: Option<Pass>, (wider, taller): (usize, usize)) {
        let within = source.planes[0].within;
        let all = |len: usize| Stretch {
            start: 0.0,
            len: len as f64,
        };
        let (across, down, size, by) = match resize {
            Some(Pass::Resize { across, down, size, by }) => (across, down, size, by),
            // What libjpeg does to colour that is stored at half the resolution.
            _ => (
                all(within.size.width),
                all(within.size.height),
                within.size,
                Resampling::BILINEAR,
            ),
        };
        // The colour pixels that cover a part of the image, with a neighbour on each side, and where the stretch is.
        let cover = |start: usize, len: usize, stretch: Stretch, factor: usize, most: usize| {
            let margin = usize::from(factor > 1);
            let first = (start / factor).saturating_sub(margin);
            let last = ((start + len).div_ceil(factor) + margin).min(most);
            let start = (start as f64 + stretch.start) / factor as f64 - first as f64;
            (
                first,
                last - first,
                Stretch {
                    start,
                    len: stretch.len / factor as f64,
                },
            )
        };
        for (channel, (plane, out)) in source.planes.into_iter().zip(&mut self.planes).enumerate() {
            let (wider, taller) = if channel == 0 { (1, 1) } else { (wider, taller) };
            let (left, width, across) = cover(within.left, within.size.width, across, wider, plane.size.width);
            let (top, height, down) = cover(within.top, within.size.height, down, taller, plane.size.height);
            let mut part = View {
                within: Rect {
                    left,
                    top,
                    size: Size { height, width },
                },
                ..plane
            };
            if resize.is_some() {
                let [x, y] = [(across, size.width, wider), (down, size.height, taller)].map(missing_blur);
                part = part.soften(x, y, &mut self.spare[0]);
            }
            self.scaler.resize(part, (across, down), by, size, out);
        }
        let [first, second, third] = self.planes.each_mut().map(Plane::pixels_mut);
        ycbcr_to_rgb(first, second, third);
    }
}
