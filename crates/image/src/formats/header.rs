//! What is known of an image before its pixels are decoded.

use crate::geometry::Size;

/// A way in which the pixels that come out may not be what the user meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quirk {
    /// Its EXIF orientation is not applied.
    Turned,
    /// A palette's numbers become the luminance of their colours.
    Palette,
    /// Grey of 16 bits loses its low byte.
    Deep,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub size: Size,
    /// Before `image_size` shrank it.
    pub original: Size,
    /// EXIF's, from 1 to 8.
    pub orientation: u8,
    pub has_palette: bool,
    pub is_deep_gray: bool,
}

impl Header {
    pub(crate) fn new(size: Size, exif: Option<Vec<u8>>) -> Self {
        let orientation = exif.and_then(orientation).unwrap_or(1);
        Self {
            size,
            original: size,
            orientation,
            has_palette: false,
            is_deep_gray: false,
        }
    }
}

/// Cameras write many faulty fields, and one of those must not hide this one.
fn orientation(exif: Vec<u8>) -> Option<u8> {
    let tiff = exif.strip_prefix(b"Exif\0\0").map(<[u8]>::to_vec).unwrap_or(exif);
    let fields = exif::Reader::new().continue_on_error(true).read_raw(tiff);
    let fields = fields.or_else(|error| error.distill_partial_result(drop)).ok()?;
    let orientation = fields
        .get_field(exif::Tag::Orientation, exif::In::PRIMARY)?
        .value
        .get_uint(0)?;
    (1..=8).contains(&orientation).then_some(orientation as u8)
}
