//! What `DecodeImage` asks for.

use serde::Deserialize;

/// `DecodeImage`'s default limit.
pub const MAX_PIXELS: usize = 100_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    Rgb,
    Gray,
    /// Class numbers of 16 bits. They travel as a plane of low bytes and one of high bytes.
    Label,
}

impl Mode {
    pub fn channels(self) -> usize {
        if self == Self::Rgb { 3 } else { 1 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Decode {
    pub mode: Mode,
    pub max_pixels: usize,
    /// A broken image becomes a black one.
    pub replace: bool,
    pub apply_exif_orientation: bool,
    /// A GPU decodes those that it can.
    pub on_device: bool,
}

impl Decode {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            max_pixels: MAX_PIXELS,
            replace: false,
            apply_exif_orientation: false,
            on_device: false,
        }
    }
}
