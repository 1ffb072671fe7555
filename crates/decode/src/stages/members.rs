//! Finds what a path such as `meta.lang` leads to: a column, a member of a struct or a map, or a key of JSON text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, MapArray, NullArray, StringArray, StructArray,
    UInt64Array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field};
use jiter::JsonValue;
use shardfeed_condition::Values;
use shardfeed_manifest::Column;

use crate::rows::Rows;

type Result<T> = std::result::Result<T, ArrowError>;

/// Whether `path` is the column, or a member of it.
pub(crate) fn lies_in(path: &str, column: &str) -> bool {
    path.strip_prefix(column)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The ways to read `path` as a name and the rest, for a name may have dots of its own.
fn cuts(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    std::iter::once((path, None)).chain(
        path.match_indices('.')
            .map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..]))),
    )
}

/// The text of a column's values, if they are JSON as it was written.
pub(super) fn as_written<'a>(rows: &'a Rows, name: &str) -> Option<&'a ArrayRef> {
    let is_json = rows
        .schema
        .iter()
        .any(|column| column.name == name && column.kind == Column::JSON);
    let beside = rows
        .as_written
        .iter()
        .find(|(other, _)| other == name)
        .map(|(_, texts)| texts);
    beside.or(rows.batch.column_by_name(name).filter(|_| is_json))
}

pub(super) fn find(rows: &Rows, path: &str) -> Result<Option<Values>> {
    for (name, rest) in cuts(path) {
        let Some(array) = rows.batch.column_by_name(name) else {
            continue;
        };
        let is_spelled = rows
            .schema
            .iter()
            .any(|column| column.name == name && column.evidence.spelled);
        let found = match (as_written(rows, name), rest) {
            (Some(texts), _) => in_json(texts, rest)?,
            (None, None) if is_spelled => return Ok(Some(Values::spelled(array.clone()))),
            (None, _) => within(array, rest)?,
        };
        if found.is_some() {
            return Ok(found.map(Values::new));
        }
    }
    Ok(None)
}

fn within(parent: &ArrayRef, path: Option<&str>) -> Result<Option<ArrayRef>> {
    let Some(path) = path else {
        return Ok(Some(parent.clone()));
    };
    if parent.data_type().is_string() {
        return in_json(parent, Some(path));
    }
    for (name, rest) in cuts(path) {
        let member = match parent.data_type() {
            DataType::Struct(fields) => fields
                .find(name)
                .map(|(at, _)| parent.as_struct().flatten().1.swap_remove(at)),
            DataType::Map(..) => in_map(parent.as_map(), name)?,
            _ => None,
        };
        if let Some(found) = member.map_or(Ok(None), |member| within(&member, rest))? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn in_map(map: &MapArray, key: &str) -> Result<Option<ArrayRef>> {
    let keys = arrow_cast::cast(map.keys(), &DataType::Utf8)?;
    let keys = keys.as_string::<i32>();
    let entry = |row: usize| {
        let mut entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
        entries
            .find(|at| keys.value(*at) == key)
            .filter(|_| map.is_valid(row))
            .map(|at| at as u64)
    };
    let entries: UInt64Array = (0..map.len()).map(entry).collect();
    (entries.is_empty() || entries.null_count() < entries.len())
        .then(|| arrow_select::take::take(map.values(), &entries, None))
        .transpose()
}

/// Text that is not JSON has no members.
pub(super) fn parse_json(text: Option<&str>) -> JsonValue<'_> {
    let parsed = text.and_then(|text| JsonValue::parse(text.as_bytes(), true).ok());
    parsed.unwrap_or(JsonValue::Null)
}

fn in_json(texts: &ArrayRef, path: Option<&str>) -> Result<Option<ArrayRef>> {
    let texts = arrow_cast::cast(texts, &DataType::Utf8)?;
    let parsed = texts.as_string::<i32>().iter().map(parse_json).collect::<Vec<_>>();
    let found: Vec<_> = parsed.iter().map(|value| json_member(value, path)).collect();
    if path.is_some() && found.iter().all(Option::is_none) {
        return Ok(None);
    }
    let values = found
        .into_iter()
        .map(|value| value.filter(|value| !matches!(value, JsonValue::Null)));
    Ok(Some(typed(&values.collect::<Vec<_>>())))
}

fn json_member<'a>(value: &'a JsonValue<'a>, path: Option<&str>) -> Option<&'a JsonValue<'a>> {
    let Some(path) = path else { return Some(value) };
    let JsonValue::Object(members) = value else { return None };
    cuts(path).find_map(|(name, rest)| json_member(&members.iter().find(|(key, _)| key == name)?.1, rest))
}

/// Of lists only the lengths are kept, and of objects or a mix of types only where they are null.
fn typed(values: &[Option<&JsonValue>]) -> ArrayRef {
    fn all<'a, T, A: FromIterator<Option<T>>>(
        values: &[Option<&'a JsonValue<'a>>],
        read: impl Fn(&'a JsonValue<'a>) -> Option<T>,
    ) -> Option<A> {
        values
            .iter()
            .map(|value| value.map_or(Some(None), |value| read(value).map(Some)))
            .collect()
    }
    let nulls = NullBuffer::from_iter(values.iter().map(Option::is_some));
    if nulls.null_count() == values.len() {
        return Arc::new(NullArray::new(values.len()));
    }
    let integer = |value: &JsonValue| {
        if let JsonValue::Int(number) = value {
            Some(*number)
        } else {
            None
        }
    };
    let float = |value: &JsonValue| match value {
        JsonValue::Float(number) => Some(*number),
        JsonValue::BigInt(number) => number.to_string().parse().ok(),
        other => integer(other).map(|number| number as f64),
    };
    let length = |value: &JsonValue| {
        if let JsonValue::Array(items) = value {
            Some(items.len())
        } else {
            None
        }
    };
    if let Some(integers) = all::<_, Int64Array>(values, integer) {
        Arc::new(integers)
    } else if let Some(floats) = all::<_, Float64Array>(values, float) {
        Arc::new(floats)
    } else if let Some(texts) = all::<_, StringArray>(values, |value| {
        if let JsonValue::Str(text) = value {
            Some(text)
        } else {
            None
        }
    }) {
        Arc::new(texts)
    } else if let Some(truths) = all::<_, BooleanArray>(values, |value| {
        if let JsonValue::Bool(truth) = value {
            Some(*truth)
        } else {
            None
        }
    }) {
        Arc::new(truths)
    } else if let Some(lengths) = all::<_, Vec<_>>(values, length) {
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths.into_iter().map(Option::unwrap_or_default));
        let items = Arc::new(NullArray::new(offsets[values.len()] as usize));
        Arc::new(ListArray::new(
            Field::new_list_field(DataType::Null, true).into(),
            offsets,
            items,
            Some(nulls),
        ))
    } else {
        Arc::new(StructArray::new_empty_fields(values.len(), Some(nulls)))
    }
}
