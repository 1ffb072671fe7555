//! Where a shard's bytes come from: a download in progress, or a whole file.

use std::fs::File;
use std::io::Read;

use shardfeed_error::{Error, Result};

/// A file's bytes from its start. `read` may block on a download in progress.
pub trait Input: Read + Send {
    /// Waits for all of the file, for formats that need to seek.
    fn whole(&mut self) -> Result<File>;

    /// Whether [`Input::whole`] is known not to wait.
    fn is_whole(&self) -> bool {
        false
    }
}

impl Input for &File {
    fn whole(&mut self) -> Result<File> {
        self.try_clone().map_err(|cause| Error::io("open a shard", cause))
    }

    fn is_whole(&self) -> bool {
        true
    }
}

impl Input for File {
    fn whole(&mut self) -> Result<File> {
        (&*self).whole()
    }

    fn is_whole(&self) -> bool {
        true
    }
}
