//! Turns packets into samples.

use std::collections::VecDeque;

use symphonia::core::codecs::audio::well_known::{CODEC_ID_FLAC, CODEC_ID_MP3, CODEC_ID_OPUS, CODEC_ID_VORBIS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::packet::Packet;

use crate::flac::Flac;
use crate::flaw::{DECLINED, Flaw, flaw_of};
use crate::mp3::{Mp3, RESERVOIR_BYTES};
use crate::opus::{Head, Opus};

/// The most of an MP3 packet that later ones cannot have their data in.
const MP3_HEADER_BYTES: usize = 38;
/// A packet's samples overlap with those of this many before it.
const OVERLAPPING_PACKETS: usize = 2;
/// An Opus decoder's state only converges. After half a second little of the difference is left.
const OPUS_RUN_UP_TICKS: u64 = 24_000;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    /// Each packet stands alone.
    Lossless,
    Mp3,
    Vorbis,
    Opus(Head),
}

impl Kind {
    pub(crate) fn of(parameters: &AudioCodecParameters) -> Result<Self, Flaw> {
        Ok(match parameters.codec {
            CODEC_ID_MP3 => Self::Mp3,
            CODEC_ID_VORBIS => Self::Vorbis,
            CODEC_ID_OPUS => {
                let head = parameters.extra_data.as_deref().and_then(Head::parse);
                Self::Opus(head.ok_or("has a damaged Opus header")?)
            }
            _ => Self::Lossless,
        })
    }

    pub(crate) fn ticks_a_frame(&self) -> i64 {
        match self {
            Self::Opus(head) => head.ticks_a_frame(),
            _ => 1,
        }
    }

    /// With those that are to be trimmed.
    pub(crate) fn ticks_in(&self, packet: &Packet) -> i64 {
        match (self, &*packet.data) {
            // The reader's figure for a trimmed MP3 packet is off, and the MPEG version tells it anyway.
            (Self::Mp3, [_, version, ..]) if version & 0x18 == 0x18 => 1152,
            (Self::Mp3, _) => 576,
            _ => (packet.trim_start.get() + packet.dur.get() + packet.trim_end.get()) as i64,
        }
    }

    /// Drops the oldest of the packets that were passed over, unless the next one's samples depend on them.
    pub(crate) fn keep_needed(&self, passed: &mut VecDeque<Packet>) {
        while !passed.is_empty() && self.is_enough(passed.iter().skip(1)) {
            passed.pop_front();
        }
    }

    fn is_enough<'a>(&self, packets: impl DoubleEndedIterator<Item = &'a Packet>) -> bool {
        match self {
            Self::Lossless => true,
            Self::Vorbis => packets.count() >= OVERLAPPING_PACKETS,
            Self::Mp3 => {
                let data = |packet: &Packet| packet.data.len().saturating_sub(MP3_HEADER_BYTES).max(1);
                packets.rev().skip(OVERLAPPING_PACKETS).map(data).sum::<usize>() >= RESERVOIR_BYTES
            }
            // No valid packet is shorter than 120 ticks.
            Self::Opus(_) => packets.map(|packet| packet.dur.get().max(120)).sum::<u64>() >= OPUS_RUN_UP_TICKS,
        }
    }
}

/// Which decoder an MP3 gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Ours, which may decline.
    Quick,
    General,
}

pub(crate) enum Codec {
    Flac(Flac),
    Mp3(Mp3),
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Opus),
}

impl Codec {
    pub(crate) fn new(kind: &Kind, parameters: &AudioCodecParameters, route: Route) -> Result<Self, Flaw> {
        match kind {
            Kind::Opus(head) => return Opus::new(head).map(Self::Opus),
            Kind::Mp3 if route == Route::Quick => return Ok(Self::Mp3(Mp3::default())),
            _ => {}
        }
        if let (CODEC_ID_FLAC, Some(depth @ 4..=32), Some(channels)) =
            (parameters.codec, parameters.bits_per_sample, &parameters.channels)
        {
            return Ok(Self::Flac(Flac::new(depth, channels.count())));
        }
        // The caller trims by position, which also holds in the middle of a file.
        let options = AudioDecoderOptions::default().gapless(false);
        let decoder = symphonia::default::get_codecs().make_audio_decoder(parameters, &options);
        decoder.map(Self::Symphonia).map_err(flaw_of)
    }

    /// Replaces `planes` with the samples of each channel.
    pub(crate) fn decode(&mut self, packet: &Packet, planes: &mut Vec<Vec<f32>>) -> Result<(), Flaw> {
        match self {
            Self::Symphonia(decoder) => decoder.decode(packet).map_err(flaw_of)?.copy_to_vecs_planar(planes),
            Self::Flac(decoder) => {
                let decoded = decoder.decode(&packet.data, packet.dur.get() as usize, planes);
                decoded.ok_or("has a damaged FLAC frame")?;
            }
            Self::Mp3(decoder) => decoder.decode(&packet.data, planes).ok_or(DECLINED)?,
            Self::Opus(decoder) => decoder.decode(&packet.data, planes)?,
        }
        Ok(())
    }
}
