//! GIF, BMP, TIFF and PNM, which are too rare to need decoders of our own. Of several frames the first is taken.

use std::io::Cursor;

use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::header::Header;
use crate::decoded::Decoded;
use crate::flaw::{Flaw, damaged};
use crate::geometry::{Rect, Size};
use crate::options::Mode;

pub(super) struct Other<'a> {
    bytes: &'a [u8],
    format: ImageFormat,
    name: &'static str,
    color: ColorType,
}

impl<'a> Other<'a> {
    pub(super) fn open(bytes: &'a [u8]) -> Result<(Header, Self), Flaw> {
        let (format, name) = match image::guess_format(bytes) {
            Ok(format @ ImageFormat::Gif) => (format, "GIF"),
            Ok(format @ ImageFormat::Bmp) => (format, "BMP"),
            Ok(format @ ImageFormat::Tiff) => (format, "TIFF"),
            Ok(format @ ImageFormat::Pnm) => (format, "PNM"),
            _ => {
                let start = bytes[..bytes.len().min(12)].escape_ascii();
                return Err(format!(
                    "is not a JPEG, PNG, WebP, GIF, BMP, TIFF or PNM: it begins with `{start}`"
                ));
            }
        };
        let mut decoder = decoder(bytes, format, name)?;
        let (width, height) = decoder.dimensions();
        let color = decoder.color_type();
        if matches!(color, ColorType::Rgb32F | ColorType::Rgba32F) {
            return Err(format!("is a {name} of floats, which have no one meaning as bytes"));
        }
        let header = Header {
            orientation: decoder.orientation().map_or(1, |orientation| orientation.to_exif()),
            is_deep_gray: matches!(color, ColorType::L16 | ColorType::La16),
            ..Header::new(
                Size {
                    height: height as usize,
                    width: width as usize,
                },
                None,
            )
        };
        Ok((
            header,
            Self {
                bytes,
                format,
                name,
                color,
            },
        ))
    }

    pub(super) fn bytes_a_pixel(&self) -> usize {
        self.color.bytes_per_pixel().into()
    }

    pub(super) fn decode(self, size: Size, needed: Rect, mode: Mode, out: &mut Decoded) -> Result<(), Flaw> {
        let decoder = decoder(self.bytes, self.format, self.name)?;
        let image = DynamicImage::from_decoder(decoder).map_err(|cause| damaged(self.name, cause))?;
        let samples = usize::from(self.color.channel_count());
        out.interleaved = if self.bytes_a_pixel() == samples {
            image.into_bytes()
        } else {
            // As from a PNG, the high byte is kept.
            image
                .as_bytes()
                .as_chunks()
                .0
                .iter()
                .map(|sample| (u16::from_ne_bytes(*sample) >> 8) as u8)
                .collect()
        };
        out.separate(size, samples, needed, mode);
        Ok(())
    }
}

fn decoder(bytes: &[u8], format: ImageFormat, name: &str) -> Result<impl ImageDecoder, Flaw> {
    ImageReader::with_format(Cursor::new(bytes), format)
        .into_decoder()
        .map_err(|cause| damaged(name, cause))
}
