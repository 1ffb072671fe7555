//! The steps, with the meaning that torchvision gives them.

use serde::Deserialize;

use crate::route::{Rect, Route};
use crate::{Flaw, Size};

const CROP_TRIES: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    Rgb,
    Gray,
}

impl Mode {
    pub fn channels(self) -> usize {
        if self == Self::Rgb { 3 } else { 1 }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Decode {
    pub mode: Mode,
    pub max_pixels: usize,
    /// A broken image becomes a black one.
    pub replace: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filter {
    Nearest,
    Bilinear,
    Bicubic,
    Box,
    Hamming,
    Lanczos,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Resampling {
    pub interpolation: Filter,
    pub antialias: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PaddingMode {
    Constant,
    Edge,
    Reflect,
    Symmetric,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Border {
    pub padding_mode: PaddingMode,
    /// For each channel.
    pub fill: [u8; 3],
}

#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "step")]
pub enum Step {
    /// To `size`; else the shorter side to `short`, and the longer one to at most `max_size`.
    Resize {
        size: Option<Size>,
        short: Option<usize>,
        max_size: Option<usize>,
        #[serde(flatten)]
        by: Resampling,
    },
    CenterCrop {
        size: Size,
    },
    RandomCrop {
        size: Size,
        /// Left, top, right, bottom.
        padding: [usize; 4],
        pad_if_needed: bool,
        #[serde(flatten)]
        border: Border,
    },
    RandomResizedCrop {
        size: Size,
        scale: (f64, f64),
        ratio: (f64, f64),
        #[serde(flatten)]
        by: Resampling,
    },
    RandomHorizontalFlip {
        p: f64,
    },
}

/// The size of every result, if the steps and `input` decide it.
pub fn fixed_size(steps: &[Step], input: Option<Size>) -> Option<Size> {
    steps.iter().fold(input, |input, step| match *step {
        Step::Resize { size, short, max_size, .. } => size.or(input.map(|input| resized(input, short, max_size))),
        Step::CenterCrop { size } | Step::RandomCrop { size, .. } | Step::RandomResizedCrop { size, .. } => Some(size),
        Step::RandomHorizontalFlip { .. } => input,
    })
}

impl Step {
    pub fn is_random(&self) -> bool {
        !matches!(self, Self::Resize { .. } | Self::CenterCrop { .. })
    }

    /// `roll` is uniform in `[0, 1)`.
    pub(crate) fn apply(&self, route: &mut Route, roll: &mut dyn FnMut() -> f64) -> Result<(), Flaw> {
        let input = route.size();
        match *self {
            Self::Resize { size, short, max_size, by } => {
                route.resize(size.unwrap_or_else(|| resized(input, short, max_size)), by);
            }
            Self::CenterCrop { size } => {
                let Size { width, height } = size.beyond(input);
                let black = Border { padding_mode: PaddingMode::Constant, fill: [0; 3] };
                route.pad([width / 2, height / 2, width.div_ceil(2), height.div_ceil(2)], black);
                let spare = route.size().beyond(size);
                let half = |spare: usize| (spare as f64 / 2.0).round_ties_even() as usize;
                route.crop(Rect { left: half(spare.width), top: half(spare.height), size });
            }
            Self::RandomCrop { size, padding: [left, top, right, bottom], pad_if_needed, border } => {
                let padded = Size { height: input.height + top + bottom, width: input.width + left + right };
                let Size { width, height } = size.beyond(padded);
                if width + height > 0 && !pad_if_needed {
                    return Err(format!("is {padded}, which is smaller than the RandomCrop of {size}"));
                }
                route.pad([left + width, top + height, right + width, bottom + height], border);
                route.crop(anywhere(size, route.size(), roll));
            }
            Self::RandomResizedCrop { size, scale, ratio, by } => {
                route.crop(random_area(input, scale, ratio, roll));
                route.resize(size, by);
            }
            Self::RandomHorizontalFlip { p } if roll() < p => route.flip(),
            Self::RandomHorizontalFlip { .. } => {}
        }
        Ok(())
    }
}

fn resized(input: Size, to_short: Option<usize>, max_size: Option<usize>) -> Size {
    let (short, long) = (input.width.min(input.height), input.width.max(input.height));
    let (short, long) = match (to_short.map(|to| (to, to * long / short)), max_size) {
        (Some((short, long)), Some(most)) if long > most => (most * short / long, most),
        (Some(sides), _) => sides,
        (None, most) => most.map_or((short, long), |most| (most * short / long, most)),
    };
    let short = short.max(1);
    if input.width <= input.height { Size { height: long, width: short } } else { Size { height: short, width: long } }
}

fn anywhere(size: Size, within: Size, roll: &mut dyn FnMut() -> f64) -> Rect {
    let spare = within.beyond(size);
    let [top, left] = [spare.height, spare.width].map(|spare| spare.min((roll() * (spare + 1) as f64) as usize));
    Rect { left, top, size }
}

fn random_area(input: Size, scale: (f64, f64), ratio: (f64, f64), roll: &mut dyn FnMut() -> f64) -> Rect {
    let (width, height) = (input.width as f64, input.height as f64);
    let whole = |side: f64| side.round_ties_even() as usize;
    for _ in 0..CROP_TRIES {
        let area = width * height * (scale.0 + (scale.1 - scale.0) * roll());
        let aspect = (ratio.0.ln() + (ratio.1.ln() - ratio.0.ln()) * roll()).exp();
        let size = Size { height: whole((area / aspect).sqrt()), width: whole((area * aspect).sqrt()) };
        if (1..=input.width).contains(&size.width) && (1..=input.height).contains(&size.height) {
            return anywhere(size, input, roll);
        }
    }
    let size = Size {
        height: whole(width / ratio.0).clamp(1, input.height),
        width: whole(height * ratio.1).clamp(1, input.width),
    };
    let spare = input.beyond(size);
    Rect { left: spare.width / 2, top: spare.height / 2, size }
}
