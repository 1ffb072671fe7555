//! A run of crops, resizes, pads and flips, and which pixels each of them needs.

use std::iter::successors;

use crate::geometry::{Rect, Size, Turn};
use crate::sampling::{Border, Filter, PaddingMode, Resampling};

/// A stretch of one axis, in pixels that need not be whole.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Stretch {
    pub start: f64,
    pub len: f64,
}

impl Stretch {
    /// Rounding must not carry its far edge past the image's.
    pub(crate) fn len_within(self, side: usize) -> f64 {
        if self.start + self.len > side as f64 {
            (side as f64 - self.start).next_down()
        } else {
            self.len
        }
    }
}

/// One pass over pixels. It reads the rectangle that the pass before it made, and makes one of `size`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Pass {
    /// Of the part `across` and `down` of what it reads.
    Resize {
        across: Stretch,
        down: Stretch,
        size: Size,
        by: Resampling,
    },
    /// Each pixel is a copy of one that it reads, or else its channel's `fill`.
    Pick {
        across: Picks,
        down: Picks,
        size: Size,
        fill: [u8; 3],
    },
}

/// Which pixels a pass copies, along one axis.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Picks {
    /// The result starts this far into what is read, or before it where negative.
    Padded(isize, PaddingMode),
    /// The results from `start` on, of `input` pixels that become `output` and are read from `first` on.
    Nearest {
        start: usize,
        first: usize,
        input: usize,
        output: usize,
        flipped: bool,
    },
}

impl Picks {
    /// `count` places in `0..len`. `None` is the fill.
    pub(crate) fn list(self, count: usize, len: usize) -> Vec<Option<usize>> {
        match self {
            Self::Padded(corner, mode) => (corner..).take(count).map(|at| pad(at, len, mode)).collect(),
            Self::Nearest {
                start,
                first,
                input,
                output,
                flipped,
            } => {
                // Added up as PIL does, and from the same side, for its rounding decides the ties.
                let step = input as f64 / output as f64;
                let places = successors(Some(step / 2.0), |at| Some(at + step)).map(|at| (at as usize).min(input - 1));
                let places = places
                    .skip(if flipped { output - start - count } else { start })
                    .take(count);
                let read = |at: usize| {
                    Some(
                        if flipped { input - 1 - at } else { at }
                            .saturating_sub(first)
                            .min(len - 1),
                    )
                };
                let mut picks: Vec<_> = places.map(read).collect();
                if flipped {
                    picks.reverse();
                }
                picks
            }
        }
    }
}

/// The place in `0..len` that `at` shows. `None` is the fill.
pub(crate) fn pad(at: isize, len: usize, mode: PaddingMode) -> Option<usize> {
    let last = len as isize - 1;
    let fold = |period: isize, turn: isize| at.rem_euclid(period).min(turn - at.rem_euclid(period));
    Some(match mode {
        _ if (0..=last).contains(&at) => at,
        PaddingMode::Constant => return None,
        PaddingMode::Edge => at.clamp(0, last),
        PaddingMode::Reflect => fold((2 * last).max(1), 2 * last),
        PaddingMode::Symmetric => fold(2 * last + 2, 2 * last + 1),
    } as usize)
}

impl Pass {
    pub(crate) fn size(self) -> Size {
        match self {
            Self::Resize { size, .. } | Self::Pick { size, .. } => size,
        }
    }
}

enum Operation {
    Crop(Rect),
    Resize { by: Resampling, turn: Turn },
    Pad { left: usize, top: usize, border: Border },
}

/// Its methods speak of the image as it is seen. Its operations speak of the image as it is stored.
pub(crate) struct Route {
    /// Each with the size that it takes.
    operations: Vec<(Size, Operation)>,
    size: Size,
    /// Put off until the end, so that it moves only the pixels that are left.
    pub turn: Turn,
}

impl Route {
    pub(crate) fn new(size: Size, turn: Turn) -> Self {
        Self {
            operations: Vec::new(),
            size,
            turn,
        }
    }

    pub(crate) fn size(&self) -> Size {
        self.turn.size(self.size)
    }

    fn push(&mut self, size: Size, operation: Operation) {
        if size != self.size {
            self.operations
                .push((std::mem::replace(&mut self.size, size), operation));
        }
    }

    pub(crate) fn crop(&mut self, seen: Rect) {
        let rect = self.turn.stored_rect(seen, self.size);
        self.push(rect.size, Operation::Crop(rect));
    }

    pub(crate) fn resize(&mut self, seen: Size, by: Resampling) {
        self.push(self.turn.size(seen), Operation::Resize { by, turn: self.turn });
    }

    pub(crate) fn pad(&mut self, [left, top, right, bottom]: [usize; 4], border: Border) {
        let seen = self.size();
        let size = self.turn.size(Size {
            height: seen.height + top + bottom,
            width: seen.width + left + right,
        });
        let Rect { left, top, .. } = self.turn.stored_rect(Rect { left, top, size: seen }, size);
        self.push(size, Operation::Pad { left, top, border });
    }

    /// The part of the image that is needed, and the passes that make the result from it. A crop takes no pass.
    pub(crate) fn passes(&self) -> (Rect, Vec<Pass>) {
        let mut needed = Rect::whole(self.size);
        let mut output = self.size;
        let mut passes = Vec::new();
        for (input, operation) in self.operations.iter().rev() {
            let Rect { left, top, size } = needed;
            needed = match *operation {
                Operation::Crop(crop) => Rect {
                    left: left + crop.left,
                    top: top + crop.top,
                    size,
                },
                Operation::Resize { by, turn } => {
                    let (first_x, width, across) = read_for(left, size.width, input.width, output.width, by);
                    let (first_y, height, down) = read_for(top, size.height, input.height, output.height, by);
                    let nearest = |start, first, input, output, flipped| Picks::Nearest {
                        start,
                        first,
                        input,
                        output,
                        flipped,
                    };
                    passes.push(match by.interpolation {
                        Filter::Nearest => Pass::Pick {
                            across: nearest(left, first_x, input.width, output.width, turn.mirrored),
                            down: nearest(top, first_y, input.height, output.height, turn.upside_down),
                            size,
                            fill: [0; 3],
                        },
                        _ => Pass::Resize { across, down, size, by },
                    });
                    Rect {
                        left: first_x,
                        top: first_y,
                        size: Size { height, width },
                    }
                }
                Operation::Pad {
                    left: before,
                    top: above,
                    border: Border { padding_mode, fill },
                } => {
                    let padded = |at: usize, by: usize| Picks::Padded(at as isize - by as isize, padding_mode);
                    passes.push(Pass::Pick {
                        across: padded(left, before),
                        down: padded(top, above),
                        size,
                        fill,
                    });
                    Rect::whole(*input)
                }
            };
            output = *input;
        }
        passes.reverse();
        (needed, passes)
    }
}

/// Along one axis: the input pixels that the filter touches for `len` results from `start`, and where those results
/// lie among them.
fn read_for(start: usize, len: usize, input: usize, output: usize, by: Resampling) -> (usize, usize, Stretch) {
    let to_input = |at: usize| at as f64 * input as f64 / output as f64;
    let radius = match by.interpolation {
        Filter::Nearest | Filter::Box | Filter::Bilinear | Filter::Hamming => 1.0,
        Filter::Bicubic => 2.0,
        Filter::Lanczos => 3.0,
    };
    let from = to_input(start);
    let to = to_input(start + len);
    let reach = radius * to_input(1).max(1.0);
    let first = (from - reach).max(0.0) as usize;
    let last = ((to + reach).ceil() as usize).min(input);
    (
        first,
        last - first,
        Stretch {
            start: from - first as f64,
            len: to - from,
        },
    )
}
