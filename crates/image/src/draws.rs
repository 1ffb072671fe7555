//! The random numbers that steps draw.

use crate::geometry::{Rect, Size};

/// How often a random rectangle is tried before giving up, as in torchvision.
pub(crate) const TRIES: usize = 10;

/// Numbers that are uniform in `[0, 1)`.
pub(crate) type Roll<'a> = dyn FnMut() -> f64 + 'a;

/// There are two streams, so that adding a step of colour to a column moves none of its crops and flips.
pub struct Draws<'a> {
    pub geometry: &'a mut Roll<'a>,
    pub appearance: &'a mut Roll<'a>,
}

pub(crate) fn between((low, high): (f64, f64), roll: &mut Roll) -> f64 {
    low + (high - low) * roll()
}

pub(crate) fn below(count: usize, roll: &mut Roll) -> usize {
    ((roll() * count as f64) as usize).min(count - 1)
}

pub(crate) fn anywhere(size: Size, within: Size, roll: &mut Roll) -> Rect {
    let spare = within.beyond(size);
    let top = below(spare.height + 1, roll);
    Rect {
        left: below(spare.width + 1, roll),
        top,
        size,
    }
}

pub(crate) fn whole(side: f64) -> usize {
    side.round_ties_even() as usize
}

/// A size whose share of `input`'s area is within `scale`, and whose width over its height is within `ratio`.
pub(crate) fn shape(input: Size, scale: (f64, f64), ratio: (f64, f64), roll: &mut Roll) -> Size {
    let area = input.width as f64 * input.height as f64 * between(scale, roll);
    let aspect = between((ratio.0.ln(), ratio.1.ln()), roll).exp();
    Size {
        height: whole((area / aspect).sqrt()),
        width: whole((area * aspect).sqrt()),
    }
}
