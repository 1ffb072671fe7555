//! The blob that a media folder's files are joined into: the magic, and for each file a head, its name and its bytes.
//!
//! Metadata is apart, in a companion: an Arrow stream with a row for each sample of the pack. A sample may have several
//! files, which follow each other, and one with no name stands for a null.

use shardfeed_error::{Error, Result};

pub const IMAGE_PACK_MAGIC: &[u8] = b"\x89shardfeed-images-1\n";
pub const IMAGE_PACK_EXTENSION: &str = "images";
pub const PACK_ROWS_EXTENSION: &str = "images-rows";
/// The column of files' names, which a pack gives only when it is asked for.
pub const PATH_COLUMN: &str = "path";
const NO_LABEL: u32 = u32::MAX;
const MAX_IMAGE_BYTES: u64 = 256 << 20;

/// torchvision's, so that the samples are numbered alike. A file's content decides how it is decoded.
const IMAGES: [&str; 9] = ["jpg", "jpeg", "png", "ppm", "bmp", "pgm", "tif", "tiff", "webp"];
const SOUNDS: [&str; 15] = [
    "wav", "wave", "flac", "mp3", "ogg", "oga", "opus", "au", "snd", "aif", "aiff", "m4a", "aac", "caf", "sph",
];
const VIDEOS: [&str; 9] = ["mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "wmv"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MediaKind {
    Image,
    Audio,
    Video,
    Other,
}

impl MediaKind {
    pub fn of(name: &str) -> Self {
        let extension = name.rsplit_once('.').unwrap_or_default().1;
        let is_among = |known: &[&str]| known.iter().any(|known| extension.eq_ignore_ascii_case(known));
        if is_among(&IMAGES) {
            Self::Image
        } else if is_among(&SOUNDS) {
            Self::Audio
        } else if is_among(&VIDEOS) {
            Self::Video
        } else {
            Self::Other
        }
    }

    pub fn column(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Audio => "audio",
            Self::Video => "video",
            Self::Other => "file",
        }
    }
}

/// Whether the file is a pack's metadata.
pub fn is_pack_rows(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, end)| end == PACK_ROWS_EXTENSION)
}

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
                "the file `{name}` is larger than the limit of {} MiB",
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
