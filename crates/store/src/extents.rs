//! Parts of a user's files, read one after the other as if they were one file.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
pub struct Extent {
    pub path: PathBuf,
    pub bytes: Range<u64>,
}

/// It ends early where a file does.
pub(crate) struct Joined<'a> {
    /// What is left to read, the last first.
    parts: Vec<(&'a File, Range<u64>)>,
}

impl<'a> Joined<'a> {
    pub(crate) fn new(parts: impl DoubleEndedIterator<Item = (&'a File, Range<u64>)>) -> Self {
        let parts = parts.rev().filter(|(_, bytes)| !bytes.is_empty());
        Self { parts: parts.collect() }
    }
}

impl Read for Joined<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some((file, bytes)) = self.parts.last_mut() else {
            return Ok(0);
        };
        let most = (bytes.end - bytes.start).min(out.len() as u64) as usize;
        let len = file.read_at(&mut out[..most], bytes.start)?;
        bytes.start += len as u64;
        self.parts.pop_if(|(_, bytes)| bytes.is_empty());
        Ok(len)
    }
}
