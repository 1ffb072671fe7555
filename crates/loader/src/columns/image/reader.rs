//! Finds a row's image in a block.

use shardfeed_image::{Decode, Flaw, Image, Size, Source};
use shardfeed_table::{BYTES, cell};

use crate::block::Block;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    Encoded,
    /// Under `image_size`.
    Pixels,
    /// A uint8 tensor.
    Raw(Size),
}

/// Columns with equal readers share one decoding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Reader {
    pub input: usize,
    pub storage: Storage,
    pub decode: Decode,
}

impl Reader {
    pub(super) fn file<'a>(&self, block: &'a Block, row: usize) -> Option<&'a [u8]> {
        cell(&block.views[self.input].array, BYTES, row)
    }

    pub(super) fn open<'a>(&self, block: &'a Block, row: usize) -> Result<Image<'a>, Flaw> {
        let source = match self.storage {
            Storage::Encoded => self.file(block, row).map(Source::Encoded),
            Storage::Pixels => self.file(block, row).map(Source::Stored),
            Storage::Raw(size) => {
                let mut rows = block.views[self.input]
                    .memory
                    .chunks_exact(self.decode.mode.channels() * size.pixels());
                rows.nth(row).map(|planes| Source::Raw(planes, size))
            }
        };
        Image::open(source.ok_or("is missing")?, self.decode)
    }
}
