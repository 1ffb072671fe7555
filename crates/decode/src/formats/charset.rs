//! Bytes to text: a given encoding, byte-order marks, UTF-16, old Macintosh line ends and Windows-1252.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use shardfeed_error::{Error, Result};

use super::chunks::count_lines;
use crate::job::Job;
use crate::stream::BOM;
use crate::stream::Stream;

/// The standard name of an encoding, from any of its labels or Python's name for it.
pub fn encoding_named(label: &str) -> Option<&'static str> {
    let label = label.trim().to_ascii_lowercase().replace('_', "-");
    let label = match label.as_str() {
        "utf-8-sig" => "utf-8",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        "mac-roman" | "macroman" => "macintosh",
        other => other,
    };
    let spellings = [
        label.to_owned(),
        label.replace('-', ""),
        label.replace("-le", "le").replace("-be", "be"),
    ];
    spellings
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
        .map(Encoding::name)
}

impl Job<'_> {
    /// The rest of `stream` with no byte-order mark, in an encoding that extends ASCII, with lines that end in LF or CRLF.
    pub(crate) fn as_text<'s>(&self, mut stream: Stream<'s>) -> Result<Stream<'s>> {
        let given = self.recipe.reading.encoding.as_ref().map(|name| {
            Encoding::for_label_no_replacement(name.as_bytes())
                .ok_or_else(|| Error::usage(format!("`{name:.80}` is not an encoding")))
        });
        let (mark, encoding) = match (stream.head()?, given.transpose()?) {
            ([0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..], _) => {
                return Err(Error::unreadable(format!("`{}` is UTF-32 text", self.name)).with_hint("save it as UTF-8"));
            }
            ([0xff, 0xfe, ..], _) => (2, UTF_16LE),
            ([0xfe, 0xff, ..], _) => (2, UTF_16BE),
            (head, _) if head.starts_with(BOM) => (BOM.len(), UTF_8),
            (_, Some(given)) => (0, given),
            ([1..=0x7f, 0, 1..=0xff, 0, ..], _) => (0, UTF_16LE),
            ([0, 1..=0x7f, 0, 1..=0xff, ..], _) => (0, UTF_16BE),
            _ => (0, UTF_8),
        };
        stream.consume(mark);
        if encoding != UTF_8 {
            match self.recipe.reading.encoding {
                Some(_) => self.findings.revise(),
                None => self.guess_encoding(encoding),
            }
            let decoder = encoding.new_decoder_without_bom_handling();
            let text = io::Cursor::default();
            stream = stream.through(|source| Transcoder {
                source,
                decoder,
                text,
                line: 1,
                ended: false,
            });
        }
        with_line_feeds(stream)
    }

    fn guess_encoding(&self, encoding: &'static Encoding) {
        self.findings.guess(format!(
            "it is not UTF-8, and is taken to be {}; --encoding settles it",
            encoding.name()
        ));
    }
}

fn with_line_feeds(mut stream: Stream) -> Result<Stream> {
    let head = stream.head()?;
    if !head.contains(&b'\n') && head.trim_ascii_end().contains(&b'\r') {
        stream = stream.through(|source| CarriageReturns {
            source,
            after_return: false,
        });
    }
    Ok(stream)
}

/// Unlike the usual adapters, this refuses a malformed sequence rather than replacing it.
struct Transcoder<'a> {
    source: Stream<'a>,
    decoder: encoding_rs::Decoder,
    text: io::Cursor<Vec<u8>>,
    line: u64,
    ended: bool,
}

impl Read for Transcoder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64 && !self.ended {
            let units = self.source.head()?;
            self.ended = units.is_empty();
            let mut text = vec![0; units.len() * 3 + 16];
            let (outcome, read, written) = self
                .decoder
                .decode_to_utf8_without_replacement(units, &mut text, self.ended);
            self.source.consume(read);
            text.truncate(written);
            self.line += count_lines(&text);
            self.text = io::Cursor::new(text);
            if let DecoderResult::Malformed(..) = outcome {
                let name = self.source.name();
                let encoding = self.decoder.encoding().name();
                let message = format!("`{name}` line {}: the text is cut or not valid {encoding}", self.line);
                let hint = "name its encoding with --encoding, or save the file again, as UTF-8";
                return Err(Error::unreadable(message).with_hint(hint).into());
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
            let read = self.source.read(out)?;
            let mut kept = 0;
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

    /// As `learn`, but an encoding that was given has made the text UTF-8, and a guess is told.
    pub(crate) fn learn_for(&mut self, job: &Job, chunk: &[u8]) -> Self {
        if job.recipe.reading.encoding.is_some() {
            return Self::Utf8;
        }
        if self.learn(chunk) == Self::Windows1252 {
            job.guess_encoding(WINDOWS_1252);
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
            Err(_) if self == Self::Windows1252 => {
                Err("it is neither valid UTF-8 nor Windows-1252 text; name its --encoding")
            }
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
