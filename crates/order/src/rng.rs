//! Random numbers for a sample's transforms. They depend on the seed, the epoch and the sample, and on nothing else.

use crate::permutation::mix;

/// SplitMix64's increment.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug, Clone)]
pub struct SampleRng(u64);

impl SampleRng {
    pub fn new(seed: u64, epoch: u64, source: usize, sample: u64) -> Self {
        Self(
            [seed, epoch, source as u64, sample]
                .into_iter()
                .fold(0, |key, part| mix(key.wrapping_add(STRIDE)) ^ part),
        )
    }

    /// Another stream for the same sample, which shares no draw with this one.
    #[must_use]
    pub fn branch(&self, name: &str) -> Self {
        Self(name.bytes().fold(
            mix(!self.0),
            |key, byte| mix(key.wrapping_add(STRIDE) ^ u64::from(byte)),
        ))
    }

    /// For a sample that comes several times in an epoch. The first time keeps the stream.
    #[must_use]
    pub fn repeated(self, repeat: u64) -> Self {
        if repeat == 0 {
            self
        } else {
            self.branch("repeat").branch(&repeat.to_string())
        }
    }

    /// Uniform in `[0, 1)`.
    pub fn roll(&mut self) -> f64 {
        self.0 = mix(self.0.wrapping_add(STRIDE));
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }
}
