//! MDS's `ndarray[:TYPE[:SHAPE]]`. A value opens with whatever the encoding's name leaves out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray};
use arrow_schema::{ArrowError, Field};
use shardfeed_table::tensor_metadata;

use crate::limits::MAX_DEPTH;
use crate::numbers::{lists, numbers, type_named};

/// A row, and what is wrong with its value.
pub(super) type Flaw = (usize, String);

pub(super) struct NdArray {
    kind: Option<String>,
    shape: Option<Vec<usize>>,
}

struct Value<'a> {
    kind: String,
    shape: Vec<usize>,
    bytes: &'a [u8],
}

impl NdArray {
    pub(super) fn named(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(':').unwrap_or(name).splitn(3, ':');
        parts.next().filter(|first| *first == "ndarray")?;
        let kind = parts.next().map(str::to_owned);
        let shape = match parts.next() {
            Some(shape) => Some(
                shape
                    .split(',')
                    .map(|len| len.trim().parse().ok())
                    .collect::<Option<_>>()?,
            ),
            None => None,
        };
        let is_known = kind.iter().all(|kind| type_named(kind).is_some());
        is_known.then_some(Self { kind, shape })
    }

    fn value<'a>(&self, mut bytes: &'a [u8]) -> Option<Value<'a>> {
        let kind = match &self.kind {
            Some(kind) => kind.clone(),
            None => {
                // The bits, and 1 more if it is signed or 2 if it is a float.
                let code = bytes.split_off_first()?;
                format!(
                    "{}{}",
                    ["uint", "int", "float"].get(usize::from(code % 8))?,
                    code - code % 8
                )
            }
        };
        let shape = match &self.shape {
            Some(shape) => shape.clone(),
            None => {
                let code = usize::from(*bytes.split_off_first()?);
                let width = 1 << (code % 4);
                let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, byte| number << 8 | usize::from(*byte));
                bytes
                    .split_off(..(code / 4) * width)?
                    .chunks(width)
                    .map(number)
                    .collect()
            }
        };
        let width = type_named(&kind)?.primitive_width()?;
        let size = shape.iter().try_fold(width, |size, len| size.checked_mul(*len))?;
        let is_sound = size == bytes.len() && size > 0 && (1..=MAX_DEPTH).contains(&shape.len());
        is_sound.then_some(Value { kind, shape, bytes })
    }

    /// A tensor where the name has the shape, and else nested lists. There must be a cell.
    pub(super) fn column(&self, name: &str, cells: &[&[u8]]) -> Result<(Field, ArrayRef), Flaw> {
        let mut values: Vec<Value> = Vec::new();
        for (row, cell) in cells.iter().enumerate() {
            let value = self
                .value(cell)
                .ok_or_else(|| (row, "is not a whole array".to_owned()))?;
            if values
                .first()
                .is_some_and(|first| first.kind != value.kind || first.shape.len() != value.shape.len())
            {
                return Err((
                    row,
                    "has another type or number of dimensions than the row before".to_owned(),
                ));
            }
            values.push(value);
        }
        let array = self.array(&values).map_err(|cause| (0, cause.to_string()))?;
        let metadata: HashMap<_, _> = self.shape.iter().flat_map(|shape| tensor_metadata(shape)).collect();
        Ok((
            Field::new(name, array.data_type().clone(), false).with_metadata(metadata),
            array,
        ))
    }

    fn array(&self, values: &[Value]) -> Result<ArrayRef, ArrowError> {
        let bytes: Vec<&[u8]> = values.iter().map(|value| value.bytes).collect();
        let mut array = numbers(&values[0].kind, &bytes.concat())?;
        if let Some(shape) = &self.shape {
            let item = Arc::new(Field::new_list_field(array.data_type().clone(), true));
            let len = shape.iter().product::<usize>() as i32;
            return Ok(Arc::new(FixedSizeListArray::try_new(item, len, array, None)?));
        }
        for axis in (0..values[0].shape.len()).rev() {
            let lengths = |value: &Value| std::iter::repeat_n(value.shape[axis], value.shape[..axis].iter().product());
            array = lists(array, values.iter().flat_map(lengths).collect())?;
        }
        Ok(array)
    }
}
