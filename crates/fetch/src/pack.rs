//! Joins many small image files into one blob, so that they cost one digest, one table and one mapping.

use std::path::Path;
use std::sync::Arc;

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::{IMAGE_PACK_MAGIC, PackedImage};

use crate::progress::Progress;

pub(crate) struct Image {
    /// Its path below the folder.
    pub name: String,
    pub label: Option<usize>,
    pub size: u64,
}

#[derive(Clone)]
pub(crate) enum Pack {
    Listed(Arc<Path>, Arc<[Image]>),
    /// A manifest names it.
    Within(Arc<dyn PackedFolder>),
}

/// A folder whose packs are listed when one is first needed.
pub(crate) trait PackedFolder: Send + Sync {
    fn pack(&self, name: &str, progress: &Progress, cancel: &Cancel) -> Result<Pack>;

    /// The error for images that are not those of the manifest.
    fn changed(&self) -> Error;
}

impl Pack {
    pub(crate) fn size_of(images: &[Image]) -> u64 {
        let records = images
            .iter()
            .map(|image| (PackedImage::BYTES + image.name.len()) as u64 + image.size);
        IMAGE_PACK_MAGIC.len() as u64 + records.sum::<u64>()
    }
}
