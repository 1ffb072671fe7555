//! The foreign interface to libopus, in its translation to Rust.

use std::ptr::NonNull;

use unsafe_libopus::{
    OpusMSDecoder, opus_multistream_decode_float, opus_multistream_decoder_create, opus_multistream_decoder_destroy,
};

use crate::flaw::Flaw;

const TICKS_A_SECOND: u32 = 48_000;
/// Those that a decoder can give.
const RATES: [u32; 5] = [8_000, 12_000, 16_000, 24_000, TICKS_A_SECOND];
/// 120 ms.
const MAX_PACKET_FRAMES: usize = 5760;

/// A stream's first packet, as in RFC 7845, section 5.1.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Head {
    pub pre_skip: i64,
    /// The lowest that holds all of the encoder's input, as libsndfile chooses it.
    rate: u32,
    /// In 1/256 dB.
    gain: i16,
    streams: u8,
    coupled_streams: u8,
    /// An entry for each channel.
    mapping: Vec<u8>,
}

impl Head {
    pub(crate) fn parse(packet: &[u8]) -> Option<Self> {
        let channels = *packet.get(9)?;
        let pre_skip = u16::from_le_bytes(*packet.get(10..)?.first_chunk()?);
        let input_rate = u32::from_le_bytes(*packet.get(12..)?.first_chunk()?);
        let gain = i16::from_le_bytes(*packet.get(16..)?.first_chunk()?);
        let (streams, coupled_streams, mapping) = match packet.get(18..)? {
            [0, ..] => (1, channels.checked_sub(1)?, (0..channels).collect()),
            [1 | 255, streams, coupled, mapping @ ..] => (*streams, *coupled, mapping.get(..channels.into())?.to_vec()),
            _ => return None,
        };
        let rate = RATES.into_iter().find(|rate| (1..=*rate).contains(&input_rate));
        Some(Self {
            pre_skip: pre_skip.into(),
            rate: rate.unwrap_or(TICKS_A_SECOND),
            gain,
            streams,
            coupled_streams,
            mapping,
        })
    }

    pub(crate) fn ticks_a_frame(&self) -> i64 {
        (TICKS_A_SECOND / self.rate).into()
    }
}

pub(crate) struct Opus {
    decoder: NonNull<OpusMSDecoder>,
    channels: usize,
    gain: f32,
    interleaved: Vec<f32>,
}

impl Opus {
    pub(crate) fn new(head: &Head) -> Result<Self, Flaw> {
        let channels = head.mapping.len();
        let mut error = 0;
        // SAFETY: `mapping` has an entry for each channel, and the library checks the numbers.
        let decoder = unsafe {
            opus_multistream_decoder_create(
                head.rate as i32,
                channels as i32,
                head.streams.into(),
                head.coupled_streams.into(),
                head.mapping.as_ptr(),
                &raw mut error,
            )
        };
        Ok(Self {
            decoder: NonNull::new(decoder).ok_or("has a damaged Opus header")?,
            channels,
            gain: 10f32.powf(f32::from(head.gain) / (20.0 * 256.0)),
            interleaved: vec![0.0; MAX_PACKET_FRAMES * channels],
        })
    }

    pub(crate) fn decode(&mut self, packet: &[u8], planes: &mut Vec<Vec<f32>>) -> Result<(), Flaw> {
        let damaged = "has a damaged Opus packet";
        // For an empty packet the library would make sound up.
        let len = i32::try_from(packet.len()).ok().filter(|len| *len > 0).ok_or(damaged)?;
        // SAFETY: the decoder is alive, `packet` has `len` bytes, and `interleaved` has room for the frames allowed.
        let frames = unsafe {
            opus_multistream_decode_float(
                self.decoder.as_ptr(),
                packet.as_ptr(),
                len,
                self.interleaved.as_mut_ptr(),
                MAX_PACKET_FRAMES as i32,
                0,
            )
        };
        let frames = usize::try_from(frames).map_err(|_| damaged)?;
        planes.resize(self.channels, Vec::new());
        for (channel, plane) in planes.iter_mut().enumerate() {
            let all = self.interleaved.chunks_exact(self.channels).take(frames);
            plane.clear();
            plane.extend(all.map(|frame| frame[channel] * self.gain));
        }
        Ok(())
    }
}

impl Drop for Opus {
    fn drop(&mut self) {
        // SAFETY: it came from `opus_multistream_decoder_create`, and is not used again.
        unsafe { opus_multistream_decoder_destroy(self.decoder.as_ptr()) }
    }
}
