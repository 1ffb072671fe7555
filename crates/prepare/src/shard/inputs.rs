//! A shard's file as the decoder reads it. What has been read counts towards the progress.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::Ordering::Relaxed;

use shardfeed_decode::Input;
use shardfeed_error::Result;
use shardfeed_fetch::Arriving;
use shardfeed_store::Blob;

use crate::activity::Activity;

/// A download in progress.
pub(super) struct Follower<'a>(Metered<'a, Arriving>);

/// A blob that is here.
pub(super) struct BlobInput<'a> {
    blob: &'a Blob,
    content: Metered<'a, Box<dyn Read + Send + 'a>>,
}

struct Metered<'a, R> {
    reader: R,
    activity: &'a Activity,
    read: u64,
}

impl<'a> Follower<'a> {
    pub(super) fn new(arriving: Arriving, activity: &'a Activity) -> Self {
        Self(Metered::new(arriving, activity))
    }
}

impl Read for Follower<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Input for Follower<'_> {
    fn whole(&mut self) -> Result<File> {
        self.0.reader.whole()
    }

    fn is_whole(&self) -> bool {
        self.0.reader.is_whole()
    }
}

impl<'a> BlobInput<'a> {
    pub(super) fn new(blob: &'a Blob, activity: &'a Activity) -> Self {
        let content = Metered::new(Box::new(blob.content()) as Box<dyn Read + Send>, activity);
        Self { blob, content }
    }
}

impl Read for BlobInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.content.read(buffer)
    }
}

impl Input for BlobInput<'_> {
    fn whole(&mut self) -> Result<File> {
        self.blob.reader()?.whole()
    }

    fn is_whole(&self) -> bool {
        true
    }
}

impl<'a, R: Read> Metered<'a, R> {
    fn new(reader: R, activity: &'a Activity) -> Self {
        Self {
            reader,
            activity,
            read: 0,
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.read += count as u64;
        self.activity.bytes_being_decoded.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl<R> Drop for Metered<'_, R> {
    fn drop(&mut self) {
        self.activity.bytes_being_decoded.fetch_sub(self.read, Relaxed);
    }
}
