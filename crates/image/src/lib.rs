//! Decodes and augments one image. It knows nothing of tables or batches.
//!
//! ```text
//! bytes ─header→ Image ─steps, draws→ Program ─decode what it needs→ Pixels ─routes, effects→ Canvas
//! ```
//!
//! The steps are settled from the image's header alone. Working back from the result then gives the pixels that each
//! step needs, so that nothing is computed which a later crop throws away. A JPEG is resized as it is stored, with its
//! colour at a lower resolution, and only the result is converted to RGB.

mod budget;
mod canvas;
mod color;
mod decoded;
mod draws;
mod effects;
mod erasing;
mod flaw;
mod formats;
mod geometry;
mod options;
mod plane;
mod policies;
mod program;
mod render;
mod resize;
mod route;
mod sampling;
mod steps;

pub use canvas::Canvas;
pub use draws::Draws;
pub use erasing::Erasing;
pub use flaw::Flaw;
pub use formats::{Image, Quirk, Source};
pub use geometry::{Rect, Size};
pub use options::{Decode, MAX_PIXELS, Mode};
pub use program::{Program, Subject, Window};
pub use render::Renderers;
pub use steps::{ImageStep, fixed_size};
