//! The blob that an image folder's files are joined into: the magic, and for each image a head, its name and its bytes.

use shardfeed_error::{Error, Result};

pub const IMAGE_PACK_MAGIC: &[u8] = b"\x89shardfeed-images-1\n";
pub const IMAGE_PACK_EXTENSION: &str = "images";
const NO_LABEL: u32 = u32::MAX;
const MAX_IMAGE_BYTES: u64 = 256 << 20;

/// Stored as three little-endian 32-bit numbers.
#[derive(Debug, Clone, Copy)]
pub struct PackedImage {
    pub name_len: u32,
    pub label: Option<u32>,
    pub size: u32,
}

impl PackedImage {
    pub const BYTES: usize = 12;

    pub fn new(name: &str, label: Option<usize>, size: u64) -> Result<Self> {
        if size > MAX_IMAGE_BYTES {
            let message = format!(
                "the image `{name}` is larger than the limit of {} MiB",
                MAX_IMAGE_BYTES >> 20
            );
            return Err(Error::unreadable(message).with_hint("move it out of the folder"));
        }
        Ok(Self {
            name_len: name.len() as u32,
            label: label.map(|label| label as u32),
            size: size as u32,
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [self.name_len, self.label.unwrap_or(NO_LABEL), self.size]
            .map(u32::to_le_bytes)
            .concat()
    }

    /// `None` if it is cut short or past the limit.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let [name_len, label, size] = bytes.as_chunks().0.as_array()?.map(u32::from_le_bytes);
        let label = Some(label).filter(|label| *label != NO_LABEL);
        (u64::from(name_len.max(size)) <= MAX_IMAGE_BYTES).then_some(Self { name_len, label, size })
    }
}
