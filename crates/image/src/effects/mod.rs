//! What is done to an image's pixels at one size, as PIL does it.

mod filters;
mod tones;
mod warp;

pub(crate) use self::warp::Warp;
use crate::canvas::Canvas;
use crate::geometry::Rect;

/// A factor of 1 changes nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Effect {
    Brightness(f64),
    Contrast(f64),
    Saturation(f64),
    Sharpness(f64),
    /// By this share of the colour circle.
    Hue(f64),
    Grayscale,
    Posterize {
        bits: u8,
    },
    Solarize {
        threshold: f64,
    },
    Autocontrast,
    Equalize,
    Blur {
        kernel_size: (usize, usize),
        sigma: f64,
    },
    Warp(Warp),
    Erase {
        part: Rect,
        value: [u8; 3],
    },
}

impl Effect {
    pub(crate) fn apply(&self, canvas: &mut Canvas) {
        let whole = Rect::whole(canvas.size());
        match *self {
            Self::Brightness(factor) => canvas
                .planes_mut()
                .for_each(|plane| tones::spread_from(0, factor, plane)),
            Self::Contrast(factor) => {
                let mean = tones::mean_luma([0, 1, 2].map(|channel| canvas.plane(channel)));
                canvas
                    .planes_mut()
                    .for_each(|plane| tones::spread_from(mean, factor, plane));
            }
            Self::Saturation(factor) => canvas
                .rgb_mut()
                .into_iter()
                .for_each(|rgb| tones::saturate(factor, rgb)),
            Self::Hue(share) => canvas.rgb_mut().into_iter().for_each(|rgb| tones::turn_hue(share, rgb)),
            Self::Grayscale => canvas.make_gray(),
            Self::Posterize { bits } => canvas.planes_mut().for_each(|plane| tones::posterize(bits, plane)),
            Self::Solarize { threshold } => canvas.planes_mut().for_each(|plane| tones::solarize(threshold, plane)),
            Self::Autocontrast => canvas.planes_mut().for_each(tones::autocontrast),
            Self::Equalize => canvas.planes_mut().for_each(tones::equalize),
            Self::Sharpness(factor) => canvas.redraw(whole, |view, _, out| filters::sharpen(view, factor, out)),
            Self::Blur { kernel_size, sigma } => {
                let across = filters::gaussian(kernel_size.0, sigma);
                let down = filters::gaussian(kernel_size.1, sigma);
                canvas.redraw(whole, |view, _, out| filters::blur(view, &across, &down, out));
            }
            Self::Warp(warp) => warp.apply(canvas),
            Self::Erase { part, value } => {
                canvas.make_room_for(value);
                for (plane, value) in canvas.planes_mut().zip(value) {
                    let rows = plane
                        .chunks_exact_mut(whole.size.width)
                        .take(part.bottom())
                        .skip(part.top);
                    rows.for_each(|row| row[part.left..part.right()].fill(value));
                }
            }
        }
    }
}
