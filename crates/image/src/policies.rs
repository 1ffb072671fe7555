//! The steps that choose among effects: `RandAugment`, `TrivialAugmentWide` and `ColorJitter`.

use serde::Deserialize;

use crate::draws::{Roll, below, between};
use crate::effects::{Effect, Warp};
use crate::geometry::Size;
use crate::sampling::Filter;

/// What `RandAugment` and `TrivialAugmentWide` share.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Policy {
    pub num_magnitude_bins: usize,
    interpolation: Filter,
    fill: [u8; 3],
}

/// The magnitudes at the top bin.
pub(crate) struct Strongest {
    shear: f64,
    pixels_across: f64,
    pixels_down: f64,
    degrees: f64,
    enhancement: f64,
    bits_dropped: f64,
}

impl Strongest {
    pub(crate) const TRIVIAL_AUGMENT_WIDE: Self = Self {
        shear: 0.99,
        pixels_across: 32.0,
        pixels_down: 32.0,
        degrees: 135.0,
        enhancement: 0.99,
        bits_dropped: 6.0,
    };

    pub(crate) fn rand_augment(size: Size) -> Self {
        Self {
            shear: 0.3,
            pixels_across: 150.0 / 331.0 * size.width as f64,
            pixels_down: 150.0 / 331.0 * size.height as f64,
            degrees: 30.0,
            enhancement: 0.9,
            bits_dropped: 4.0,
        }
    }
}

const OPERATIONS: usize = 14;

impl Policy {
    /// One of the operations at the strength of `bin`. `None` is the identity.
    pub(crate) fn draw(&self, top: &Strongest, bin: usize, size: Size, roll: &mut Roll) -> Option<Effect> {
        let operation = below(OPERATIONS, roll);
        let sign = if roll() < 0.5 { -1.0 } else { 1.0 };
        // torchvision's magnitudes are float32, which decides where a whole number of pixels or bits falls.
        let magnitude = |top: f64| f64::from((top * bin as f64 / (self.num_magnitude_bins - 1) as f64) as f32);
        let signed = |top: f64| sign * magnitude(top);
        let warp = |matrix| {
            Effect::Warp(Warp {
                matrix,
                filter: self.interpolation,
                fill: self.fill,
            })
        };
        let factor = 1.0 + signed(top.enhancement);
        Some(match operation {
            0 => warp([[1.0, signed(top.shear), 0.0], [0.0, 1.0, 0.0]]),
            1 => warp([[1.0, 0.0, 0.0], [signed(top.shear), 1.0, 0.0]]),
            2 => warp([[1.0, 0.0, -signed(top.pixels_across).trunc()], [0.0, 1.0, 0.0]]),
            3 => warp([[1.0, 0.0, 0.0], [0.0, 1.0, -signed(top.pixels_down).trunc()]]),
            4 => warp(Warp::rotation(signed(top.degrees), size)),
            5 => Effect::Brightness(factor),
            6 => Effect::Saturation(factor),
            7 => Effect::Contrast(factor),
            8 => Effect::Sharpness(factor),
            9 => Effect::Posterize {
                bits: (8.0 - magnitude(top.bits_dropped)).round_ties_even() as u8,
            },
            10 => Effect::Solarize {
                threshold: 255.0 * f64::from((1.0 - magnitude(1.0)) as f32),
            },
            11 => Effect::Autocontrast,
            12 => Effect::Equalize,
            _ => return None,
        })
    }
}

/// The bounds of each factor that is used.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Jitter {
    brightness: Option<(f64, f64)>,
    contrast: Option<(f64, f64)>,
    saturation: Option<(f64, f64)>,
    hue: Option<(f64, f64)>,
}

impl Jitter {
    /// In a random order.
    pub(crate) fn draw(&self, roll: &mut Roll) -> impl Iterator<Item = Effect> + use<> {
        let mut factor = |bounds: Option<(f64, f64)>| bounds.map(|bounds| between(bounds, roll));
        let mut effects = [
            factor(self.brightness).map(Effect::Brightness),
            factor(self.contrast).map(Effect::Contrast),
            factor(self.saturation).map(Effect::Saturation),
            factor(self.hue).map(Effect::Hue),
        ];
        for last in (1..effects.len()).rev() {
            effects.swap(last, below(last + 1, roll));
        }
        effects.into_iter().flatten()
    }
}
