//! PNG, as colours or as the numbers that it stores.

use std::io::Cursor;

use png::{BitDepth, ColorType, Transformations};

use super::header::Header;
use crate::decoded::Decoded;
use crate::flaw::{Flaw, damaged};
use crate::geometry::{Rect, Size};
use crate::options::Mode;

pub(super) struct Png<'a>(png::Reader<Cursor<&'a [u8]>>);

impl<'a> Png<'a> {
    pub(super) fn open(bytes: &'a [u8], mode: Mode) -> Result<Self, Flaw> {
        let mut decoder = png::Decoder::new(Cursor::new(bytes));
        if mode != Mode::Label {
            decoder.set_transformations(Transformations::normalize_to_color8());
        }
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        decoder.read_info().map(Self).map_err(|cause| damaged("PNG", cause))
    }

    fn size(&self) -> Size {
        Size {
            height: self.0.info().height as usize,
            width: self.0.info().width as usize,
        }
    }

    pub(super) fn header(&self) -> Header {
        let info = self.0.info();
        Header {
            has_palette: info.color_type == ColorType::Indexed,
            is_deep_gray: info.color_type == ColorType::Grayscale && info.bit_depth == BitDepth::Sixteen,
            ..Header::new(self.size(), info.exif_metadata.as_deref().map(<[u8]>::to_vec))
        }
    }

    pub(super) fn decode(mut self, needed: Rect, mode: Mode, out: &mut Decoded) -> Result<(), Flaw> {
        let size = self.size();
        let len = self
            .0
            .output_buffer_size()
            .ok_or_else(|| damaged("PNG", "it is too large"))?;
        let frame = self
            .0
            .next_frame(out.interleaved(len))
            .map_err(|cause| damaged("PNG", cause))?;
        if (frame.width as usize, frame.height as usize) != (size.width, size.height) {
            return Err(damaged("PNG", "its first frame is smaller than the image"));
        }
        if mode == Mode::Label {
            return separate_numbers(&frame, needed, out);
        }
        out.separate(size, frame.color_type.samples(), needed, mode);
        Ok(())
    }
}

/// Into a plane of low bytes and one of high bytes. Grey that was saved as colour is taken too.
fn separate_numbers(frame: &png::OutputInfo, needed: Rect, out: &mut Decoded) -> Result<(), Flaw> {
    let bits = frame.bit_depth as usize;
    let samples = frame.color_type.samples();
    let sample = |row: &[u8], at: usize| match bits {
        16 => u16::from_be_bytes([row[2 * at], row[2 * at + 1]]),
        8 => u16::from(row[at]),
        _ => u16::from(row[at * bits / 8] << (at * bits % 8) >> (8 - bits)),
    };
    out.hold(2, needed);
    let rows = || out.interleaved.chunks_exact(frame.line_size);
    let is_gray = |row: &[u8], at: usize| [1, 2].iter().all(|next| sample(row, at + next) == sample(row, at));
    if samples >= 3 && !rows().all(|row| (0..frame.width as usize).all(|x| is_gray(row, x * samples))) {
        return Err("holds colours, where mode=\"LABEL\" needs a palette or grey".into());
    }
    let [low, high, _] = &mut out.planes;
    let planes = low.reset_rows(needed.size).zip(high.reset_rows(needed.size));
    for (row, (low, high)) in rows().skip(needed.top).zip(planes) {
        for (x, (low, high)) in (needed.left..).zip(low.iter_mut().zip(high)) {
            [*low, *high] = sample(row, x * samples).to_le_bytes();
        }
    }
    Ok(())
}
