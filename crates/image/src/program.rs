//! What the steps come to for one image: a route, and then effects, each of which may be followed by another route.

use crate::effects::{Effect, Warp};
use crate::geometry::{Size, Turn};
use crate::route::{Pass, Route, Stretch};
use crate::sampling::{Border, Filter, Resampling};

/// What the pixels mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Picture,
    /// Its values are moved and never changed. What comes from beyond the edge is `fill`, or else the step's own.
    Mask {
        fill: Option<[u8; 3]>,
    },
}

pub struct Program {
    pub(crate) first: Route,
    pub(crate) later: Vec<(Effect, Route)>,
    subject: Subject,
}

/// A program that is one crop, resize and turn, as numbers for a GPU's kernel. The axes are the stored image's.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub across: Axis,
    pub down: Axis,
    pub transposed: bool,
    pub bicubic: bool,
}

/// The centre of result `n` lies at `origin + step × (n + ½)`.
#[derive(Debug, Clone, Copy)]
pub struct Axis {
    /// Only the pixels `first..end` take part.
    pub first: usize,
    pub end: usize,
    pub origin: f64,
    /// Negative for a flip.
    pub step: f64,
    /// How much the filter is widened.
    pub spread: f64,
}

impl Program {
    pub(crate) fn new(stored: Size, turn: Turn, subject: Subject) -> Self {
        Self {
            first: Route::new(stored, turn),
            later: Vec::new(),
            subject,
        }
    }

    /// Of the result so far.
    pub fn size(&self) -> Size {
        self.later.last().map_or(&self.first, |(_, route)| route).size()
    }

    pub(crate) fn route(&mut self) -> &mut Route {
        self.later.last_mut().map_or(&mut self.first, |(_, route)| route)
    }

    /// Brings the image to `size` as `image_size` does, or a mask to the size that its image was given so.
    pub fn shrink(&mut self, size: Size) {
        self.resize(size, Resampling::BILINEAR);
    }

    pub(crate) fn resize(&mut self, size: Size, by: Resampling) {
        let by = if self.subject == Subject::Picture {
            by
        } else {
            Resampling::NEAREST
        };
        self.route().resize(size, by);
    }

    pub(crate) fn pad(&mut self, sides: [usize; 4], border: Border) {
        let fill = self.fill(border.fill);
        self.route().pad(sides, Border { fill, ..border });
    }

    fn fill(&self, of_step: [u8; 3]) -> [u8; 3] {
        match self.subject {
            Subject::Picture => of_step,
            Subject::Mask { fill } => fill.unwrap_or([of_step[0], 0, 0]),
        }
    }

    pub(crate) fn add(&mut self, effects: impl IntoIterator<Item = Effect>) {
        for effect in effects {
            let effect = match (self.subject, effect) {
                (Subject::Picture, effect) => effect,
                (_, Effect::Warp(warp)) => Effect::Warp(Warp {
                    filter: Filter::Nearest,
                    fill: self.fill(warp.fill),
                    ..warp
                }),
                _ => continue,
            };
            self.later.push((effect, Route::new(self.size(), Turn::default())));
        }
    }

    /// `None` if it does more than a window can say.
    pub fn window(&self) -> Option<Window> {
        let (needed, passes) = self.first.passes();
        let all = |len: usize| Stretch {
            start: 0.0,
            len: len as f64,
        };
        let (across, down, size, by) = match passes[..] {
            [] => (
                all(needed.size.width),
                all(needed.size.height),
                needed.size,
                Resampling::BILINEAR,
            ),
            [Pass::Resize { across, down, size, by }] => (across, down, size, by),
            _ => return None,
        };
        if !self.later.is_empty() || !matches!(by.interpolation, Filter::Bilinear | Filter::Bicubic) {
            return None;
        }
        let axis = |first: usize, end: usize, stretch: Stretch, results: usize, flipped: bool| {
            let start = first as f64 + stretch.start;
            let step = stretch.len / results as f64;
            let spread = if by.antialias { step.max(1.0) } else { 1.0 };
            let (origin, step) = if flipped {
                (start + stretch.len, -step)
            } else {
                (start, step)
            };
            Axis {
                first,
                end,
                origin,
                step,
                spread,
            }
        };
        let turn = self.first.turn;
        Some(Window {
            across: axis(needed.left, needed.right(), across, size.width, turn.mirrored),
            down: axis(needed.top, needed.bottom(), down, size.height, turn.upside_down),
            transposed: turn.transposed,
            bicubic: by.interpolation == Filter::Bicubic,
        })
    }
}
