//! The header of a `.npy` file.

use std::io::Read;

use npyz::{DType, NpyHeader, Order};
use shardfeed_error::{Error, Result};

use crate::damage::{catch_damage, damaged};
use crate::limits::MAX_ROW_BYTES;

pub(super) const FORMAT: &str = "NumPy";
pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The parser's time doubles with each level.
const MAX_BRACKETS: usize = 8;

pub(super) struct Header {
    pub dtype: DType,
    /// Absent for a lone value, which has no axis.
    pub rows: Option<u64>,
    pub row_shape: Vec<usize>,
    pub is_fortran: bool,
    /// Its own size, after which the values start.
    pub len: u64,
}

impl Header {
    pub(super) fn read(name: &str, file: &mut impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut append = |bytes: &mut Vec<u8>, len: usize| {
            let start = bytes.len();
            bytes.resize(start + len, 0);
            let read = file.read_exact(&mut bytes[start..]);
            read.map_err(|cause| damaged(name, FORMAT, cause))
        };
        append(&mut bytes, MAGIC.len() + 2)?;
        if !bytes.starts_with(MAGIC) {
            return Err(Error::unreadable(format!("`{name}` does not open with NumPy's header"))
                .with_hint("save it with numpy.save or numpy.savez; for bare token ids, give --token-dtype"));
        }
        let width = if bytes[MAGIC.len()] == 1 { 2 } else { 4 };
        append(&mut bytes, width)?;
        let start = bytes.len();
        let len = bytes[start - width..]
            .iter()
            .rfold(0, |len, byte| len << 8 | usize::from(*byte));
        if len > MAX_HEADER_BYTES {
            return Err(damaged(name, FORMAT, "its header is larger than the limit of 1 MiB"));
        }
        append(&mut bytes, len)?;
        if deepest(&bytes[start..]) > MAX_BRACKETS {
            let cause = format_args!("its header nests deeper than the limit of {MAX_BRACKETS}");
            return Err(damaged(name, FORMAT, cause));
        }
        let parse =
            || NpyHeader::from_reader(&bytes[..]).map_err(|cause| damaged(name, FORMAT, format!("{cause:.300}")));
        let header = catch_damage(name, FORMAT, parse)?;
        Ok(Self {
            dtype: header.dtype(),
            rows: header.shape().first().copied(),
            row_shape: header.shape().iter().skip(1).map(|len| *len as usize).collect(),
            is_fortran: header.order() == Order::Fortran && header.shape().len() > 1,
            len: bytes.len() as u64,
        })
    }

    /// Checks that the array can be rows, and that it fills a file of `size` bytes.
    pub(super) fn row_bytes(&self, name: &str, size: u64) -> Result<usize> {
        if self.dtype.uses_pickled_array() {
            return Err(
                Error::unreadable(format!("`{name}` holds pickled objects, which could run any code"))
                    .with_hint("save arrays of numbers or of text, or leave the array out with `columns`"),
            );
        }
        let Some(rows) = self.rows else {
            return Err(
                Error::unreadable(format!("`{name}` is a single value, with no axis for rows"))
                    .with_hint("save it with one axis or more"),
            );
        };
        let times = |size: usize, len: &usize| size.checked_mul(*len);
        let row_bytes = self
            .dtype
            .num_bytes()
            .and_then(|one| self.row_shape.iter().try_fold(one, times));
        let Some(row_bytes) = row_bytes.filter(|len| (1..=MAX_ROW_BYTES).contains(len)) else {
            let (shape, most) = (&self.row_shape, MAX_ROW_BYTES >> 20);
            let message = format!("a row of `{name}`, of shape {shape:?}, is empty or past the limit of {most} MiB");
            return Err(Error::unreadable(message).with_hint("the first axis is rows; reshape the array so"));
        };
        let promised = u128::from(rows) * row_bytes as u128 + u128::from(self.len);
        if promised != u128::from(size) {
            let cause = format_args!("its header promises {promised} bytes, and it has {size}");
            return Err(damaged(name, FORMAT, cause).with_hint("fetch it again, or save one array to each file"));
        }
        Ok(row_bytes)
    }
}

fn deepest(text: &[u8]) -> usize {
    let depths = text.iter().scan(0usize, |depth, byte| {
        match byte {
            b'(' | b'[' | b'{' => *depth += 1,
            b')' | b']' | b'}' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
