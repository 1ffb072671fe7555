//! From the values of an MDS column to an Arrow array.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Float64Array, Int64Array, StringArray};
use arrow_schema::Field;

use super::ndarray::{Flaw, NdArray};
use crate::numbers::{numbers, type_named};

pub(super) enum Encoding {
    Bytes,
    Text,
    Json,
    /// By NumPy's name.
    Number(String),
    IntegerAsText,
    FloatAsText,
    /// Raw pixels. They become a PAM file, which `DecodeImage` reads.
    Pil,
    Array(NdArray),
}

impl Encoding {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "bytes" | "jpeg" | "png" => Self::Bytes,
            "str" | "str_decimal" => Self::Text,
            "json" => Self::Json,
            "int" => Self::Number("int64".to_owned()),
            "str_int" => Self::IntegerAsText,
            "str_float" => Self::FloatAsText,
            "pil" => Self::Pil,
            _ if type_named(name).is_some() => Self::Number(name.to_owned()),
            _ => Self::Array(NdArray::named(name)?),
        })
    }

    pub(super) fn column(&self, name: &str, cells: &[&[u8]]) -> Result<(Field, ArrayRef), Flaw> {
        let text = |cell| str::from_utf8(cell).ok();
        let array: ArrayRef = match self {
            Self::Bytes => Arc::new(BinaryArray::from_iter_values(cells)),
            Self::Text => Arc::new(StringArray::from(each(cells, "is not valid UTF-8", text)?)),
            Self::Json => {
                let texts = each(cells, "is not valid JSON", |cell| text(cell).filter(|_| is_json(cell)))?;
                Arc::new(StringArray::from(texts))
            }
            Self::Number(kind) => {
                let width = type_named(kind).and_then(|kind| kind.primitive_width());
                each(cells, "has another size than its type", |cell| {
                    (Some(cell.len()) == width).then_some(())
                })?;
                numbers(kind, &cells.concat()).map_err(|cause| (0, cause.to_string()))?
            }
            Self::IntegerAsText => {
                let values = each(cells, "is not an integer of 64 bits", |cell| {
                    text(cell)?.parse::<i64>().ok()
                })?;
                Arc::new(Int64Array::from(values))
            }
            Self::FloatAsText => {
                let values = each(cells, "is not a number", |cell| text(cell)?.parse::<f64>().ok())?;
                Arc::new(Float64Array::from(values))
            }
            Self::Pil => {
                let files = each(cells, "is not a whole image in the mode L, LA, RGB or RGBA", as_pam)?;
                Arc::new(BinaryArray::from_iter_values(files))
            }
            Self::Array(array) => return array.column(name, cells),
        };
        Ok((Field::new(name, array.data_type().clone(), false), array))
    }
}

fn each<'a, T>(cells: &[&'a [u8]], flaw: &str, read: impl Fn(&'a [u8]) -> Option<T>) -> Result<Vec<T>, Flaw> {
    let read = |(row, cell): (usize, &&'a [u8])| read(cell).ok_or_else(|| (row, flaw.to_owned()));
    cells.iter().enumerate().map(read).collect()
}

fn is_json(text: &[u8]) -> bool {
    let mut json = jiter::Jiter::new(text).with_allow_inf_nan();
    json.next_skip().and_then(|()| json.finish()).is_ok()
}

fn as_pam(cell: &[u8]) -> Option<Vec<u8>> {
    let (head, rest) = cell.split_at_checked(12)?;
    let [width, height, mode_bytes] = head.as_chunks().0.as_array()?.map(u32::from_le_bytes);
    let (mode, pixels) = rest.split_at_checked(mode_bytes as usize)?;
    let (depth, kind) = match mode {
        b"L" => (1, "GRAYSCALE"),
        b"LA" => (2, "GRAYSCALE_ALPHA"),
        b"RGB" => (3, "RGB"),
        b"RGBA" => (4, "RGB_ALPHA"),
        _ => return None,
    };
    let header = format!("P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {depth}\nMAXVAL 255\nTUPLTYPE {kind}\nENDHDR\n");
    let is_whole = u128::from(width) * u128::from(height) * depth == pixels.len() as u128;
    is_whole.then(|| [header.as_bytes(), pixels].concat())
}
