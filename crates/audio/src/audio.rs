//! An open file: what its header says, and the frames of any part of it.

use std::collections::VecDeque;
use std::io::Cursor;
use std::ops::{Range, RangeInclusive};

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatReader, SeekMode, SeekTo, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;
use symphonia::core::units::Timestamp;

use crate::codec::{Codec, Kind, Route};
use crate::flaw::{CUT_SHORT, DECLINED, Flaw, flaw_of, guarded};

const RATES: RangeInclusive<u32> = 100..=768_000;
/// Encoders of lossy formats miscount by up to one MP3 packet.
const LOSSY_SLACK_TICKS: i64 = 1152;
/// Far past any recording, and small enough that sums of times cannot overflow.
const MAX_TICKS: i64 = 1 << 48;

/// A frame has one sample of each channel. A tick is the container's unit of time, which is a frame except in Opus.
pub struct Audio<'a> {
    pub rate: u32,
    pub channels: usize,
    pub frames: u64,
    file: &'a [u8],
    route: Route,
    packets: Packets<'a>,
    parameters: AudioCodecParameters,
    kind: Kind,
    /// The tick of frame 0, which comes after the encoder's delay.
    origin: i64,
}

struct Packets<'a> {
    reader: Box<dyn FormatReader + 'a>,
    track: u32,
    peeked: Option<Packet>,
}

impl Packets<'_> {
    fn next(&mut self) -> Result<Option<Packet>, Flaw> {
        if let Some(packet) = self.peeked.take() {
            return Ok(Some(packet));
        }
        loop {
            match self.reader.next_packet().map_err(flaw_of)? {
                Some(packet) if packet.track_id != self.track => {}
                Some(packet) if !(-MAX_TICKS..MAX_TICKS).contains(&packet.pts.get()) => {
                    return Err("is damaged (a time is out of range)".into());
                }
                packet => return Ok(packet),
            }
        }
    }
}

/// Some programs append an ID3v1 tag, which would spoil the checksum of a FLAC's last frame.
fn without_last_tag(file: &[u8]) -> &[u8] {
    let is_text = |title: &[u8]| title.iter().all(|byte| *byte == 0 || *byte >= b' ');
    match file.split_last_chunk::<128>() {
        Some((rest, tag)) if tag.starts_with(b"TAG") && is_text(&tag[..93]) => rest,
        _ => file,
    }
}

/// Told by the first bytes, for a search would find an MP3 header in most large files.
fn source_of(file: &[u8]) -> Result<Box<dyn MediaSource + '_>, Flaw> {
    let start = file.iter().position(|byte| *byte != 0).unwrap_or(file.len());
    match file[start..] {
        _ if file.is_empty() => Err("is empty".into()),
        _ if file.get(4..8) == Some(b"ftyp") => Err("is MP4 or M4A, which cannot be decoded".into()),
        [b'f', b'L', b'a', b'C', ..] => Ok(Box::new(Cursor::new(without_last_tag(file)))),
        [b'R', b'I', b'F', b'F', ..] | [b'O', b'g', b'g', b'S', ..] => Ok(Box::new(Cursor::new(file))),
        // If it could seek, the reader would guess a length that the file does not state.
        [b'I', b'D', b'3', ..] | [0xff, 0xe0..=0xfb, ..] => Ok(Box::new(ReadOnlySource::new(without_last_tag(file)))),
        _ => Err("is not WAV, FLAC, MP3, Ogg Vorbis or Ogg Opus".into()),
    }
}

impl<'a> Audio<'a> {
    /// Decodes nothing. Where the header has no length, the packets are counted.
    pub fn open(file: &'a [u8]) -> Result<Self, Flaw> {
        guarded(|| {
            let (mut audio, stated_end) = Self::read_header(file)?;
            let end = match stated_end {
                Some(end) => end,
                None => Self::read_header(file)?.0.find_end()?,
            };
            audio.frames = ((end - audio.origin).max(0) / audio.kind.ticks_a_frame()) as u64;
            Ok(audio)
        })
    }

    /// With the tick at which it ends, if it says.
    fn read_header(file: &'a [u8]) -> Result<(Self, Option<i64>), Flaw> {
        let stream = MediaSourceStream::new(source_of(file)?, Default::default());
        let reader = symphonia::default::get_probe()
            .probe(&Hint::new(), stream, Default::default(), Default::default())
            .map_err(flaw_of)?;
        let track = reader.default_track(TrackType::Audio).ok_or("has no audio")?;
        let parameters = track.codec_params.as_ref().and_then(|parameters| parameters.audio());
        let parameters = parameters.ok_or("has no audio")?.clone();
        let kind = Kind::of(&parameters)?;
        let rate = parameters.sample_rate.unwrap_or(0) / kind.ticks_a_frame() as u32;
        if !RATES.contains(&rate) {
            let (least, most) = RATES.into_inner();
            return Err(format!(
                "has a sample rate of {rate} Hz, and the limits are {least} and {most}"
            ));
        }
        let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
        if channels == 0 {
            return Err("has no channels".into());
        }
        let stated = track.num_frames.filter(|ticks| *ticks > 0);
        let stated = stated.map(|ticks| ticks.min(MAX_TICKS as u64) as i64);
        let is_ogg = file.starts_with(b"OggS");
        if is_ogg && track.num_frames.is_none() {
            return Err(CUT_SHORT.into());
        }
        let mut packets = Packets {
            track: track.id,
            reader,
            peeked: None,
        };
        packets.peeked = packets.next()?;
        let origin = packets.peeked.as_ref().map_or(0, |first| match &kind {
            Kind::Opus(head) => first.pts.get() + head.pre_skip,
            _ if is_ogg => (first.pts.get() + first.trim_start.get() as i64).max(0),
            _ => 0,
        });
        let audio = Self {
            rate,
            channels,
            frames: 0,
            file,
            route: Route::Quick,
            packets,
            parameters,
            kind,
            origin,
        };
        Ok((audio, stated))
    }

    fn find_end(mut self) -> Result<i64, Flaw> {
        let mut last = None;
        loop {
            match self.packets.next() {
                Ok(Some(packet)) if !packet.data.is_empty() => last = Some(packet),
                Err(flaw) if flaw != CUT_SHORT => return Err(flaw),
                // A file that was written to a pipe has no other end than that of its bytes.
                _ => break,
            }
        }
        let Some(last) = last else { return Ok(0) };
        if self.kind != Kind::Lossless {
            return Ok(last.pts.get() + self.kind.ticks_in(&last));
        }
        // The last packet of such a WAV holds less than it says.
        let mut planes = Vec::new();
        Codec::new(&self.kind, &self.parameters, self.route)?.decode(&last, &mut planes)?;
        Ok(last.pts.get() + planes.first().map_or(0, Vec::len) as i64)
    }

    pub fn seconds(&self) -> f64 {
        self.frames as f64 / f64::from(self.rate)
    }

    /// The same file from its start, after `read` has said `DECLINED`.
    pub(crate) fn for_general_decoder(self) -> Result<Self, Flaw> {
        Ok(Self {
            route: Route::General,
            frames: self.frames,
            ..Self::read_header(self.file)?.0
        })
    }

    /// Hands `take` the `wanted` frames in order, as a range of the samples of each channel. It works once.
    pub(crate) fn read(
        &mut self,
        wanted: Range<u64>,
        mut take: impl FnMut(&[Vec<f32>], Range<usize>),
    ) -> Result<(), Flaw> {
        if wanted.is_empty() {
            return Ok(());
        }
        let step = self.kind.ticks_a_frame();
        let slack = if self.kind == Kind::Lossless {
            0
        } else {
            LOSSY_SLACK_TICKS
        };
        let start = self.origin + wanted.start as i64 * step;
        // Only here does a seek land on a known sample. Elsewhere packets are passed over, undecoded.
        if self.kind == Kind::Lossless && wanted.start > 0 {
            self.seek(start)?;
        }
        let mut codec = Codec::new(&self.kind, &self.parameters, self.route)?;
        let mut planes = Vec::new();
        let mut passed = VecDeque::new();
        let mut now = None;
        let mut next = wanted.start as i64;
        while next < wanted.end as i64 {
            let Some(packet) = self.packets.next()? else { break };
            let begins = now.unwrap_or(packet.pts.get());
            if (packet.pts.get() - begins).abs() > slack {
                return Err(CUT_SHORT.into());
            }
            let ends = begins + self.kind.ticks_in(&packet);
            now = Some(ends);
            if ends <= start {
                passed.push_back(packet);
                self.kind.keep_needed(&mut passed);
                continue;
            }
            for earlier in passed.drain(..) {
                // The first of them lack what came before, so they may well fail.
                if codec.decode(&earlier, &mut planes).is_err_and(|flaw| flaw == DECLINED) {
                    return Err(DECLINED.into());
                }
            }
            codec.decode(&packet, &mut planes)?;
            if planes.len() != self.channels {
                return Err("changes its number of channels".into());
            }
            let first = -(self.origin - begins).div_euclid(step);
            let last = (first + planes[0].len() as i64).min(wanted.end as i64);
            if first > next {
                return Err(CUT_SHORT.into());
            }
            if last > next {
                take(&planes, (next - first) as usize..(last - first) as usize);
                next = last;
            }
        }
        let missing = wanted.end as i64 - next;
        if self.frames as i64 - next > slack / step && missing > 0 {
            return Err(CUT_SHORT.into());
        }
        take(&vec![vec![0.0; missing as usize]; self.channels], 0..missing as usize);
        if wanted.end == self.frames && matches!(self.kind, Kind::Vorbis | Kind::Opus(_)) {
            // The header's length is only that of a chain's first stream.
            while self.packets.next()?.is_some() {}
        }
        Ok(())
    }

    fn seek(&mut self, tick: i64) -> Result<(), Flaw> {
        let peeked = self.packets.peeked.take();
        self.packets.peeked = peeked.filter(|first| tick < first.pts.get() + self.kind.ticks_in(first));
        if self.packets.peeked.is_some() {
            return Ok(());
        }
        let to = SeekTo::Timestamp {
            ts: Timestamp::new(tick),
            track_id: self.packets.track,
        };
        self.packets
            .reader
            .seek(SeekMode::Accurate, to)
            .map(drop)
            .map_err(flaw_of)
    }
}
