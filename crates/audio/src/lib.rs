//! Decodes, resamples and clips one audio file. It knows nothing of tables, batches or threads.
//!
//! ```text
//! bytes ─open→ Audio ─the packets of a part→ Codec ─frames→ Resampler ─→ Sound
//! ```

mod audio;
mod bits;
mod codec;
mod decoder;
mod flac;
mod flaw;
mod mp3;
mod options;
#[allow(unsafe_code)]
mod opus;
mod resample;

pub use audio::Audio;
pub use decoder::{Decoder, Part, Sound};
pub use flaw::Flaw;
pub use options::{Clip, Decode};
