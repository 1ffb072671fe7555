//! Cuts text into chunks of whole rows, so that threads can parse them apart. The cuts depend on the bytes alone.

use shardfeed_error::{Error, Result};

use crate::job::Job;
use crate::limits::{BLOCK_BYTES, MAX_ROW_BYTES};
use crate::rows::Part;
use crate::stream::Stream;

pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    /// The number of its first line, from 1.
    pub line: u64,
    pub is_last: bool,
    /// Lines past the limit that were left out just before it.
    pub skipped_before: u64,
}

impl Chunk {
    /// Each line's number and bytes, less its LF or CRLF.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.bytes[..];
        (self.line..).map_while(move |number| {
            let end = match rest.first()? {
                b'\n' => 0,
                _ => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
            };
            let line = &rest[..end];
            rest = rest.get(end + 1..).unwrap_or_default();
            Some((number, line.strip_suffix(b"\r").unwrap_or(line)))
        })
    }
}

pub(crate) fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// Where the first `count` lines end, or else the bytes do.
pub(crate) fn after_lines(bytes: &[u8], count: u64) -> usize {
    let Some(last) = count.checked_sub(1) else { return 0 };
    memchr::memchr_iter(b'\n', bytes)
        .nth(last as usize)
        .map_or(bytes.len(), |at| at + 1)
}

pub(crate) struct Chunker<'a> {
    stream: Stream<'a>,
    /// The start of a row that the last chunk did not hold in full.
    rest: Vec<u8>,
    line: u64,
    ended: bool,
    skips_long_lines: bool,
    /// Lines past the limit that were left out.
    skipped: u64,
    /// Those of them that no chunk has followed yet.
    skipped_last: u64,
}

impl<'a> Chunker<'a> {
    pub(crate) fn new(stream: Stream<'a>) -> Self {
        Self {
            stream,
            rest: Vec::new(),
            line: 1,
            ended: false,
            skips_long_lines: false,
            skipped: 0,
            skipped_last: 0,
        }
    }

    /// For rows that are lines, so that one past the limit is a bad row like any other.
    pub(crate) fn of_lines(job: &Job, stream: Stream<'a>) -> Self {
        Self {
            skips_long_lines: job.recipe.skips_bad_rows(),
            ..Self::new(stream)
        }
    }

    /// Drops `bytes` and the rest of their line.
    fn skip_line(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        *bytes = Vec::new();
        while !self.ended && !bytes.contains(&b'\n') {
            bytes.clear();
            self.ended = self.stream.append(bytes, BLOCK_BYTES)? < BLOCK_BYTES;
        }
        bytes.drain(..after_lines(bytes, 1));
        self.line += 1;
        self.skipped += 1;
        self.skipped_last += 1;
        Ok(())
    }

    /// Adds the lines that were left out to what all the chunks came to.
    pub(crate) fn count_skipped(&self, part: &mut Part) {
        part.skipped += self.skipped;
        part.source_rows += self.skipped_last;
    }

    pub(crate) fn next_lines(&mut self) -> Result<Option<Chunk>> {
        self.next(|bytes, _| Ok(memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1)))
    }

    /// `whole_rows` is given bytes that start at a row, and their first line's number. It says how many of the bytes
    /// are whole rows. It is not asked about the last chunk.
    pub(crate) fn next(&mut self, mut whole_rows: impl FnMut(&[u8], u64) -> Result<usize>) -> Result<Option<Chunk>> {
        let mut bytes = Vec::with_capacity(self.rest.len() + BLOCK_BYTES);
        bytes.append(&mut self.rest);
        while !self.ended {
            if bytes.len() > MAX_ROW_BYTES && self.skips_long_lines && !bytes.contains(&b'\n') {
                self.skip_line(&mut bytes)?;
                continue;
            }
            if bytes.len() > MAX_ROW_BYTES {
                let name = self.stream.name();
                let limit = MAX_ROW_BYTES >> 20;
                let message = format!(
                    "`{name}` line {}: the row is longer than the limit of {limit} MiB",
                    self.line
                );
                return Err(
                    Error::unreadable(message).with_hint("check the file's format and quotes, or split the row")
                );
            }
            // Growing by a share keeps the scanning of a long row linear.
            let more = (bytes.len() / 4).max(BLOCK_BYTES).min(MAX_ROW_BYTES + 1 - bytes.len());
            self.ended = self.stream.append(&mut bytes, more)? < more;
            if !self.ended
                && let len @ 1.. = whole_rows(&bytes, self.line)?
            {
                self.rest = bytes.split_off(len);
                break;
            }
        }
        let line = self.line;
        self.line += count_lines(&bytes);
        Ok((!bytes.is_empty()).then(|| Chunk {
            bytes,
            line,
            is_last: self.ended,
            skipped_before: std::mem::take(&mut self.skipped_last),
        }))
    }
}
