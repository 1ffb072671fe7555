//! Decodes, crops and resizes one image. It knows nothing of tables or batches.
//!
//! The steps are settled from the image's header alone. Working back from the result then gives the pixels that each
//! step needs, so that nothing is computed which a later crop throws away. A JPEG is resized as it is stored, with its
//! colour at a lower resolution, and only the result is converted to RGB.

mod color;
mod decode;
mod jpeg;
mod plane;
mod render;
mod resize;
mod route;
mod steps;

pub use render::{Renderer, Source};
pub use route::Size;
pub use steps::{Decode, Mode, Step, fixed_size};

/// What is wrong with an image, worded to follow its name.
pub type Flaw = String;
