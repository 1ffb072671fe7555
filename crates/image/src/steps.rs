//! The steps, with the meaning that torchvision gives them.

use serde::Deserialize;

use crate::draws::{Draws, Roll, TRIES, anywhere, below, between, shape, whole};
use crate::effects::Effect;
use crate::erasing::Erasing;
use crate::flaw::Flaw;
use crate::geometry::{Rect, Size};
use crate::policies::{Jitter, Policy, Strongest};
use crate::program::Program;
use crate::sampling::{Border, PaddingMode, Resampling};

#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "step")]
pub enum ImageStep {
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
    RandomVerticalFlip {
        p: f64,
    },
    RandomApply {
        transforms: Vec<ImageStep>,
        p: f64,
    },
    RandAugment {
        num_ops: usize,
        magnitude: usize,
        #[serde(flatten)]
        policy: Policy,
    },
    TrivialAugmentWide(Policy),
    ColorJitter(Jitter),
    RandomGrayscale {
        p: f64,
    },
    GaussianBlur {
        /// Across and down.
        kernel_size: (usize, usize),
        sigma: (f64, f64),
    },
    RandomSolarize {
        threshold: f64,
        p: f64,
    },
    RandomErasing(Erasing),
}

/// The size of every result, if the steps and `input` decide it.
pub fn fixed_size(steps: &[ImageStep], input: Option<Size>) -> Option<Size> {
    steps.iter().fold(input, |input, step| match *step {
        ImageStep::Resize {
            size, short, max_size, ..
        } => size.or(input.map(|input| input.scaled(short, max_size))),
        ImageStep::CenterCrop { size }
        | ImageStep::RandomCrop { size, .. }
        | ImageStep::RandomResizedCrop { size, .. } => Some(size),
        ImageStep::RandomApply { ref transforms, .. } => input.filter(|_| fixed_size(transforms, input) == input),
        _ => input,
    })
}

impl ImageStep {
    pub fn is_random(&self) -> bool {
        !matches!(self, Self::Resize { .. } | Self::CenterCrop { .. })
    }

    /// Whether it is, or holds, a crop, a resize or a flip.
    fn has_geometry(&self) -> bool {
        match self {
            Self::RandomApply { transforms, .. } => transforms.iter().any(Self::has_geometry),
            Self::Resize { .. }
            | Self::CenterCrop { .. }
            | Self::RandomCrop { .. }
            | Self::RandomResizedCrop { .. }
            | Self::RandomHorizontalFlip { .. }
            | Self::RandomVerticalFlip { .. } => true,
            _ => false,
        }
    }

    pub(crate) fn apply(&self, program: &mut Program, draws: &mut Draws) -> Result<(), Flaw> {
        let input = program.size();
        let roll = if self.has_geometry() {
            &mut *draws.geometry
        } else {
            &mut *draws.appearance
        };
        match *self {
            Self::Resize {
                size,
                short,
                max_size,
                by,
            } => {
                program.resize(size.unwrap_or_else(|| input.scaled(short, max_size)), by);
            }
            Self::CenterCrop { size } => {
                let Size { width, height } = size.beyond(input);
                let black = Border {
                    padding_mode: PaddingMode::Constant,
                    fill: [0; 3],
                };
                program.pad([width / 2, height / 2, width.div_ceil(2), height.div_ceil(2)], black);
                let spare = program.size().beyond(size);
                let half = |spare: usize| whole(spare as f64 / 2.0);
                program.route().crop(Rect {
                    left: half(spare.width),
                    top: half(spare.height),
                    size,
                });
            }
            Self::RandomCrop {
                size,
                padding: [left, top, right, bottom],
                pad_if_needed,
                border,
            } => {
                let padded = Size {
                    height: input.height + top + bottom,
                    width: input.width + left + right,
                };
                let Size { width, height } = size.beyond(padded);
                if width + height > 0 && !pad_if_needed {
                    return Err(format!("is {padded}, which is smaller than the RandomCrop of {size}"));
                }
                program.pad([left + width, top + height, right + width, bottom + height], border);
                let crop = anywhere(size, program.size(), roll);
                program.route().crop(crop);
            }
            Self::RandomResizedCrop { size, scale, ratio, by } => {
                program.route().crop(random_area(input, scale, ratio, roll));
                program.resize(size, by);
            }
            Self::RandomHorizontalFlip { p } if roll() < p => program.route().turn.flip_across(),
            Self::RandomVerticalFlip { p } if roll() < p => program.route().turn.flip_down(),
            Self::RandomApply { ref transforms, p } if roll() < p => {
                for step in transforms {
                    step.apply(program, draws)?;
                }
            }
            Self::RandAugment {
                num_ops,
                magnitude,
                policy,
            } => {
                let top = Strongest::rand_augment(input);
                program.add((0..num_ops).filter_map(|_| policy.draw(&top, magnitude, input, roll)));
            }
            Self::TrivialAugmentWide(policy) => {
                let bin = below(policy.num_magnitude_bins, roll);
                program.add(policy.draw(&Strongest::TRIVIAL_AUGMENT_WIDE, bin, input, roll));
            }
            Self::ColorJitter(jitter) => program.add(jitter.draw(roll)),
            Self::RandomGrayscale { p } if roll() < p => program.add([Effect::Grayscale]),
            Self::GaussianBlur { kernel_size, sigma } => {
                program.add([Effect::Blur {
                    kernel_size,
                    sigma: between(sigma, roll),
                }]);
            }
            Self::RandomSolarize { threshold, p } if roll() < p => program.add([Effect::Solarize { threshold }]),
            Self::RandomErasing(erasing) => {
                let value = erasing.value.unwrap_or_default().map(|value| value as u8);
                program.add(erasing.draw(input, roll).map(|part| Effect::Erase { part, value }));
            }
            Self::RandomHorizontalFlip { .. }
            | Self::RandomVerticalFlip { .. }
            | Self::RandomApply { .. }
            | Self::RandomGrayscale { .. }
            | Self::RandomSolarize { .. } => {}
        }
        Ok(())
    }
}

fn random_area(input: Size, scale: (f64, f64), ratio: (f64, f64), roll: &mut Roll) -> Rect {
    for _ in 0..TRIES {
        let size = shape(input, scale, ratio, roll);
        if (1..=input.width).contains(&size.width) && (1..=input.height).contains(&size.height) {
            return anywhere(size, input, roll);
        }
    }
    let size = Size {
        height: whole(input.width as f64 / ratio.0).clamp(1, input.height),
        width: whole(input.height as f64 * ratio.1).clamp(1, input.width),
    };
    let spare = input.beyond(size);
    Rect {
        left: spare.width / 2,
        top: spare.height / 2,
        size,
    }
}

impl Program {
    /// Adds what `steps` come to with these draws.
    pub fn settle(mut self, steps: &[ImageStep], draws: &mut Draws) -> Result<Self, Flaw> {
        for step in steps {
            step.apply(&mut self, draws)?;
        }
        Ok(self)
    }
}
