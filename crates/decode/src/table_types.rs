//! Iceberg's types as Arrow's.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray, UInt32Array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};
use shardfeed_manifest::{OPAQUE_PARTITION, TableField};

type Result<T> = std::result::Result<T, ArrowError>;

pub(crate) fn arrow_field(field: &TableField) -> Result<Field> {
    Ok(Field::new(&field.name, arrow_type(field)?, true))
}

fn arrow_type(field: &TableField) -> Result<DataType> {
    Ok(match (field.kind.as_str(), &field.fields[..]) {
        ("struct", members) => DataType::Struct(members.iter().map(arrow_field).collect::<Result<_>>()?),
        ("list", [element]) => DataType::new_list(arrow_type(element)?, true),
        ("map", [key, value]) => {
            let pair = Fields::from(vec![arrow_field(key)?.with_nullable(false), arrow_field(value)?]);
            DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
        }
        (kind, _) => {
            primitive(kind).ok_or_else(|| ArrowError::SchemaError(format!("the type `{kind:.60}` is not read")))?
        }
    })
}

fn primitive(kind: &str) -> Option<DataType> {
    let zone = || kind.contains("tz").then(|| "UTC".into());
    let within = |open: &str, close: char| kind.strip_prefix(open)?.strip_suffix(close);
    if let Some((digits, scale)) = within("decimal(", ')').and_then(|both| both.split_once(',')) {
        return Some(DataType::Decimal128(
            digits.trim().parse().ok()?,
            scale.trim().parse().ok()?,
        ));
    }
    Some(match kind {
        "unknown" => DataType::Null,
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" | "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, zone()),
        "timestamp_ns" | "timestamptz_ns" => DataType::Timestamp(TimeUnit::Nanosecond, zone()),
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "uuid" => DataType::FixedSizeBinary(16),
        _ => DataType::FixedSizeBinary(within("fixed[", ']')?.parse::<u16>().ok()?.into()),
    })
}

/// A value that the type cannot hold is an error.
pub(crate) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let strictly = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    // A time is counted from the epoch whatever its zone, and arrow-cast knows no zone by name.
    match (array.data_type(), to) {
        (_, DataType::Timestamp(unit, Some(_))) if array.data_type() != to => {
            let in_utc = DataType::Timestamp(*unit, Some("+00:00".into()));
            let data = cast_with_options(array, &in_utc, &strictly)?.to_data();
            Ok(arrow_array::make_array(
                data.into_builder().data_type(to.clone()).build()?,
            ))
        }
        _ => cast_with_options(array, to, &strictly),
    }
}

/// `len` times the value of a partition or a default. A time may be a number of its type's units.
pub(crate) fn constant(field: &TableField, text: Option<&str>, len: usize) -> Result<ArrayRef> {
    let kind = arrow_type(field)?;
    let Some(text) = text else {
        return Ok(new_null_array(&kind, len));
    };
    if text == OPAQUE_PARTITION || matches!(kind, DataType::Binary | DataType::FixedSizeBinary(_)) {
        let cause = "the file lacks it, and its value is not read from the table's metadata";
        return Err(ArrowError::SchemaError(cause.to_owned()));
    }
    let value: ArrayRef = match text.parse::<i64>() {
        Ok(units) if kind.is_temporal() => Arc::new(Int64Array::from(vec![units])),
        _ => Arc::new(StringArray::from(vec![text])),
    };
    arrow_select::take::take(&convert(&value, &kind)?, &UInt32Array::from(vec![0; len]), None)
}
