//! From an open file to the samples of the part that is wanted.

use std::ops::Range;

use crate::audio::Audio;
use crate::flaw::{DECLINED, Flaw, guarded};
use crate::options::{Clip, Decode};
use crate::resample::{Resampler, frames_at};

/// Of one file, over all channels, before or after resampling: 4 GiB.
const MAX_SAMPLES: u64 = 1 << 30;
/// Few datasets have more rates.
const KEPT_RESAMPLERS: usize = 8;

/// What is wanted of a file.
#[derive(Debug, Clone)]
pub struct Part {
    pub rate: u32,
    pub channels: usize,
    /// Counted at `rate`.
    frames: Range<u64>,
}

impl Part {
    /// Refuses one that is past the limits. `roll`, in `[0, 1)`, places a random clip.
    pub fn of(audio: &Audio, decode: &Decode, clip: Option<Clip>, roll: f64) -> Result<Self, Flaw> {
        let rate = decode.sample_rate.unwrap_or(audio.rate);
        let all = frames_at(audio.frames, audio.rate, rate);
        let len = clip.map_or(all, |clip| all.min(clip.frames(rate) as u64));
        let seconds = clip.map_or(audio.seconds(), |clip| clip.seconds.min(audio.seconds()));
        if seconds > decode.max_seconds {
            let most = decode.max_seconds;
            return Err(format!(
                "lasts {seconds:.1} seconds, past the limit of max_seconds={most}"
            ));
        }
        let channels = if decode.mono { 1 } else { audio.channels };
        if seconds * f64::from(rate.max(audio.rate)) * channels as f64 > MAX_SAMPLES as f64 {
            return Err(format!("has more samples than the limit of {MAX_SAMPLES}"));
        }
        let start = match clip {
            Some(clip) if clip.is_random => ((roll * (all - len + 1) as f64) as u64).min(all - len),
            _ => 0,
        };
        Ok(Self {
            rate,
            channels,
            frames: start..start + len,
        })
    }

    pub fn frames(&self) -> usize {
        (self.frames.end - self.frames.start) as usize
    }
}

/// The samples of each channel. It grows as they are decoded, so a header that lies takes no memory.
pub type Sound = Vec<Vec<f32>>;

/// Keeps its resamplers and its buffer from one file to the next.
#[derive(Default)]
pub struct Decoder {
    resamplers: Vec<Resampler>,
    unresampled: Sound,
}

impl Decoder {
    /// Replaces what `sound` holds.
    pub fn decode(&mut self, audio: Audio, part: &Part, sound: &mut Sound) -> Result<(), Flaw> {
        guarded(|| {
            if audio.rate == part.rate {
                return read(audio, part.frames.clone(), part.channels, sound);
            }
            let resampler = resampler_for(&mut self.resamplers, audio.rate, part.rate);
            let blocks = resampler.input_for(&part.frames);
            let stored = blocks.start..blocks.end.min(audio.frames);
            read(audio, stored, part.channels, &mut self.unresampled)?;
            clear(sound, part.channels);
            for (input, out) in self.unresampled.iter().zip(sound) {
                resampler.run(input, &part.frames, out);
            }
            Ok(())
        })
    }
}

fn resampler_for(kept: &mut Vec<Resampler>, from: u32, to: u32) -> &mut Resampler {
    if let Some(at) = kept.iter().position(|other| other.from == from && other.to == to) {
        return &mut kept[at];
    }
    kept.truncate(KEPT_RESAMPLERS - 1);
    kept.insert(0, Resampler::new(from, to));
    &mut kept[0]
}

fn clear(sound: &mut Sound, channels: usize) {
    sound.resize(channels, Vec::new());
    sound.iter_mut().for_each(Vec::clear);
}

/// `channels` is the file's, or 1 for their mean.
fn read(mut audio: Audio, frames: Range<u64>, channels: usize, sound: &mut Sound) -> Result<(), Flaw> {
    match read_once(&mut audio, frames.clone(), channels, sound) {
        Err(flaw) if flaw == DECLINED => read_once(&mut audio.for_general_decoder()?, frames, channels, sound),
        outcome => outcome,
    }
}

fn read_once(audio: &mut Audio, frames: Range<u64>, channels: usize, sound: &mut Sound) -> Result<(), Flaw> {
    clear(sound, channels);
    audio.read(frames, |planes, range| {
        let start = sound[0].len();
        for (out, plane) in sound.iter_mut().zip(planes) {
            out.extend_from_slice(&plane[range.clone()]);
        }
        if planes.len() > channels {
            let sums = &mut sound[0][start..];
            for plane in &planes[1..] {
                for (sum, sample) in sums.iter_mut().zip(&plane[range.clone()]) {
                    *sum += sample;
                }
            }
            let count = planes.len() as f32;
            sums.iter_mut().for_each(|sum| *sum /= count);
        }
    })
}
