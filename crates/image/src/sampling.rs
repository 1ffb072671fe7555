//! How pixels are taken from between others, and from beyond the edge.

use serde::Deserialize;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Resampling {
    pub interpolation: Filter,
    pub antialias: bool,
}

impl Resampling {
    pub(crate) const BILINEAR: Self = Self {
        interpolation: Filter::Bilinear,
        antialias: true,
    };
    pub(crate) const NEAREST: Self = Self {
        interpolation: Filter::Nearest,
        antialias: false,
    };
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
