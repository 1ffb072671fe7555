//! A column of the batches.

use arrow_schema::{DataType, Field};
use serde::Serialize;
use shardfeed_manifest::Column;
use shardfeed_table::{column_of, tensor_metadata};

use crate::batch::Dtype;
use crate::config::Normalize;

#[derive(Debug, Clone)]
pub struct TensorType {
    pub dtype: Dtype,
    /// Of one row. A side is 0 where each batch has its own.
    pub shape: Vec<usize>,
    /// In memory, the first axis of a row comes last.
    pub channels_last: bool,
}

impl TensorType {
    pub(crate) fn new(dtype: Dtype, shape: Vec<usize>) -> Self {
        Self {
            dtype,
            shape,
            channels_last: false,
        }
    }

    pub fn row_bytes(&self) -> usize {
        self.shape
            .iter()
            .fold(self.dtype.bytes, |bytes, len| bytes.saturating_mul(*len))
    }
}

/// Work that is left for a device. The names are those of internal columns.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "stage", rename_all = "lowercase")]
pub enum Deferred {
    /// The column holds only the rows that the CPU decoded. `view` is its place among the windows of a row.
    Decode {
        files: String,
        windows: String,
        view: usize,
    },
    /// To int64.
    Widen,
    Normalize(Normalize),
    /// A row has a box for each value: top, left, bottom and right.
    Erase {
        boxes: String,
        values: Vec<[f32; 3]>,
    },
}

#[derive(Debug, Clone)]
pub struct Output {
    /// Its name, and its type as an Arrow array.
    pub field: Field,
    /// Set if it is gathered into a buffer of its own.
    pub tensor: Option<TensorType>,
    /// In order.
    pub deferred: Vec<Deferred>,
    /// It serves another column's deferred work, and never reaches the user.
    pub is_internal: bool,
    /// Each value is the text of a JSON value, and is to be parsed.
    pub is_json: bool,
    /// A batch has one value, and not one for each row.
    pub is_scalar: bool,
    /// A sample's value is not the same in every batch that holds it.
    pub(crate) varies: bool,
}

impl Output {
    pub(crate) fn array(field: Field) -> Self {
        Self {
            field,
            tensor: None,
            deferred: Vec::new(),
            is_internal: false,
            is_json: false,
            is_scalar: false,
            varies: false,
        }
    }

    pub(crate) fn tensor(name: &str, row: TensorType) -> Self {
        let leaf = match row.dtype {
            Dtype::F32 => DataType::Float32,
            Dtype::F16 => DataType::Float16,
            Dtype::U8 => DataType::UInt8,
            Dtype::BOOL => DataType::Boolean,
            _ => DataType::Int64,
        };
        let shape = &row.shape;
        let len = shape.iter().fold(1, |len: i32, side| {
            len.saturating_mul((*side).try_into().unwrap_or(i32::MAX))
        });
        let field = match shape.len() {
            0 => Field::new(name, leaf, false),
            _ => Field::new(name, DataType::new_fixed_size_list(leaf, len, true), false),
        };
        let metadata = (shape.len() > 1).then(|| tensor_metadata(shape)).into_iter().flatten();
        let field = field.with_metadata(metadata.collect::<std::collections::HashMap<_, _>>());
        Self {
            tensor: Some(row),
            ..Self::array(field)
        }
    }

    pub(crate) fn internal(name: &str, dtype: Dtype, shape: Vec<usize>) -> Self {
        Self {
            is_internal: true,
            ..Self::tensor(name, TensorType::new(dtype, shape))
        }
    }

    pub fn name(&self) -> &str {
        self.field.name()
    }

    /// The type of a row as the user gets it.
    pub fn describe_type(&self) -> String {
        let Some(row) = &self.tensor else {
            return if self.is_json {
                Column::JSON.to_owned()
            } else {
                column_of(&self.field).describe_type()
            };
        };
        let finished = self.deferred.iter().find_map(|work| match work {
            Deferred::Widen => Some(Dtype::I64),
            Deferred::Normalize(by) => Some(by.dtype.into()),
            Deferred::Decode { .. } | Deferred::Erase { .. } => None,
        });
        let name = finished.unwrap_or(row.dtype).name;
        let sides: Vec<String> = row
            .shape
            .iter()
            .map(|side| if *side == 0 { "?".into() } else { side.to_string() })
            .collect();
        if sides.is_empty() {
            name.to_owned()
        } else {
            format!("{name} [{}]", sides.join(", "))
        }
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.tensor.as_ref().map_or(0, TensorType::row_bytes)
    }
}
