//! A file's bytes, decompressed as their first bytes ask. Every I/O error that leaves here carries our own error.

use std::io::{self, BufReader, Read};

use shardfeed_error::{Error, Result};

use crate::damage::damaged;
use crate::gunzip::{Gunzip, Spare};
use crate::limits::{BLOCK_BYTES, check_expansion};
use crate::meter::Meter;

/// Enough to tell a format, and a CSV file's dialect.
pub(crate) const BOM: &[u8] = b"\xef\xbb\xbf";
const HEAD_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 128 << 10;
/// A server may compress a file that already is.
const MAX_LAYERS: usize = 2;
/// What `zstd --long=31` needs.
const MAX_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy, PartialEq)]
enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    /// These two have no magic, so only an index tells them.
    Brotli,
    Snappy,
}

impl Codec {
    fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..] | [b'B', b'Z', b'h', _, 0x17, ..] => {
                Some(Self::Bzip2)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
            Self::Brotli => "brotli",
            Self::Snappy => "snappy",
        }
    }

    /// Each reads all the members of a file, and fails on a cut one.
    fn decoder<'a>(self, mut packed: Stream<'a>) -> io::Result<Box<dyn Read + 'a>> {
        let (meter, spare) = (packed.meter, packed.spare.take());
        let packed = BufReader::with_capacity(READ_BYTES, packed);
        Ok(match self {
            Self::Gzip => Box::new(Gunzip::new(packed, meter, spare)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
            Self::Xz => {
                let state =
                    liblzma::stream::Stream::new_stream_decoder(1 << MAX_WINDOW_LOG, liblzma::stream::CONCATENATED);
                Box::new(liblzma::bufread::XzDecoder::new_stream(packed, state?))
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Self::Brotli => Box::new(brotli::Decompressor::new(packed, READ_BYTES)),
            Self::Snappy => Box::new(io::Cursor::new(unsnap(packed)?)),
        })
    }
}

/// Snappy without frames can only be unpacked whole.
fn unsnap(mut packed: BufReader<Stream>) -> Result<Vec<u8>> {
    let meter = packed.get_ref().meter;
    let mut bytes = Vec::new();
    packed.read_to_end(&mut bytes).map_err(|cause| meter.failed(cause))?;
    let failed = |cause| damaged(meter.name, "snappy", cause);
    let len = snap::raw::decompress_len(&bytes).map_err(failed)?;
    check_expansion(meter.name, bytes.len() as u64, len as u64)?;
    snap::raw::Decoder::new().decompress_vec(&bytes).map_err(failed)
}

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Stored,
    Unpacked(Codec),
    Transcoded,
}

pub(crate) struct Stream<'a> {
    source: Box<dyn Read + 'a>,
    layer: Layer,
    pub meter: &'a Meter<'a>,
    pub spare: Option<Box<dyn Spare + 'a>>,
    /// Read from the source but not yet by the user, from `head_at` on.
    head: Vec<u8>,
    head_at: usize,
    total: u64,
}

impl<'a> Stream<'a> {
    pub(crate) fn open(input: impl Read + 'a, meter: &'a Meter<'a>) -> Result<Self> {
        Self::stored(input, meter).unpacked_by_magic()
    }

    pub(crate) fn unpacked_by_magic(mut self) -> Result<Self> {
        for _ in 0..MAX_LAYERS {
            let Some(codec) = Codec::of(self.head()?) else { break };
            self = self.unpacked_by(codec)?;
        }
        Ok(self)
    }

    /// For bytes that may look like a compressor's by chance.
    pub(crate) fn stored(input: impl Read + 'a, meter: &'a Meter<'a>) -> Self {
        Self::new(Box::new(input), Layer::Stored, meter)
    }

    /// Reads the rest as a file with this extension is compressed.
    pub(crate) fn unpacked(self, extension: &str) -> Result<Self> {
        let codec = match extension {
            "gz" => Codec::Gzip,
            "zstd" => Codec::Zstd,
            "bz2" => Codec::Bzip2,
            "br" => Codec::Brotli,
            "snappy" => Codec::Snappy,
            _ => {
                let message = format!(
                    "`{}` has the compression `{extension:.40}`, which is not read",
                    self.name()
                );
                return Err(Error::unreadable(message).with_hint("write it with zstd, gz, bz2, br or snappy"));
            }
        };
        self.unpacked_by(codec)
    }

    fn unpacked_by(self, codec: Codec) -> Result<Self> {
        let meter = self.meter;
        let decoder = codec.decoder(self).map_err(|cause| meter.failed(cause))?;
        Ok(Self::new(decoder, Layer::Unpacked(codec), meter))
    }

    fn new(source: Box<dyn Read + 'a>, layer: Layer, meter: &'a Meter<'a>) -> Self {
        Self {
            source,
            layer,
            meter,
            spare: None,
            head: Vec::new(),
            head_at: 0,
            total: 0,
        }
    }

    /// Reads the rest through `filter`.
    pub(crate) fn through<R: Read + 'a>(self, filter: impl FnOnce(Self) -> R) -> Self {
        let meter = self.meter;
        Self::new(Box::new(filter(self)), Layer::Transcoded, meter)
    }

    pub(crate) fn name(&self) -> &'a str {
        self.meter.name
    }

    pub(crate) fn is_compressed(&self) -> bool {
        matches!(self.layer, Layer::Unpacked(_))
    }

    /// A zstd frame need not have one.
    pub(crate) fn has_checksum(&self) -> bool {
        self.is_compressed() && self.layer != Layer::Unpacked(Codec::Zstd)
    }

    /// The next bytes, which stay unread. Empty only at the end.
    pub(crate) fn head(&mut self) -> Result<&[u8]> {
        if self.head_at == self.head.len() {
            let mut head = Vec::new();
            self.append(&mut head, HEAD_BYTES)?;
            self.head = head;
            self.head_at = 0;
        }
        Ok(&self.head[self.head_at..])
    }

    /// Drops the first `len` bytes of what `head` gave.
    pub(crate) fn consume(&mut self, len: usize) {
        self.head_at += len;
    }

    /// Appends `len` bytes, or fewer at the end, and says how many.
    pub(crate) fn append(&mut self, out: &mut Vec<u8>, len: usize) -> Result<usize> {
        let start = out.len();
        let mut filled = start;
        while filled < start + len {
            if filled == out.len() {
                // A header may promise far more than the file holds, so memory follows the bytes.
                out.resize((start + len).min(filled + BLOCK_BYTES), 0);
            }
            match self
                .read(&mut out[filled..])
                .map_err(|cause| self.meter.failed(cause))?
            {
                0 => break,
                read => filled += read,
            }
        }
        out.truncate(filled);
        Ok(filled - start)
    }

    /// Reads to the end, where a checksum may stand.
    pub(crate) fn drain(mut self) -> Result<()> {
        let mut bytes = vec![0; BLOCK_BYTES];
        while self.read(&mut bytes).map_err(|cause| self.meter.failed(cause))? > 0 {}
        Ok(())
    }

    fn read_source(&mut self, out: &mut [u8]) -> Result<usize> {
        let len = loop {
            self.meter.cancel.check()?;
            match (self.source.read(out), self.layer) {
                (Ok(len), _) => break len,
                (Err(cause), _) if cause.kind() == io::ErrorKind::Interrupted => {}
                (Err(cause), Layer::Unpacked(codec)) if Error::carried_by(&cause).is_none() => {
                    return Err(damaged(self.meter.name, codec.name(), cause));
                }
                (Err(cause), _) => return Err(self.meter.failed(cause)),
            }
        };
        self.total += len as u64;
        match self.layer {
            Layer::Stored => self.meter.reach(self.total),
            Layer::Unpacked(_) => check_expansion(self.meter.name, self.meter.reached(), self.total)?,
            Layer::Transcoded => {}
        }
        Ok(len)
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.head_at == self.head.len() {
            return Ok(self.read_source(out)?);
        }
        let len = (&self.head[self.head_at..]).read(out)?;
        self.head_at += len;
        Ok(len)
    }
}
