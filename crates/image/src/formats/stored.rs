//! The cell that a table holds for an image under `image_size`. Caches keep it, so it never changes.
//!
//! ```text
//! an image    its channels (1 or 3), orientation, has a palette, is deep grey: a byte each
//!             height, width, original height, original width: little-endian u32
//!             the planes, one after the other, not turned
//! a flaw      0, and then UTF-8 that says what is wrong
//! ```

use super::header::Header;
use crate::canvas::Canvas;
use crate::flaw::Flaw;
use crate::geometry::Size;

const HEADER_BYTES: usize = 20;

pub(crate) fn write(header: &Header, canvas: &Canvas, out: &mut Vec<u8>) {
    let Header {
        original,
        orientation,
        has_palette,
        is_deep_gray,
        ..
    } = *header;
    out.extend([
        canvas.channels() as u8,
        orientation,
        has_palette.into(),
        is_deep_gray.into(),
    ]);
    let sides = [
        canvas.size().height,
        canvas.size().width,
        original.height,
        original.width,
    ];
    out.extend(sides.into_iter().flat_map(|side| (side as u32).to_le_bytes()));
    for channel in 0..canvas.channels() {
        out.extend_from_slice(canvas.plane(channel));
    }
}

pub(crate) fn write_flaw(flaw: &str, out: &mut Vec<u8>) {
    out.push(0);
    out.extend_from_slice(flaw.as_bytes());
}

pub(super) fn read(cell: &[u8]) -> Result<(Header, &[u8]), Flaw> {
    if let [0, flaw @ ..] = cell {
        return Err(String::from_utf8_lossy(flaw).into());
    }
    parse(cell).ok_or_else(|| "is not stored as pixels".into())
}

fn parse(cell: &[u8]) -> Option<(Header, &[u8])> {
    let ([channels, orientation, palette, deep, sides @ ..], planes) = cell.split_first_chunk::<HEADER_BYTES>()?;
    let side = |at: usize| u32::from_le_bytes(sides.as_chunks().0[at]) as usize;
    let header = Header {
        size: Size {
            height: side(0),
            width: side(1),
        },
        original: Size {
            height: side(2),
            width: side(3),
        },
        orientation: *orientation,
        has_palette: *palette != 0,
        is_deep_gray: *deep != 0,
    };
    let is_whole = header.size.pixels().checked_mul((*channels).into()) == Some(planes.len());
    (matches!(channels, 1 | 3) && is_whole).then_some((header, planes))
}
