//! Sizes, rectangles, and the eight ways in which an image can lie.

use std::fmt;

use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Size {
    pub height: usize,
    pub width: usize,
}

impl Size {
    pub fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    /// By how much each side exceeds the other size's.
    pub(crate) fn beyond(self, other: Self) -> Self {
        Self {
            height: self.height.saturating_sub(other.height),
            width: self.width.saturating_sub(other.width),
        }
    }

    /// With the shorter side at `to_short`, and the longer one at most `max_size`.
    pub(crate) fn scaled(self, to_short: Option<usize>, max_size: Option<usize>) -> Self {
        let short = self.width.min(self.height);
        let long = self.width.max(self.height);
        let (short, long) = match (to_short.map(|to| (to, to * long / short)), max_size) {
            (Some((short, long)), Some(most)) if long > most => (most * short / long, most),
            (Some(sides), _) => sides,
            (None, most) => most.map_or((short, long), |most| (most * short / long, most)),
        };
        let short = short.max(1);
        if self.width <= self.height {
            Self {
                height: long,
                width: short,
            }
        } else {
            Self {
                height: short,
                width: long,
            }
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} high and {} wide", self.height, self.width)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rect {
    pub left: usize,
    pub top: usize,
    pub size: Size,
}

impl Rect {
    pub(crate) fn whole(size: Size) -> Self {
        Self { left: 0, top: 0, size }
    }

    pub fn bottom(self) -> usize {
        self.top + self.size.height
    }

    pub fn right(self) -> usize {
        self.left + self.size.width
    }

    /// The smallest one that holds both.
    pub(crate) fn union(self, other: Self) -> Self {
        let left = self.left.min(other.left);
        let top = self.top.min(other.top);
        let height = self.bottom().max(other.bottom()) - top;
        Self {
            left,
            top,
            size: Size {
                height,
                width: self.right().max(other.right()) - left,
            },
        }
    }
}

/// From the stored pixels to those that are seen: first the two flips, and then the transposing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Turn {
    pub mirrored: bool,
    pub upside_down: bool,
    pub transposed: bool,
}

impl Turn {
    pub(crate) fn of_exif(orientation: u8) -> Self {
        Self {
            mirrored: matches!(orientation, 2 | 3 | 7 | 8),
            upside_down: matches!(orientation, 3 | 4 | 6 | 7),
            transposed: matches!(orientation, 5..=8),
        }
    }

    pub(crate) fn flip_across(&mut self) {
        self.mirrored ^= !self.transposed;
        self.upside_down ^= self.transposed;
    }

    pub(crate) fn flip_down(&mut self) {
        self.mirrored ^= self.transposed;
        self.upside_down ^= !self.transposed;
    }

    /// From stored to seen, or back.
    pub(crate) fn size(self, size: Size) -> Size {
        if self.transposed {
            Size {
                height: size.width,
                width: size.height,
            }
        } else {
            size
        }
    }

    /// Where a part of what is seen lies in an image that is stored at this size.
    pub(crate) fn stored_rect(self, seen: Rect, stored: Size) -> Rect {
        let size = self.size(seen.size);
        let (left, top) = if self.transposed {
            (seen.top, seen.left)
        } else {
            (seen.left, seen.top)
        };
        Rect {
            left: if self.mirrored {
                stored.width - left - size.width
            } else {
                left
            },
            top: if self.upside_down {
                stored.height - top - size.height
            } else {
                top
            },
            size,
        }
    }
}
