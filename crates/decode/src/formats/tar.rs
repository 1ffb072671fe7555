//! Reads the members of a tar stream. A cut archive is an error, wherever it is cut.
//!
//! The `tar` crate takes the end of its input for the end mark, and reads a long name of any size into memory. So it
//! reads through a guard that sees what lies between members.

use std::cell::RefCell;
use std::io::{self, Read};

use shardfeed_error::{Error, Result};
use tar::{Entries, Entry, EntryType, Header};

use crate::damage::damaged;
use crate::limits::BLOCK_BYTES;
use crate::stream::Stream;

const RECORD: u64 = 512;
/// A member's headers, with its long names.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub(super) fn has_magic(head: &[u8]) -> bool {
    let Some(record) = head
        .get(..RECORD as usize)
        .filter(|record| record[257..].starts_with(b"ustar"))
    else {
        return false;
    };
    let stated = Header::from_byte_slice(record);
    let mut summed = stated.clone();
    summed.set_cksum();
    stated.cksum().is_ok_and(|sum| summed.cksum().ok() == Some(sum))
}

pub(super) struct Member {
    /// Where its bytes begin, once the archive is decompressed.
    pub offset: u64,
    pub name: String,
    pub size: u64,
    /// False for a link, a sparse file or a device.
    pub is_file: bool,
}

#[derive(Default)]
struct Progress {
    position: u64,
    /// Where the last member's bytes end, with their padding.
    member_end: u64,
    /// Where the first record after that lies which is not all zeros.
    header_start: Option<u64>,
}

struct Guard<'a> {
    stream: Stream<'a>,
    progress: &'a RefCell<Progress>,
}

/// Some writers leave out the version after `ustar`, and the crate would then pass over their long names.
fn complete_magic(record: &mut [u8]) {
    let header = Header::from_byte_slice(record);
    if header.as_ustar().is_none() && header.as_gnu().is_none() && has_magic(record) {
        let mut header = header.clone();
        header.as_mut_bytes()[257..265].copy_from_slice(b"ustar\x0000");
        header.set_cksum();
        record.copy_from_slice(header.as_bytes());
    }
}

impl Read for Guard<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut len = self.stream.read(out)?;
        let progress = &mut *self.progress.borrow_mut();
        if out.len() as u64 == RECORD && progress.position >= progress.member_end {
            while len < out.len()
                && let more @ 1.. = self.stream.read(&mut out[len..])?
            {
                len += more;
            }
            complete_magic(out);
        }
        let broken = |cause| Err(damaged(self.stream.name(), "tar", cause).into());
        if len == 0 && !out.is_empty() {
            match progress.position.checked_sub(progress.member_end) {
                None => return broken("it ends inside a member"),
                Some(zeros) if zeros < RECORD || progress.header_start.is_some() => {
                    return broken("it has no end mark");
                }
                // The padding after the mark need not be whole records.
                Some(zeros) => len = out.len().min((zeros.next_multiple_of(RECORD) - zeros) as usize),
            }
            out[..len].fill(0);
        }
        let of_member = progress.member_end.saturating_sub(progress.position).min(len as u64) as usize;
        if progress.header_start.is_none() && out[of_member..len].iter().any(|byte| *byte != 0) {
            progress.header_start = Some(progress.position);
        }
        progress.position += len as u64;
        if progress
            .header_start
            .is_some_and(|start| progress.position - start > MAX_HEADER_BYTES)
        {
            return broken("a name is past the limit of 1 MiB");
        }
        Ok(len)
    }
}

pub(super) struct Archive<'a, 's> {
    name: &'s str,
    entries: Entries<'a, Guard<'s>>,
    current: Option<Entry<'a, Guard<'s>>>,
    progress: &'s RefCell<Progress>,
}

pub(super) fn read<T>(stream: Stream, work: impl FnOnce(Archive) -> Result<T>) -> Result<T> {
    let name = stream.name();
    let progress = &RefCell::default();
    let mut archive = tar::Archive::new(Guard { stream, progress });
    // Archives may have been joined.
    archive.set_ignore_zeros(true);
    let entries = archive.entries().map_err(|cause| broken(name, &cause))?;
    work(Archive {
        name,
        entries,
        current: None,
        progress,
    })
}

impl Archive<'_, '_> {
    /// The next member that is not a folder.
    pub(super) fn next(&mut self) -> Result<Option<Member>> {
        while let Some(entry) = self.entries.next() {
            let mut entry = entry.map_err(|cause| broken(self.name, &cause))?;
            let kind = entry.header().entry_type();
            let stored = if kind.is_gnu_sparse() {
                entry.header().entry_size()
            } else {
                Ok(entry.size())
            };
            let size = stored.map_err(|cause| broken(self.name, &cause))?;
            self.begin_member(size);
            if kind.is_dir() || kind.is_pax_global_extensions() || kind == EntryType::new(b'V') {
                continue;
            }
            let name = String::from_utf8(entry.path_bytes().into_owned());
            let name = name.map_err(|_| damaged(self.name, "tar", "a member's name is not UTF-8"))?;
            let mut is_file = kind.is_file() || kind.is_contiguous();
            if is_file && let Some(records) = entry.pax_extensions().map_err(|cause| broken(self.name, &cause))? {
                for record in records {
                    let record = record.map_err(|cause| broken(self.name, &cause))?;
                    is_file &= !record.key_bytes().starts_with(b"GNU.sparse");
                }
            }
            let offset = entry.raw_file_position();
            self.current = is_file.then_some(entry);
            return Ok(Some(Member {
                offset,
                name,
                size,
                is_file,
            }));
        }
        Ok(None)
    }

    fn begin_member(&self, size: u64) {
        let progress = &mut *self.progress.borrow_mut();
        let padded = size.checked_next_multiple_of(RECORD).unwrap_or(u64::MAX);
        progress.member_end = progress.position.saturating_add(padded);
        progress.header_start = None;
    }

    /// Appends the bytes of the member that `next` gave, if it is a file.
    pub(super) fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let Some(mut entry) = self.current.take() else {
            return Ok(());
        };
        // A header may promise far more than the file holds, so memory follows the bytes.
        out.reserve(entry.size().min(BLOCK_BYTES as u64) as usize);
        entry
            .read_to_end(out)
            .map(drop)
            .map_err(|cause| broken(self.name, &cause))
    }
}

fn broken(name: &str, cause: &io::Error) -> Error {
    let shown = cause.to_string().escape_debug().to_string();
    Error::carried_by(cause).unwrap_or_else(|| damaged(name, "tar", format_args!("{shown:.200}")))
}
