//! `RandomErasing`, which may stand among the steps or follow `Normalize`.

use serde::Deserialize;

use crate::draws::{Roll, TRIES, anywhere, shape};
use crate::geometry::{Rect, Size};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct Erasing {
    p: f64,
    scale: (f64, f64),
    /// Of the height to the width.
    ratio: (f64, f64),
    /// For each channel. `None` is standard normal noise.
    pub value: Option<[f32; 3]>,
}

impl Erasing {
    /// The part to erase, if any.
    pub fn draw(&self, input: Size, roll: &mut Roll) -> Option<Rect> {
        if roll() >= self.p {
            return None;
        }
        let mut tries = (0..TRIES).map(|_| shape(input, self.scale, (1.0 / self.ratio.1, 1.0 / self.ratio.0), roll));
        let size = tries.find(|size| size.height < input.height && size.width < input.width)?;
        Some(anywhere(size, input, roll))
    }
}
