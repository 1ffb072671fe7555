//! Decodes a JPEG no further down than is needed, and leaves its colour as it is stored.
//!
//! The library reads every header, and decodes whatever is not a sound baseline JPEG. Those, which are most, are decoded
//! here, because no library passes over the blocks beside a crop.

mod baseline;
mod huffman;
mod idct;
mod markers;

use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, PlaneInfo, RawImcuRowStatus};

use crate::decoded::Decoded;
use crate::flaw::{Flaw, damaged};
use crate::geometry::Rect;
use crate::{Mode, Size};

const END_OF_IMAGE: &[u8] = &[0xff, 0xd9];
/// The format's own limit. Ours is on the number of pixels.
const LONGEST_SIDE: usize = u16::MAX as usize;

pub(crate) struct Jpeg<'a> {
    pub size: Size,
    decoder: JpegDecoder<ZCursor<&'a [u8]>>,
    layout: Vec<PlaneInfo>,
    bytes: &'a [u8],
}

impl<'a> Jpeg<'a> {
    pub(crate) fn open(bytes: &'a [u8]) -> Result<Self, Flaw> {
        let options = DecoderOptions::default()
            .set_max_width(LONGEST_SIDE)
            .set_max_height(LONGEST_SIDE);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
        decoder.decode_headers().map_err(|cause| damaged("JPEG", cause))?;
        // Stray bytes between headers are harmless, but damaged pixels must not be passed over.
        decoder.set_options(decoder.options().set_strict_mode(true));
        let (width, height) = decoder.dimensions().unwrap_or_default();
        let layout = {
            let raw = decoder.raw_output();
            raw.layout()
                .zip(raw.num_components())
                .map(|(layout, count)| layout[..count].to_vec())
                .unwrap_or_default()
        };
        Ok(Self {
            size: Size { height, width },
            decoder,
            layout,
            bytes,
        })
    }

    fn chroma(&self) -> Option<(usize, usize)> {
        let sampling = |plane: &PlaneInfo| (plane.horizontal_sampling_factor, plane.vertical_sampling_factor);
        let [luma, blue, red] = self.layout.as_array()?.each_ref().map(sampling);
        let divides = blue == red && luma.0.is_multiple_of(blue.0) && luma.1.is_multiple_of(blue.1);
        (divides && self.decoder.input_colorspace() == Some(ColorSpace::YCbCr))
            .then(|| (luma.0 / blue.0, luma.1 / blue.1))
    }

    /// Whether it is grey, or YCbCr with one resolution for both colours, as nearly all are.
    pub(crate) fn is_planar(&self) -> bool {
        self.layout.len() == 1 || self.chroma().is_some()
    }

    /// Whether it is a whole baseline JPEG of a kind that every decoder takes.
    pub(crate) fn is_ordinary(&self) -> bool {
        let usual_colour = self.layout.len() == 1 || matches!(self.chroma(), Some((1, 1) | (2, 1) | (2, 2)));
        usual_colour && markers::Scan::read(self.bytes).is_some()
    }

    /// About how many bytes decoding takes for each pixel.
    pub(crate) fn bytes_a_pixel(&self) -> usize {
        if self.is_planar() && self.decoder.buffers_all_coefficients() == Some(false) {
            3
        } else {
            12
        }
    }

    pub(crate) fn exif(&self) -> Option<Vec<u8>> {
        self.decoder.exif().cloned()
    }

    pub(crate) fn planes(mut self, needed: Rect, mode: Mode, out: &mut Decoded) -> Result<(), Flaw> {
        let chroma = self.chroma().filter(|_| mode == Mode::Rgb);
        out.channels = if chroma.is_some() { 3 } else { 1 };
        out.chroma = chroma;
        if baseline::decode(self.bytes, self.size, needed, out).is_some() {
            return Ok(());
        }
        out.within = needed;
        let strides: Vec<usize> = self.layout.iter().map(|plane| plane.width).collect();
        let sizes = self.layout.iter().map(|plane| Size {
            height: plane.height,
            width: plane.width,
        });
        let mut unfilled: Vec<&mut [u8]> = out
            .planes
            .iter_mut()
            .zip(sizes)
            .map(|(out, size)| out.reset(size))
            .collect();
        // Colour is interpolated from one row further down.
        let bottom = needed.bottom() + chroma.map_or(0, |(_, down)| down);
        // A file that may have been cut is decoded to its end, so that no crop hides the damage.
        let spare_rows = if self.bytes.ends_with(END_OF_IMAGE) {
            self.size.height.saturating_sub(bottom)
        } else {
            0
        };
        let mut raw = self.decoder.raw_output();
        while unfilled[0].len() > spare_rows * strides[0] {
            let status = raw
                .decode_next_imcu_row(&mut unfilled, &strides)
                .map_err(|cause| damaged("JPEG", cause))?;
            let RawImcuRowStatus::RowReady { rows_written } = status else {
                return Err(damaged("JPEG", "it ends before its last row"));
            };
            for ((plane, rows), stride) in unfilled.iter_mut().zip(rows_written).zip(&strides) {
                let _filled = plane.split_off_mut(..rows * stride);
            }
        }
        Ok(())
    }

    /// For CMYK and the other rare kinds.
    pub(crate) fn rgb(mut self, out: &mut [u8]) -> Result<(), Flaw> {
        self.decoder.decode_into(out).map_err(|cause| damaged("JPEG", cause))
    }
}
