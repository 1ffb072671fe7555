//! What the user asked for.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Decode {
    /// `None` keeps the file's.
    pub sample_rate: Option<u32>,
    pub mono: bool,
    /// Silence stands for a broken file.
    pub replace: bool,
    /// Of what is decoded, so a clip may be of a longer file.
    pub max_seconds: f64,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Clip {
    pub seconds: f64,
    pub is_random: bool,
}

impl Clip {
    pub fn frames(self, rate: u32) -> usize {
        ((self.seconds * f64::from(rate)).round() as usize).max(1)
    }
}
