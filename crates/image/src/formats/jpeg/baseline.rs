//! Decodes just a part of a baseline JPEG. Blocks before and beside it are passed over, and those below never read.

use multiversion::multiversion;

use super::huffman::Bits;
use super::idct::{self, PLACES};
use super::markers::Scan;
use crate::Size;
use crate::decoded::Decoded;
use crate::geometry::Rect;

/// Fills the first `out.channels` planes and `out.within`. `None` leaves the image to the library.
pub(super) fn decode(bytes: &[u8], size: Size, needed: Rect, out: &mut Decoded) -> Option<()> {
    let scan = Scan::read(bytes)?;
    let (across, down) = scan.components.first()?.blocks;
    // The units that cover a stretch, and the neighbours from which its colour is interpolated.
    let cover = |start: usize, len: usize, side: usize, blocks: usize| {
        let margin = if blocks > 1 { blocks } else { 0 };
        start.saturating_sub(margin) / (8 * blocks)..(start + len + margin).min(side).div_ceil(8 * blocks)
    };
    let columns = cover(needed.left, needed.size.width, size.width, across);
    let rows = cover(needed.top, needed.size.height, size.height, down);
    let left = columns.start * 8 * across;
    let top = rows.start * 8 * down;
    let right = size.width.min(columns.end * 8 * across);
    let bottom = size.height.min(rows.end * 8 * down);
    for (plane, component) in out.planes[..out.channels].iter_mut().zip(&scan.components) {
        let height = (bottom - top) * component.blocks.1;
        let width = (right - left) * component.blocks.0;
        plane.reset(Size {
            height: height.div_ceil(down),
            width: width.div_ceil(across),
        });
    }
    out.within = Rect {
        left: needed.left - left,
        top: needed.top - top,
        ..needed
    };
    let units = Rect {
        left: columns.start,
        top: rows.start,
        size: Size {
            height: rows.len(),
            width: columns.len(),
        },
    };
    read_units(&scan, size.width.div_ceil(8 * across), units, out)
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2"))]
fn read_units(scan: &Scan, units_a_row: usize, wanted: Rect, out: &mut Decoded) -> Option<()> {
    let factors: Vec<_> = scan
        .components
        .iter()
        .map(|component| idct::factors(&component.quantisers))
        .collect();
    let mut bits = Bits::new(&scan.data, 0);
    let mut run_ends = scan.run_ends.iter();
    let mut levels = [0i16; 3];
    let mut run_end = *run_ends.next()?;
    let mut left_in_run = scan.units_a_run;
    for row in 0..wanted.bottom() {
        for column in 0..units_a_row {
            if left_in_run == 0 {
                (bits.position() == run_end).then_some(())?;
                bits = Bits::new(&scan.data, run_end);
                levels = [0; 3];
                run_end = *run_ends.next()?;
                left_in_run = scan.units_a_run;
            }
            left_in_run -= 1;
            let unit_x = column.wrapping_sub(wanted.left);
            let unit_y = row.wrapping_sub(wanted.top);
            let is_wanted = unit_x < wanted.size.width && unit_y < wanted.size.height;
            for (channel, (component, level)) in scan.components.iter().zip(&mut levels).enumerate() {
                let (across, down) = component.blocks;
                let dc = &scan.tables[component.dc];
                let ac = &scan.tables[component.ac];
                if !is_wanted || channel >= out.channels {
                    for _ in 0..across * down {
                        *level = level.wrapping_add(bits.block(dc, ac, |_, _| ())?);
                    }
                    continue;
                }
                for y in unit_y * down..(unit_y + 1) * down {
                    for x in unit_x * across..(unit_x + 1) * across {
                        // The end of a block lands on its first place, which is set afterwards.
                        let mut block = [0; 64];
                        let mut symbols = 0;
                        let put = |place: u8, value| {
                            block[usize::from(PLACES[usize::from(place)]) % 64] = value;
                            symbols += 1;
                        };
                        *level = level.wrapping_add(bits.block(dc, ac, put)?);
                        block[0] = *level;
                        out.planes[channel].put_block(
                            8 * x,
                            8 * y,
                            &idct::pixels(&block, &factors[channel], symbols == 1),
                        );
                    }
                }
            }
        }
    }
    (bits.position() <= run_end).then_some(())
}
