//! Where a shard's bytes come from: a download in progress, or a whole file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use shardfeed_error::{Cancel, Error, Result};

use crate::limits::BLOCK_BYTES;
use crate::stream::Stream;

/// A file's bytes from its start. `read` may block on a download in progress.
pub trait Input: Read + Send {
    /// Waits for all of the file, for formats that need to seek.
    fn whole(&mut self) -> Result<File>;
}

impl Input for &File {
    fn whole(&mut self) -> Result<File> {
        self.try_clone().map_err(|cause| Error::io("open a shard", cause))
    }
}

impl Input for File {
    fn whole(&mut self) -> Result<File> {
        (&*self).whole()
    }
}

/// Reports how far into a file decoding is. A byte counts once, however often it is read.
pub(crate) struct Meter<'a> {
    pub name: &'a str,
    pub cancel: &'a Cancel,
    progress: &'a AtomicU64,
    reached: AtomicU64,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(name: &'a str, progress: &'a AtomicU64, cancel: &'a Cancel) -> Self {
        Self { name, cancel, progress, reached: AtomicU64::new(0) }
    }

    pub(crate) fn reach(&self, position: u64) {
        let before = self.reached.fetch_max(position, Ordering::Relaxed);
        self.progress.fetch_add(position.saturating_sub(before), Ordering::Relaxed);
    }

    pub(crate) fn reached(&self) -> u64 {
        self.reached.load(Ordering::Relaxed)
    }

    pub(crate) fn failed(&self, cause: io::Error) -> Error {
        Error::io(format_args!("read `{}`", self.name), cause)
    }
}

/// Reads a file at a position of its own, since a descriptor's position is shared with its duplicates.
#[derive(Clone)]
pub(crate) struct FileAt {
    file: Arc<File>,
    pub position: u64,
    pub len: u64,
}

impl FileAt {
    fn new(file: File) -> io::Result<Self> {
        Ok(Self { len: file.metadata()?.len(), file: Arc::new(file), position: 0 })
    }
}

impl Read for FileAt {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(out, self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for FileAt {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.position)
    }
}

/// A file that has fully arrived.
pub(crate) struct Seekable<'a> {
    file: FileAt,
    meter: &'a Meter<'a>,
}

impl<'a> Seekable<'a> {
    pub(crate) fn new(input: &mut dyn Input, meter: &'a Meter<'a>) -> Result<Self> {
        Ok(Self { file: FileAt::new(input.whole()?).map_err(|cause| meter.failed(cause))?, meter })
    }

    pub(crate) fn len(&self) -> u64 {
        self.file.len
    }

    pub(crate) fn stream(&self) -> Result<Stream<'a>> {
        Stream::open(self.file.clone(), self.meter)
    }

    /// The file itself or, where it is compressed as a whole, a temporary copy that is not.
    pub(crate) fn unpacked(&self) -> Result<FileAt> {
        let mut stream = self.stream()?;
        if !stream.is_compressed() {
            return Ok(self.file.clone());
        }
        let failed = |cause| Error::io(format_args!("unpack `{}` into a temporary file", self.meter.name), cause);
        let (mut copy, mut bytes) = (tempfile::tempfile().map_err(failed)?, Vec::new());
        while stream.append(&mut bytes, BLOCK_BYTES)? > 0 {
            copy.write_all(&bytes).map_err(failed)?;
            bytes.clear();
        }
        FileAt::new(copy).map_err(failed)
    }

    /// Reports that `done` of `all` parts are decoded.
    pub(crate) fn reach(&self, done: usize, all: usize) {
        self.meter.reach((self.file.len as f64 * done as f64 / all.max(1) as f64) as u64);
    }

    pub(crate) fn finish(&self) {
        self.meter.reach(self.file.len);
    }
}
