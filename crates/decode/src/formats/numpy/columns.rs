//! Rows of a NumPy array, in C order, as columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, FixedSizeListArray, Int64Array, StringArray};
use arrow_schema::{ArrowError, DataType, Field, TimeUnit};
use npyz::{DType, Endianness, TimeUnits, TypeChar, TypeStr};
use shardfeed_table::tensor_metadata;

use crate::numbers::numbers;
use crate::table_types::convert;

type Result<T> = std::result::Result<T, ArrowError>;

/// A structured array's fields are columns. The padding between them has no name.
pub(super) fn names<'a>(name: &'a str, dtype: &'a DType) -> Vec<&'a str> {
    match dtype {
        DType::Record(fields) => fields
            .iter()
            .map(|field| &*field.name)
            .filter(|name| !name.is_empty())
            .collect(),
        _ => vec![name],
    }
}

/// Those that `wants` takes. A row has `shape`.
pub(super) fn columns(
    name: &str,
    dtype: &DType,
    shape: &[usize],
    bytes: Vec<u8>,
    wants: impl Fn(&str) -> bool,
) -> Result<Vec<(Field, ArrayRef)>> {
    let DType::Record(fields) = dtype else {
        return Ok(vec![column(name, dtype, shape.to_vec(), bytes)?]);
    };
    let size = |dtype: &DType| dtype.num_bytes().unwrap_or_default();
    let mut columns = Vec::new();
    let mut start = 0;
    for field in fields {
        let span = start..start + size(&field.dtype);
        start = span.end;
        if !field.name.is_empty() && wants(&field.name) {
            let values: Vec<&[u8]> = bytes.chunks(size(dtype)).map(|record| &record[span.clone()]).collect();
            columns.push(column(&field.name, &field.dtype, shape.to_vec(), values.concat())?);
        }
    }
    Ok(columns)
}

fn column(name: &str, dtype: &DType, mut shape: Vec<usize>, bytes: Vec<u8>) -> Result<(Field, ArrayRef)> {
    let kind = match dtype {
        DType::Plain(kind) if kind.size_field() > 0 => kind,
        DType::Array(len @ 1.., item) => {
            shape.push(*len as usize);
            return column(name, item, shape, bytes);
        }
        _ => return Err(not_read(name, "nested records or empty values")),
    };
    if kind.type_char() == TypeChar::Complex {
        shape.push(2);
    }
    let values = values(kind, bytes)?.ok_or_else(|| not_read(name, &format!("the type `{kind}`")))?;
    if shape.is_empty() {
        return Ok((Field::new(name, values.data_type().clone(), true), values));
    }
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    let len = shape.iter().product::<usize>() as i32;
    let field = Field::new(name, DataType::FixedSizeList(item.clone(), len), true)
        .with_metadata(tensor_metadata(&shape).into_iter().collect::<HashMap<_, _>>());
    Ok((field, Arc::new(FixedSizeListArray::try_new(item, len, values, None)?)))
}

fn not_read(name: &str, what: &str) -> ArrowError {
    ArrowError::SchemaError(format!("`{name}` has {what}, which no column can hold"))
}

/// `None` for a type that Arrow lacks, such as a long double.
fn values(kind: &TypeStr, mut bytes: Vec<u8>) -> Result<Option<ArrayRef>> {
    let size = kind.num_bytes().unwrap_or(1);
    let width = match kind.type_char() {
        TypeChar::Complex => size / 2,
        TypeChar::UnicodeStr => 4,
        TypeChar::ByteStr | TypeChar::RawData => 1,
        _ => size,
    };
    if kind.endianness() == Endianness::Big {
        bytes.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    let of = |family: &str| numbers(&format!("{family}{}", 8 * width), &bytes).ok();
    Ok(match kind.type_char() {
        TypeChar::Bool => Some(Arc::new(BooleanArray::new(
            bytes.iter().map(|byte| *byte != 0).collect(),
            None,
        ))),
        TypeChar::Int => of("int"),
        TypeChar::Uint => of("uint"),
        TypeChar::Float | TypeChar::Complex => of("float"),
        TypeChar::ByteStr => {
            let texts = bytes.chunks(size).map(|text| unpadded(text, &0));
            Some(Arc::new(BinaryArray::from_iter_values(texts)))
        }
        TypeChar::RawData => Some(Arc::new(BinaryArray::from_iter_values(bytes.chunks(size)))),
        TypeChar::UnicodeStr => Some(Arc::new(bytes.chunks(size).map(text).collect::<Result<StringArray>>()?)),
        TypeChar::DateTime | TypeChar::TimeDelta => match of("int").zip(time_type(kind)) {
            Some((counts, to)) => {
                let not_a_time = |count: i64| (count != i64::MIN).then_some(count);
                let counts: Int64Array = counts.as_primitive::<Int64Type>().unary_opt(not_a_time);
                let counts: ArrayRef = Arc::new(counts);
                let counts = if to == DataType::Date32 {
                    convert(&counts, &DataType::Int32)?
                } else {
                    counts
                };
                Some(convert(&counts, &to)?)
            }
            None => None,
        },
        _ => None,
    })
}

fn unpadded<'a, T: PartialEq>(text: &'a [T], padding: &T) -> &'a [T] {
    &text[..text.iter().rposition(|unit| unit != padding).map_or(0, |last| last + 1)]
}

fn text(bytes: &[u8]) -> Result<Option<String>> {
    let units = unpadded(bytes.as_chunks().0, &[0; 4]);
    let text: Option<String> = units
        .iter()
        .map(|unit| char::from_u32(u32::from_le_bytes(*unit)))
        .collect();
    text.map(Some)
        .ok_or_else(|| ArrowError::ParseError("a text is not valid Unicode".to_owned()))
}

fn time_type(kind: &TypeStr) -> Option<DataType> {
    let is_date = kind.type_char() == TypeChar::DateTime;
    let unit = match kind.time_units()? {
        TimeUnits::Day if is_date => return Some(DataType::Date32),
        TimeUnits::Second => TimeUnit::Second,
        TimeUnits::Millisecond => TimeUnit::Millisecond,
        TimeUnits::Microsecond => TimeUnit::Microsecond,
        TimeUnits::Nanosecond => TimeUnit::Nanosecond,
        _ => return None,
    };
    Some(if is_date {
        DataType::Timestamp(unit, None)
    } else {
        DataType::Duration(unit)
    })
}
