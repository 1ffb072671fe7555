//! JSON and Arrow values as a template sees them.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field};
use jiter::{Jiter, JiterError, Peek};
use minijinja::Value;

use crate::limits::MAX_DEPTH;

/// `None` if it is absent or null.
pub(super) fn member(object: &Value, name: &str) -> Option<Value> {
    object
        .get_attr(name)
        .ok()
        .filter(|value| !value.is_undefined() && !value.is_none())
}

pub(super) fn members(object: &Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    object
        .as_object()
        .and_then(|object| object.try_iter_pairs())
        .into_iter()
        .flatten()
}

/// Keys keep their order, and numbers their type.
pub(super) fn from_json(text: &str) -> Result<Value, String> {
    let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let value = json
        .peek()
        .map_err(invalid)
        .and_then(|peek| parse(&mut json, peek, 0))?;
    json.finish().map(|()| value).map_err(invalid)
}

fn invalid(cause: JiterError) -> String {
    format!("it is not JSON: {cause}")
}

fn parse(json: &mut Jiter, peek: Peek, depth: usize) -> Result<Value, String> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested deeper than the limit of {MAX_DEPTH}"));
    }
    Ok(match peek {
        Peek::Null => json.known_null().map_err(invalid)?.into(),
        Peek::True | Peek::False => json.known_bool(peek).map_err(invalid)?.into(),
        Peek::String => json.known_str().map_err(invalid)?.into(),
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = json.known_array().map_err(invalid)?;
            while let Some(peek) = next {
                items.push(parse(json, peek, depth + 1)?);
                next = json.array_step().map_err(invalid)?;
            }
            items.into()
        }
        Peek::Object => {
            let mut pairs = Vec::new();
            let mut next = json.known_object().map_err(invalid)?.map(Value::from);
            while let Some(key) = next {
                let peek = json.peek().map_err(invalid)?;
                pairs.push((key, parse(json, peek, depth + 1)?));
                next = json.next_key().map_err(invalid)?.map(Value::from);
            }
            Value::from_pairs(pairs)
        }
        _ => number(&String::from_utf8_lossy(json.next_number_bytes().map_err(invalid)?))?,
    })
}

fn number(text: &str) -> Result<Value, String> {
    let is_whole = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let whole = || {
        text.parse::<i64>()
            .map(Value::from)
            .or(text.parse::<i128>().map(Value::from))
            .ok()
    };
    let value = if is_whole {
        whole()
    } else {
        text.parse::<f64>().ok().map(Value::from)
    };
    value.ok_or_else(|| format!("the number {text:.60} is too large to keep exactly"))
}

/// `bytes` grows by the text that is read.
pub(super) fn from_field(field: &Field, array: &ArrayRef, at: usize, bytes: &mut usize) -> Result<Value, String> {
    let value = from_arrow(array, at, bytes)?;
    match value.as_str() {
        Some(text) if field.extension_type_name() == Some("arrow.json") => from_json(text),
        _ => Ok(value),
    }
}

/// A struct has all the keys of any row, so those that are null are left out.
fn from_arrow(array: &ArrayRef, at: usize, bytes: &mut usize) -> Result<Value, String> {
    let cast = |kind: &DataType| arrow_cast::cast(&array.slice(at, 1), kind).map_err(|cause| cause.to_string());
    let mut items =
        |item: &Field, items: ArrayRef| (0..items.len()).map(|at| from_field(item, &items, at, bytes)).collect();
    Ok(match array.data_type() {
        kind if kind.is_null() || array.is_null(at) => ().into(),
        DataType::List(item) => return items(item, array.as_list::<i32>().value(at)),
        DataType::LargeList(item) => return items(item, array.as_list::<i64>().value(at)),
        DataType::FixedSizeList(item, _) => return items(item, array.as_fixed_size_list().value(at)),
        DataType::Utf8 => {
            let text = array.as_string::<i32>().value(at);
            *bytes += text.len();
            text.into()
        }
        DataType::Boolean => array.as_boolean().value(at).into(),
        DataType::Struct(fields) => {
            let mut pairs = Vec::new();
            for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                let value = from_field(field, values, at, bytes)?;
                pairs.extend((!value.is_none()).then(|| (field.name(), value)));
            }
            Value::from_pairs(pairs)
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(at);
            let pair = |at| {
                Ok((
                    from_arrow(entries.column(0), at, bytes)?,
                    from_field(&entries.fields()[1], entries.column(1), at, bytes)?,
                ))
            };
            Value::from_pairs((0..entries.len()).map(pair).collect::<Result<Vec<_>, String>>()?)
        }
        DataType::Dictionary(_, kind) => from_arrow(&cast(kind)?, 0, bytes)?,
        kind if kind.is_string() => from_arrow(&cast(&DataType::Utf8)?, 0, bytes)?,
        kind if kind.is_floating() => cast(&DataType::Float64)?.as_primitive::<Float64Type>().value(0).into(),
        DataType::UInt64 => array.as_primitive::<arrow_array::types::UInt64Type>().value(at).into(),
        kind if kind.is_integer() => cast(&DataType::Int64)?.as_primitive::<Int64Type>().value(0).into(),
        kind => return Err(format!("a chat has no place for {kind}")),
    })
}
