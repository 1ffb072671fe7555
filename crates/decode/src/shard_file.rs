//! A file of a shard as a format reads it: as it arrives, or once it is whole.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;

use shardfeed_error::{Error, Result};

use crate::gunzip::Spare;
use crate::input::Input;
use crate::limits::BLOCK_BYTES;
use crate::meter::Meter;
use crate::pool::Share;
use crate::stream::Stream;

pub(crate) struct ShardFile<'a> {
    /// From the start, decompressed.
    pub stream: Stream<'a>,
    input: SharedInput<'a>,
}

#[derive(Clone)]
struct SharedInput<'a>(Rc<RefCell<&'a mut dyn Input>>);

impl Read for SharedInput<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(out)
    }
}

impl Spare for (SharedInput<'_>, &Share<'_>) {
    fn cores(&self) -> usize {
        self.1.cores()
    }

    fn at_hand(&self) -> Option<File> {
        let mut input = self.0.0.borrow_mut();
        input.is_whole().then(|| input.whole().ok()).flatten()
    }
}

impl<'a> ShardFile<'a> {
    pub(crate) fn open(input: &'a mut dyn Input, meter: &'a Meter<'a>, share: &'a Share) -> Result<Self> {
        let Self { mut stream, input } = Self::stored(input, meter);
        stream.spare = Some(Box::new((input.clone(), share)));
        let stream = stream.unpacked_by_magic()?;
        Ok(Self { stream, input })
    }

    /// For a piece, whose layout says whether it is compressed.
    pub(crate) fn stored(input: &'a mut dyn Input, meter: &'a Meter<'a>) -> Self {
        let input = SharedInput(Rc::new(RefCell::new(input)));
        let stream = Stream::stored(input.clone(), meter);
        Self { stream, input }
    }

    /// Waits for all of the file, for a format that reads it out of order or twice.
    pub(crate) fn read_whole<T>(self, read: impl FnOnce(&Seekable) -> Result<T>) -> Result<T> {
        let meter = self.stream.meter;
        drop(self.stream);
        let file = FileAt::new(self.input.0.borrow_mut().whole()?).map_err(|cause| meter.failed(cause))?;
        let whole = Seekable { file, meter };
        let outcome = read(&whole)?;
        meter.reach(whole.len());
        Ok(outcome)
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
    pub(crate) fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            len: file.metadata()?.len(),
            file: Arc::new(file),
            position: 0,
        })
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
        let failed = |cause| {
            Error::io(
                format_args!("unpack `{}` into a temporary file", self.meter.name),
                cause,
            )
        };
        let mut copy = tempfile::tempfile().map_err(failed)?;
        let mut bytes = Vec::new();
        while stream.append(&mut bytes, BLOCK_BYTES)? > 0 {
            copy.write_all(&bytes).map_err(failed)?;
            bytes.clear();
        }
        FileAt::new(copy).map_err(failed)
    }

    /// Reports that `done` of `all` parts are decoded.
    pub(crate) fn reach(&self, done: usize, all: usize) {
        self.meter
            .reach((self.file.len as f64 * done as f64 / all.max(1) as f64) as u64);
    }
}
