//! What a term comes to, in a few plain types, and the type in which two of those meet.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Datum, StringArray, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, TimeUnit};

pub(crate) const MAX_DIGITS: u8 = 38;

#[derive(Clone)]
pub struct Values {
    pub(crate) array: ArrayRef,
    /// Its one value stands for every row.
    pub(crate) is_constant: bool,
    /// They were cells of text, and print back as that text. Another file may have the same column as text.
    pub(crate) is_spelled: bool,
}

impl Datum for Values {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

impl Values {
    pub fn new(array: ArrayRef) -> Self {
        Self {
            array,
            is_constant: false,
            is_spelled: false,
        }
    }

    /// For numbers or booleans that were read from text, and print back as that text.
    pub fn spelled(array: ArrayRef) -> Self {
        Self {
            is_spelled: true,
            ..Self::new(array)
        }
    }

    pub fn into_array(self) -> ArrayRef {
        self.array
    }

    pub(crate) fn constant(array: ArrayRef) -> Self {
        Self {
            is_constant: true,
            ..Self::new(array)
        }
    }

    pub(crate) fn null() -> Self {
        Self::constant(new_null_array(&DataType::Null, 1))
    }

    pub(crate) fn kind(&self) -> &DataType {
        self.array.data_type()
    }

    /// A result for each of these values.
    pub(crate) fn with(&self, array: ArrayRef) -> Self {
        Self {
            is_constant: self.is_constant,
            ..Self::new(array)
        }
    }

    pub(crate) fn cast(&self, to: &DataType) -> Result<Self, ArrowError> {
        let Some(texts) = self.array.as_string_opt::<i32>().filter(|_| to.is_temporal()) else {
            return Ok(self.with(cast(&self.array, to)?));
        };
        // That is how a CSV has no date.
        let filled: StringArray = texts
            .iter()
            .map(|text| text.filter(|text| !text.trim().is_empty()))
            .collect();
        Ok(self.with(cast(&(Arc::new(filled) as ArrayRef), to)?))
    }

    pub(crate) fn plain(self) -> Result<Self, ArrowError> {
        if *self.kind() == DataType::FixedSizeBinary(16) {
            let texts: StringArray = self
                .array
                .as_fixed_size_binary()
                .iter()
                .map(|id| id.map(uuid))
                .collect();
            return Ok(self.with(Arc::new(texts)));
        }
        Ok(Self {
            array: cast(&self.array, &plain_type(self.kind()))?,
            ..self
        })
    }

    /// As a message names it.
    pub(crate) fn describe(&self) -> String {
        let described = match self.kind() {
            DataType::Boolean => "a boolean",
            DataType::Utf8 => "text",
            DataType::LargeBinary => "bytes",
            DataType::Timestamp(..) => "a time",
            DataType::Struct(_) | DataType::Map(..) => "an object or a mix of types",
            DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => "a list",
            kind if kind.is_numeric() => "a number",
            kind => return kind.to_string(),
        };
        described.to_owned()
    }
}

fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16]
        .map(|part| hex::encode(&bytes[part]))
        .join("-")
}

pub(crate) fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )
}

/// Times are in UTC.
fn plain_type(kind: &DataType) -> DataType {
    use DataType::*;
    match kind {
        Dictionary(_, values) => plain_type(values),
        UInt64 => Decimal128(MAX_DIGITS, 0),
        kind if kind.is_integer() => Int64,
        Float16 => Float32,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => Decimal128(MAX_DIGITS, *scale.max(&0)),
        Decimal256(..) => Float64,
        LargeUtf8 | Utf8View => Utf8,
        Binary | BinaryView | FixedSizeBinary(_) => LargeBinary,
        Timestamp(TimeUnit::Nanosecond, _) => Timestamp(TimeUnit::Nanosecond, None),
        Timestamp(..) | Date32 | Date64 => Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    }
}

/// For plain types.
pub(crate) fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let either = |kind: DataType| [left, right].contains(&&kind).then_some(kind);
    Some(match (left, right) {
        _ if left == right && !left.is_nested() => left.clone(),
        (Decimal128(_, ours), Decimal128(_, theirs)) => Decimal128(MAX_DIGITS, *ours.max(theirs)),
        (decimal @ Decimal128(..), Int64) | (Int64, decimal @ Decimal128(..)) => decimal.clone(),
        _ if left.is_numeric() && right.is_numeric() => either(Float64).unwrap_or(Float32),
        (Boolean, Int64) | (Int64, Boolean) => Int64,
        (Timestamp(..), Timestamp(..)) => Timestamp(TimeUnit::Nanosecond, None),
        (other @ (Timestamp(..) | LargeBinary), Utf8) | (Utf8, other @ (Timestamp(..) | LargeBinary)) => other.clone(),
        _ => return None,
    })
}
