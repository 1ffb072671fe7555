//! Reads the members of a tar stream: ustar, with GNU and pax long names. A cut archive is an error, wherever it is cut.

use shardfeed_error::{Error, Result};

use crate::damaged;
use crate::limits::BLOCK_BYTES;
use crate::stream::Stream;

const RECORD: usize = 512;
/// A long name or a pax header.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;

pub(crate) fn has_magic(head: &[u8]) -> bool {
    head.first_chunk().is_some_and(|header: &[u8; RECORD]| header[257..].starts_with(b"ustar") && adds_up(header))
}

fn adds_up(header: &[u8; RECORD]) -> bool {
    let sum = |bytes: &[u8]| bytes.iter().map(|byte| u64::from(*byte)).sum::<u64>();
    number(&header[148..156]) == Some(sum(header) - sum(&header[148..156]) + sum(b"        "))
}

/// Octal or, with the top bit set, binary.
fn number(field: &[u8]) -> Option<u64> {
    if field[0] == 0x80 {
        return field[1..].iter().try_fold(0u64, |value, byte| Some(value.checked_mul(256)? + u64::from(*byte)));
    }
    u64::from_str_radix(str::from_utf8(until_nul(field)).ok()?.trim(), 8).ok()
}

fn until_nul(field: &[u8]) -> &[u8] {
    field.split(|byte| *byte == 0).next().unwrap_or_default()
}

pub(crate) struct Member {
    pub name: String,
    pub size: u64,
    /// False for a link, a sparse file or a device.
    pub is_file: bool,
}

pub(crate) struct Archive<'a> {
    stream: Stream<'a>,
    /// What is left of the last member, with its padding.
    unread: u64,
    scratch: Vec<u8>,
}

impl<'a> Archive<'a> {
    pub(crate) fn new(stream: Stream<'a>) -> Self {
        Self { stream, unread: 0, scratch: Vec::new() }
    }

    /// The next member that is not a folder.
    pub(crate) fn next(&mut self) -> Result<Option<Member>> {
        let (mut long_name, mut long_size, mut is_sparse) = (None, None, false);
        while let Some(header) = self.next_header()? {
            let size = number(&header[124..136]).ok_or_else(|| self.broken("a member has no size"))?;
            let kind = header[156];
            let size = if matches!(kind, b'L' | b'K' | b'x' | b'g') { size } else { long_size.take().unwrap_or(size) };
            self.unread =
                size.checked_next_multiple_of(RECORD as u64).ok_or_else(|| self.broken("a member is too large"))?;
            match kind {
                b'L' | b'x' if size > MAX_EXTENSION_BYTES => {
                    return Err(self.broken("a name is past the limit of 1 MiB"));
                }
                b'L' => long_name = Some(until_nul(&self.extension(size)?).to_vec()),
                b'x' => {
                    let records = self.extension(size)?;
                    for (key, value) in pax_records(&records).ok_or_else(|| self.broken("a pax header is malformed"))? {
                        match key {
                            b"path" => long_name = Some(value.to_vec()),
                            b"size" => long_size = str::from_utf8(value).ok().and_then(|size| size.parse().ok()),
                            _ => is_sparse |= key.starts_with(b"GNU.sparse"),
                        }
                    }
                }
                b'K' | b'g' | b'V' => {}
                b'5' => long_name = None,
                _ => {
                    let name = String::from_utf8(long_name.unwrap_or_else(|| short_name(&header)));
                    let name = name.map_err(|_| self.broken("a member's name is not UTF-8"))?;
                    return Ok(Some(Member { name, size, is_file: matches!(kind, b'0' | b'7' | 0) && !is_sparse }));
                }
            }
        }
        Ok(None)
    }

    /// Appends the bytes of the member that `next` gave.
    pub(crate) fn read(&mut self, size: usize, out: &mut Vec<u8>) -> Result<()> {
        self.unread -= size as u64;
        if self.stream.append(out, size)? < size { Err(self.broken("it ends inside a member")) } else { Ok(()) }
    }

    fn extension(&mut self, size: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(size as usize, &mut bytes).map(|()| bytes)
    }

    /// Reads on past an end mark, as archives may have been joined.
    fn next_header(&mut self) -> Result<Option<[u8; RECORD]>> {
        let mut scratch = std::mem::take(&mut self.scratch);
        while self.unread > 0 {
            scratch.clear();
            self.read(self.unread.min(BLOCK_BYTES as u64) as usize, &mut scratch)?;
        }
        let mut has_ended = false;
        let header = loop {
            scratch.clear();
            self.stream.append(&mut scratch, RECORD)?;
            match scratch.first_chunk() {
                Some(header) if *header == [0; RECORD] => has_ended = true,
                Some(header) if adds_up(header) => break Some(*header),
                Some(_) => return Err(self.broken("a member's header does not match its checksum")),
                None if has_ended && scratch.iter().all(|byte| *byte == 0) => break None,
                None => return Err(self.broken("it has no end mark")),
            }
        };
        self.scratch = scratch;
        Ok(header)
    }

    fn broken(&self, cause: &str) -> Error {
        damaged(self.stream.name(), "tar", cause)
    }
}

fn short_name(header: &[u8; RECORD]) -> Vec<u8> {
    // GNU's format keeps other things where ustar has the prefix.
    match (until_nul(&header[..100]), until_nul(&header[345..500])) {
        (name, prefix @ [_, ..]) if header[257..].starts_with(b"ustar\0") => [prefix, b"/", name].concat(),
        (name, _) => name.to_vec(),
    }
}

/// Each record is `LENGTH KEY=VALUE\n`, its length counting all of it.
fn pax_records(mut bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let space = memchr::memchr(b' ', bytes)?;
        let (record, rest) = bytes.split_at_checked(str::from_utf8(&bytes[..space]).ok()?.parse().ok()?)?;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let (key, value) = record.split_at(memchr::memchr(b'=', record)?);
        records.push((key, &value[1..]));
        bytes = rest;
    }
    Some(records)
}
