//! Finds the rows of JSON whose rows are not lines. Only brackets and quotes are followed; the parser checks the rest.

use std::ops::Range;

use shardfeed_error::{Error, Result};

use crate::formats::chunks::{Chunk, Chunker, count_lines};
use crate::job::Job;

const MOST_KEYS_NAMED: usize = 50;

pub(super) struct Frame {
    pub bytes: Range<usize>,
    pub line: u64,
}

/// What may come next, between rows.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    /// Not in an array: objects follow one another.
    Object,
    Opening,
    FirstItem,
    Item,
    Comma,
    Nothing,
    /// Under `field`: an object that holds the rows.
    Holder,
    /// One of its members, or its end.
    Member,
}

pub(super) struct Framer<'a> {
    /// The key whose value is the array.
    field: Option<&'a str>,
    /// The keys of the current holder so far.
    keys: Vec<String>,
    expect: Expect,
    /// Where the last scan stopped.
    line: u64,
}

impl<'a> Framer<'a> {
    pub(super) fn array() -> Self {
        Self {
            field: None,
            keys: Vec::new(),
            expect: Expect::Opening,
            line: 1,
        }
    }

    pub(super) fn objects() -> Self {
        Self {
            expect: Expect::Object,
            ..Self::array()
        }
    }

    pub(super) fn field(key: &'a str) -> Self {
        Self {
            field: Some(key),
            expect: Expect::Holder,
            ..Self::array()
        }
    }

    pub(super) fn is_of_objects(&self) -> bool {
        self.expect == Expect::Object
    }

    pub(super) fn next(&mut self, job: &Job, chunks: &mut Chunker) -> Result<Option<(Chunk, Vec<Frame>)>> {
        let mut frames = Vec::new();
        let chunk = chunks.next(|bytes, line| self.scan(job, bytes, line, &mut frames))?;
        let is_whole = match &chunk {
            Some(Chunk { is_last: false, .. }) => return Ok(chunk.map(|chunk| (chunk, frames))),
            Some(chunk) => self.scan(job, &chunk.bytes, chunk.line, &mut frames)? == chunk.bytes.len(),
            None => true,
        };
        if !is_whole || !matches!(self.expect, Expect::Object | Expect::Nothing | Expect::Holder) {
            return Err(broken(
                job,
                self.line,
                "the JSON is cut short, or a bracket or quote is never closed",
            ));
        }
        Ok(chunk.map(|chunk| (chunk, frames)))
    }

    /// Adds the whole rows at the start of `bytes` to `frames`, and says how many bytes it is done with.
    fn scan(&mut self, job: &Job, bytes: &[u8], line: u64, frames: &mut Vec<Frame>) -> Result<usize> {
        let mut at = 0;
        self.line = line;
        while let Some(&byte) = bytes.get(at) {
            let (len, expect) = match (self.expect, byte) {
                (expect, b' ' | b'\t' | b'\r' | b'\n') => (1, expect),
                (Expect::Opening, b'[') => (1, Expect::FirstItem),
                (Expect::FirstItem | Expect::Comma, b']') if self.field.is_some() => (1, Expect::Member),
                (Expect::FirstItem | Expect::Comma, b']') => (1, Expect::Nothing),
                (Expect::Holder | Expect::Member, _) => match self.step_in_holder(job, &bytes[at..])? {
                    Some(step) => step,
                    None => break,
                },
                (Expect::Comma, b',') => (1, Expect::Item),
                (Expect::Comma, _) => return Err(broken(job, self.line, "expected `,` or `]` after a row")),
                (Expect::Nothing | Expect::Opening, _) => {
                    return Err(broken(
                        job,
                        self.line,
                        "more follows the array; each line of JSON Lines must be an object",
                    ));
                }
                (_, b',' | b']' | b'}') => return Err(broken(job, self.line, "expected a row")),
                (expect, _) => {
                    let Some(len) = value_len(&bytes[at..]) else { break };
                    frames.push(Frame {
                        bytes: at..at + len,
                        line: self.line,
                    });
                    (
                        len,
                        if expect == Expect::Object {
                            expect
                        } else {
                            Expect::Comma
                        },
                    )
                }
            };
            self.line += if len == 1 {
                u64::from(byte == b'\n')
            } else {
                count_lines(&bytes[at..at + len])
            };
            self.expect = expect;
            at += len;
        }
        Ok(at)
    }

    /// Passes over what is not the field's array. `None` where that may go on past `bytes`.
    fn step_in_holder(&mut self, job: &Job, bytes: &[u8]) -> Result<Option<(usize, Expect)>> {
        let field = self.field.unwrap_or_default();
        let line = self.line;
        let refuse = |cause: String| {
            Err(job
                .error_at(line, cause)
                .with_hint("--field names the key of a list of rows"))
        };
        match (self.expect, bytes[0]) {
            (Expect::Holder, b'{') => return Ok(Some((1, Expect::Member))),
            (Expect::Holder, _) => return refuse(format!("expected an object with the key `{field}`")),
            (_, b',') => return Ok(Some((1, Expect::Member))),
            (_, b'}') if self.keys.iter().any(|key| key == field) => {
                self.keys.clear();
                return Ok(Some((1, Expect::Holder)));
            }
            (_, b'}') => {
                return refuse(format!(
                    "there is no key `{field}`; the keys are: {:.300}",
                    self.keys.join(", ")
                ));
            }
            _ => {}
        }
        let Some(key_len) = value_len(bytes) else {
            return Ok(None);
        };
        let key =
            serde_json::from_slice::<String>(&bytes[..key_len]).map_err(|_| broken(job, line, "expected a key"))?;
        let value = match bytes[key_len..].trim_ascii_start() {
            [] => return Ok(None),
            [b':', value @ ..] => value.trim_ascii_start(),
            _ => return Err(broken(job, line, "expected `:` after a key")),
        };
        let (len, expect) = match value.first() {
            None => return Ok(None),
            Some(b'[') if key == field => (1, Expect::FirstItem),
            Some(_) if key == field => return refuse(format!("`{field}` is not a list")),
            Some(_) => match value_len(value) {
                Some(len) => (len, Expect::Member),
                None => return Ok(None),
            },
        };
        if self.keys.len() < MOST_KEYS_NAMED || key == field {
            self.keys.push(key);
        }
        Ok(Some((bytes.len() - value.len() + len, expect)))
    }
}

fn broken(job: &Job, line: u64, cause: &str) -> Error {
    job.error_at(line, cause)
        .with_hint("fix the file, or write it again as JSON Lines, one object a line")
}

/// The length of the value that `bytes` open with, or `None` where it may go on past them.
pub(super) fn value_len(bytes: &[u8]) -> Option<usize> {
    if !matches!(bytes[0], b'{' | b'[' | b'"') {
        return bytes
            .iter()
            .position(|byte| matches!(byte, b',' | b']' | b'}' | b' ' | b'\t' | b'\r' | b'\n'));
    }
    let mut at = 0;
    let mut depth = 0usize;
    loop {
        match bytes.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
                if bytes[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}
