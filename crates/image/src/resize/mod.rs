//! Resizes a plane, first down and then across.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod library;
#[cfg(target_arch = "x86_64")]
mod weights;

use crate::geometry::Size;
use crate::plane::{Plane, View};
use crate::route::Stretch;
use crate::sampling::Resampling;

/// Buffers for the stages in between.
#[derive(Default)]
pub(crate) struct Scaler {
    #[cfg(target_arch = "x86_64")]
    vectors: avx2::Vectors,
    library: library::Library,
}

impl Scaler {
    /// Fills `out` from the stretches across and down of `source`.
    pub(crate) fn resize(
        &mut self,
        source: View,
        stretches: (Stretch, Stretch),
        by: Resampling,
        size: Size,
        out: &mut Plane,
    ) {
        if self.try_vectors(source, stretches, by, size, out).is_none() {
            self.library
                .resize(source, stretches, by, size, out)
                .expect("a route keeps its stretches inside the image");
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn try_vectors(
        &mut self,
        source: View,
        (across, down): (Stretch, Stretch),
        by: Resampling,
        size: Size,
        out: &mut Plane,
    ) -> Option<()> {
        let across = weights::Axis {
            inputs: source.within.size.width,
            stretch: across,
            results: size.width,
            by,
        };
        let down = weights::Axis {
            inputs: source.within.size.height,
            stretch: down,
            results: size.height,
            by,
        };
        self.vectors.resize(source, across, down, out)
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn try_vectors(&mut self, _: View, _: (Stretch, Stretch), _: Resampling, _: Size, _: &mut Plane) -> Option<()> {
        None
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::geometry::Rect;
    use crate::sampling::Filter;

    #[test]
    fn our_vectors_give_the_librarys_very_pixels() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut scaler = Scaler::default();
        let mut source = Plane::default();
        let mut ours = Plane::default();
        let mut theirs = Plane::default();
        random.fill(source.reset(Size {
            height: 150,
            width: 150,
        }));
        let mut compared = 0;
        for _ in 0..20_000 {
            let size = Size {
                height: random.usize(1..140),
                width: random.usize(30..140),
            };
            let view = source.view(Rect {
                left: random.usize(..10),
                top: random.usize(..10),
                size,
            });
            let mut stretch = |side: usize| {
                let start = [0.0, 0.0, 0.5, random.f64() * 0.9][random.usize(..4)];
                let len = (side as f64 - start) * [1.0, 1.0, 0.5, 0.5 + random.f64() / 2.0][random.usize(..4)];
                Stretch { start, len }
            };
            let stretches = (stretch(size.width), stretch(size.height));
            let interpolation = if random.bool() {
                Filter::Bilinear
            } else {
                Filter::Bicubic
            };
            let by = Resampling {
                interpolation,
                antialias: random.bool(),
            };
            let mut side = |same: usize| {
                if random.u8(..8) == 0 {
                    same
                } else {
                    random.usize(1..150)
                }
            };
            let result = Size {
                height: side(size.height),
                width: side(size.width),
            };
            if scaler.try_vectors(view, stretches, by, result, &mut ours).is_some() {
                scaler.library.resize(view, stretches, by, result, &mut theirs).unwrap();
                assert!(
                    ours.pixels() == theirs.pixels(),
                    "{size} to {result}, {stretches:?} {by:?}"
                );
                compared += 1;
            }
        }
        assert!(compared > 10_000 || !is_x86_feature_detected!("avx2"));
    }
}
