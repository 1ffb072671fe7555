//! Tells an image's format by its content, and decodes the part that is needed into planes.

use std::io::Cursor;

use crate::color::gray;
use crate::jpeg::Jpeg;
use crate::plane::Plane;
use crate::route::Rect;
use crate::{Flaw, Mode, Size};

/// The planes of an image as it is stored.
#[derive(Default)]
pub(crate) struct Decoded {
    pub planes: [Plane; 3],
    /// 1 or 3.
    pub channels: usize,
    /// Where the needed part lies, in the first plane.
    pub within: Rect,
    /// Set if the planes are Y, Cb and Cr: how many of the first plane's pixels the others' cover, across and down.
    pub chroma: Option<(usize, usize)>,
    interleaved: Vec<u8>,
}

/// An image whose header has been read.
pub(crate) enum Opened<'a> {
    Jpeg(Box<Jpeg<'a>>),
    Png(Box<png::Reader<Cursor<&'a [u8]>>>),
    WebP(Box<image_webp::WebPDecoder<Cursor<&'a [u8]>>>),
}

pub(crate) fn damaged(format: &str, cause: impl std::fmt::Display) -> Flaw {
    format!("is cut short or is not a valid {format}: {}", cause.to_string().trim())
}

impl<'a> Opened<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Result<Self, Flaw> {
        match bytes {
            [0xff, 0xd8, 0xff, ..] => Jpeg::open(bytes).map(|jpeg| Self::Jpeg(Box::new(jpeg))),
            [0x89, b'P', b'N', b'G', ..] => {
                let mut decoder = png::Decoder::new(Cursor::new(bytes));
                decoder.set_transformations(png::Transformations::normalize_to_color8());
                decoder.set_ignore_text_chunk(true);
                decoder.set_ignore_iccp_chunk(true);
                decoder.read_info().map(|png| Self::Png(Box::new(png))).map_err(|cause| damaged("PNG", cause))
            }
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => {
                let webp = image_webp::WebPDecoder::new(Cursor::new(bytes));
                webp.map(|webp| Self::WebP(Box::new(webp))).map_err(|cause| damaged("WebP", cause))
            }
            [] => Err("is empty".into()),
            _ => Err(format!(
                "is not a JPEG, PNG or WebP: it begins with `{}`",
                bytes[..bytes.len().min(12)].escape_ascii()
            )),
        }
    }

    pub(crate) fn size(&self) -> Size {
        let (width, height) = match self {
            Self::Jpeg(jpeg) => return jpeg.size,
            Self::Png(png) => png.info().size(),
            Self::WebP(webp) => webp.dimensions(),
        };
        Size { height: height as usize, width: width as usize }
    }

    pub(crate) fn decode(self, needed: Rect, mode: Mode, out: &mut Decoded) -> Result<(), Flaw> {
        let size = self.size();
        let samples = match self {
            Self::Jpeg(jpeg) if jpeg.is_planar() => return jpeg.planes(needed, mode, out),
            Self::Jpeg(jpeg) => jpeg.rgb(out.interleaved(size, 3)).map(|()| 3)?,
            Self::Png(mut png) => {
                let samples = png.output_color_type().0.samples();
                let frame = png.next_frame(out.interleaved(size, samples)).map_err(|cause| damaged("PNG", cause))?;
                if (frame.width as usize, frame.height as usize) != (size.width, size.height) {
                    return Err(damaged("PNG", "its first frame is smaller than the image"));
                }
                samples
            }
            Self::WebP(mut webp) => {
                let samples = if webp.has_alpha() { 4 } else { 3 };
                webp.read_image(out.interleaved(size, samples)).map_err(|cause| damaged("WebP", cause))?;
                samples
            }
        };
        out.separate(size, samples, needed, mode);
        Ok(())
    }
}

impl Decoded {
    fn interleaved(&mut self, size: Size, samples: usize) -> &mut [u8] {
        self.interleaved.clear();
        self.interleaved.resize(size.pixels() * samples, 0);
        &mut self.interleaved
    }

    /// A pixel has one sample or three, and perhaps an alpha, which is dropped.
    fn separate(&mut self, size: Size, samples: usize, needed: Rect, mode: Mode) {
        let channels = if samples < 3 { 1 } else { mode.channels() };
        (self.channels, self.within, self.chroma) = (channels, Rect::whole(needed.size), None);
        for (channel, plane) in self.planes[..channels].iter_mut().enumerate() {
            let rows = self.interleaved.chunks_exact(size.width * samples).skip(needed.top);
            for (row, out) in rows.zip(plane.reset(needed.size).chunks_exact_mut(needed.size.width)) {
                let pairs = row[needed.left * samples..].chunks_exact(samples).zip(out);
                if samples >= 3 && channels == 1 {
                    pairs.for_each(|(pixel, out)| *out = gray(pixel[0], pixel[1], pixel[2]));
                } else {
                    pairs.for_each(|(pixel, out)| *out = pixel[channel]);
                }
            }
        }
    }

    /// Takes pixels that are stored raw, channel after channel.
    pub(crate) fn adopt(&mut self, pixels: &[u8], size: Size, needed: Rect) {
        (self.channels, self.within, self.chroma) = (pixels.len() / size.pixels(), needed, None);
        for (plane, channel) in self.planes.iter_mut().zip(pixels.chunks_exact(size.pixels())) {
            plane.reset(size).copy_from_slice(channel);
        }
    }
}
