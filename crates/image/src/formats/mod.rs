//! Tells an image's format by its content, and decodes the part that is needed into planes.

mod header;
mod jpeg;
mod other;
mod png;
pub(crate) mod stored;

use std::io::Cursor;

use self::header::Header;
pub use self::header::Quirk;
use self::jpeg::Jpeg;
use self::other::Other;
use self::png::Png;
use crate::decoded::{Decoded, Pixels};
use crate::flaw::{Flaw, catch_damage, damaged};
use crate::geometry::{Rect, Size, Turn};
use crate::options::{Decode, Mode};
use crate::program::{Program, Subject};

/// A GPU decodes whole images, so it gets none that is larger than this.
const MAX_DEVICE_PIXELS: usize = 1 << 24;
/// The sides that its hardware decoder takes.
const DEVICE_SIDES: std::ops::RangeInclusive<usize> = 16..=16_384;
/// Four samples as they are decoded, and three planes.
const INTERLEAVED_BYTES_A_PIXEL: usize = 8;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Encoded(&'a [u8]),
    /// A cell of a column that has an `image_size`.
    Stored(&'a [u8]),
    /// One channel or three, one after the other.
    Raw(&'a [u8], Size),
}

enum Content<'a> {
    Jpeg(Box<Jpeg<'a>>),
    Png(Box<Png<'a>>),
    WebP(Box<image_webp::WebPDecoder<Cursor<&'a [u8]>>>),
    Other(Other<'a>),
    Planes(&'a [u8]),
}

/// An image whose header has been read.
pub struct Image<'a> {
    content: Content<'a>,
    pub(crate) header: Header,
    pub(crate) decode: Decode,
}

pub(crate) fn check_size(is: &str, size: Size, max_pixels: usize) -> Result<(), Flaw> {
    match size.pixels() {
        0 => Err("has no pixels".to_owned()),
        pixels if pixels > max_pixels => Err(format!("{is} {size}, past the limit of {max_pixels} pixels")),
        _ => Ok(()),
    }
}

fn open_encoded(bytes: &[u8], mode: Mode) -> Result<(Header, Content<'_>), Flaw> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => {
            let png = Png::open(bytes, mode)?;
            Ok((png.header(), Content::Png(Box::new(png))))
        }
        [] => Err("is empty".into()),
        _ if mode == Mode::Label => Err("is not a PNG, which mode=\"LABEL\" needs".into()),
        [0xff, 0xd8, 0xff, ..] => {
            let jpeg = Jpeg::open(bytes)?;
            Ok((Header::new(jpeg.size, jpeg.exif()), Content::Jpeg(Box::new(jpeg))))
        }
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => {
            let mut webp = image_webp::WebPDecoder::new(Cursor::new(bytes)).map_err(|cause| damaged("WebP", cause))?;
            let (width, height) = webp.dimensions();
            let size = Size {
                height: height as usize,
                width: width as usize,
            };
            // The chunk states its own length, which is allocated before it is read.
            webp.set_memory_limit(bytes.len());
            let exif = webp.exif_metadata().ok().flatten();
            webp.set_memory_limit(usize::MAX);
            Ok((Header::new(size, exif), Content::WebP(Box::new(webp))))
        }
        _ => Other::open(bytes).map(|(header, other)| (header, Content::Other(other))),
    }
}

impl<'a> Image<'a> {
    pub fn open(source: Source<'a>, decode: Decode) -> Result<Self, Flaw> {
        let (header, content) = match source {
            Source::Encoded(bytes) => catch_damage(|| open_encoded(bytes, decode.mode))?,
            Source::Stored(cell) => stored::read(cell).map(|(header, planes)| (header, Content::Planes(planes)))?,
            Source::Raw(planes, size) => (Header::new(size, None), Content::Planes(planes)),
        };
        check_size("is", header.original, decode.max_pixels)?;
        Ok(Self {
            content,
            header,
            decode,
        })
    }

    fn turn(&self) -> Turn {
        if self.decode.apply_exif_orientation {
            Turn::of_exif(self.header.orientation)
        } else {
            Turn::default()
        }
    }

    /// As the steps see it.
    pub fn size(&self) -> Size {
        self.turn().size(self.header.size)
    }

    /// As they would see it without `image_size`.
    pub fn original_size(&self) -> Size {
        self.turn().size(self.header.original)
    }

    /// A program with no steps yet.
    pub fn program(&self, subject: Subject) -> Program {
        Program::new(self.header.size, self.turn(), subject)
    }

    pub fn quirk(&self) -> Option<Quirk> {
        let Decode {
            mode,
            apply_exif_orientation,
            ..
        } = self.decode;
        if self.header.has_palette && mode == Mode::Gray {
            Some(Quirk::Palette)
        } else if self.header.is_deep_gray && mode != Mode::Label {
            Some(Quirk::Deep)
        } else {
            (self.header.orientation != 1 && !apply_exif_orientation).then_some(Quirk::Turned)
        }
    }

    /// Its size as it is stored, if a GPU can be trusted with it.
    pub fn size_for_device(&self) -> Option<Size> {
        let Content::Jpeg(jpeg) = &self.content else {
            return None;
        };
        let size = self.header.size;
        let fits = [size.height, size.width].iter().all(|side| DEVICE_SIDES.contains(side));
        (fits && size.pixels() <= MAX_DEVICE_PIXELS && jpeg.is_ordinary()).then_some(size)
    }

    pub(crate) fn bytes_to_decode(&self) -> usize {
        let each = match &self.content {
            Content::Jpeg(jpeg) => jpeg.bytes_a_pixel(),
            Content::Png(_) | Content::WebP(_) => INTERLEAVED_BYTES_A_PIXEL,
            Content::Other(other) => other.bytes_a_pixel() + INTERLEAVED_BYTES_A_PIXEL,
            Content::Planes(_) => 0,
        };
        each * self.header.size.pixels()
    }

    pub(crate) fn pixels<'b>(self, needed: Rect, out: &'b mut Decoded) -> Result<Pixels<'b>, Flaw>
    where
        'a: 'b,
    {
        let size = self.header.size;
        let mode = self.decode.mode;
        match self.content {
            Content::Planes(planes) => return Ok(Pixels::raw(planes, size, needed)),
            Content::Png(png) => png.decode(needed, mode, out)?,
            Content::Jpeg(jpeg) if jpeg.is_planar() => jpeg.planes(needed, mode, out)?,
            Content::Jpeg(jpeg) => {
                jpeg.rgb(out.interleaved(size.pixels() * 3))?;
                out.separate(size, 3, needed, mode);
            }
            Content::Other(other) => other.decode(size, needed, mode, out)?,
            Content::WebP(mut webp) => {
                let samples = if webp.has_alpha() { 4 } else { 3 };
                webp.read_image(out.interleaved(size.pixels() * samples))
                    .map_err(|cause| damaged("WebP", cause))?;
                out.separate(size, samples, needed, mode);
            }
        }
        Ok(out.pixels())
    }
}
