//! Bytes to text: byte-order marks, UTF-16, old Macintosh line ends and Windows-1252.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{DecoderResult, UTF_16BE, UTF_16LE, WINDOWS_1252};
use shardfeed_error::{Error, Result};

use crate::chunks::count_lines;
use crate::stream::Stream;

pub(crate) const BOM: &[u8] = b"\xef\xbb\xbf";

/// The rest of `stream` with no byte-order mark, in an encoding that extends ASCII, with lines that end in LF or CRLF.
pub(crate) fn as_text(mut stream: Stream) -> Result<Stream> {
    let name = stream.name();
    let (mark, utf16) = match stream.head()? {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(Error::unreadable(format!("`{name}` is UTF-32 text")).with_hint("save it as UTF-8"));
        }
        [0xff, 0xfe, ..] => (2, Some(UTF_16LE)),
        [0xfe, 0xff, ..] => (2, Some(UTF_16BE)),
        [1..=0x7f, 0, 1..=0xff, 0, ..] => (0, Some(UTF_16LE)),
        [0, 1..=0x7f, 0, 1..=0xff, ..] => (0, Some(UTF_16BE)),
        head => (if head.starts_with(BOM) { BOM.len() } else { 0 }, None),
    };
    stream.consume(mark);
    if let Some(encoding) = utf16 {
        let decoder = encoding.new_decoder_without_bom_handling();
        stream = stream.through(|source| Utf16 { source, decoder, text: io::Cursor::default(), line: 1, ended: false });
    }
    let head = stream.head()?;
    if !head.contains(&b'\n') && head.trim_ascii_end().contains(&b'\r') {
        stream = stream.through(|source| CarriageReturns { source, after_return: false });
    }
    Ok(stream)
}

/// Unlike the usual adapters, this refuses a malformed sequence rather than replacing it.
struct Utf16<'a> {
    source: Stream<'a>,
    decoder: encoding_rs::Decoder,
    text: io::Cursor<Vec<u8>>,
    line: u64,
    ended: bool,
}

impl Read for Utf16<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64 && !self.ended {
            let units = self.source.head()?;
            self.ended = units.is_empty();
            let mut text = vec![0; units.len() * 2 + 16];
            let (outcome, read, written) =
                self.decoder.decode_to_utf8_without_replacement(units, &mut text, self.ended);
            self.source.consume(read);
            text.truncate(written);
            self.line += count_lines(&text);
            self.text = io::Cursor::new(text);
            if let DecoderResult::Malformed(..) = outcome {
                let message =
                    format!("`{}` line {}: the text is cut or not valid UTF-16", self.source.name(), self.line);
                return Err(Error::unreadable(message).with_hint("save the file again, as UTF-8").into());
            }
        }
        self.text.read(out)
    }
}

/// Turns CR, and CRLF, into LF.
struct CarriageReturns<'a> {
    source: Stream<'a>,
    after_return: bool,
}

impl Read for CarriageReturns<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.source.read(out)?, 0);
            for at in 0..read {
                let byte = out[at];
                if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                    out[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

/// The encoding of a CSV or text file, which its first bytes beyond ASCII decide.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Charset {
    #[default]
    Ascii,
    Utf8,
    Windows1252,
}

impl Charset {
    /// Call with each chunk in order.
    pub(crate) fn learn(&mut self, chunk: &[u8]) -> Self {
        if *self == Self::Ascii && !chunk.is_ascii() {
            let has_utf8 = chunk.utf8_chunks().any(|part| !part.valid().is_ascii());
            *self = if has_utf8 { Self::Utf8 } else { Self::Windows1252 };
        }
        *self
    }

    /// The error is the cause.
    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
        if memchr::memchr(0, bytes).is_some() {
            return Err("it holds a NUL byte, so it is damaged or not text");
        }
        match str::from_utf8(bytes) {
            Ok(text) if self != Self::Windows1252 || text.is_ascii() => Ok(text.into()),
            Ok(_) => Err("it is UTF-8, but earlier lines are not"),
            Err(_) if self == Self::Windows1252 && looks_western(bytes) => {
                Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0)
            }
            Err(_) if self == Self::Windows1252 => Err("it is neither valid UTF-8 nor Windows-1252 text"),
            Err(_) => Err("it is not valid UTF-8"),
        }
    }
}

/// Western text has accents here and there. Runs of them are another script, or damage, as is `ÿþ`.
fn looks_western(bytes: &[u8]) -> bool {
    let is_unassigned = |byte: &u8| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d);
    let is_foreign = |run: &[u8]| run.iter().filter(|byte| **byte >= 0xc0).count() >= 4 || run.starts_with(b"\xff\xfe");
    !bytes.iter().any(is_unassigned) && !bytes.split(u8::is_ascii).any(is_foreign)
}
