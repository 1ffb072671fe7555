//! The hash that puts a row on a side of a holdout. Manifests and states rest on it, so it never changes.
//!
//! It is of the values and not of their types, which a format or a neighbouring row may alter.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_cast::cast;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_cast::parse::string_to_timestamp_nanos;
use arrow_schema::{ArrowError, DataType};
use jiter::JsonValue;
use shardfeed_table::{BYTES, KEY, cell, holds_files};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::members::{as_written, parse_json};
use crate::rows::Rows;

type Result<T> = std::result::Result<T, ArrowError>;

/// The hash of a null.
const ABSENT: u64 = 0;
const INTEGER: u64 = 1;
const FLOAT: u64 = 2;
const LIST: u64 = 3;
const TIME: u64 = 4;
const LONGEST_NUMBER: usize = 48;

/// A row with media is hashed by those files alone.
pub(super) fn of_rows(rows: &Rows) -> Result<Vec<u64>> {
    let is_archive = rows.batch.column_by_name(KEY).is_some();
    let mut values = vec![ABSENT; rows.batch.num_rows()];
    let mut files = values.clone();
    for (field, array) in rows.batch.schema_ref().fields().iter().zip(rows.batch.columns()) {
        if let Some(texts) = as_written(rows, field.name()) {
            let each = texts.as_string::<i32>().iter().map(|text| of_json(&parse_json(text)));
            add_member(&mut values, field.name(), &each.collect::<Vec<_>>());
        } else if holds_files(field.data_type()) && (is_archive || field.data_type().is_nested()) {
            for (row, sum) in files.iter_mut().enumerate() {
                *sum = sum.wrapping_add(cell(array, BYTES, row).map_or(ABSENT, xxh3_64));
            }
            if array.as_struct_opt().is_some() {
                add_member(&mut values, field.name(), &of_array(array)?);
            }
        } else if field.name() != KEY {
            add_member(&mut values, field.name(), &of_array(array)?);
        }
    }
    Ok(files
        .into_iter()
        .zip(values)
        .map(|(files, values)| if files == ABSENT { values } else { files })
        .collect())
}

/// The order of members plays no part.
pub(super) fn add_member(sums: &mut [u64], name: &str, values: &[u64]) {
    let name = of_text(name);
    sums.iter_mut()
        .zip(values)
        .for_each(|(sum, value)| *sum = sum.wrapping_add(of_member(name, *value)));
}

/// Uniform in `[0, 1)`.
pub(super) fn fraction(hash: u64) -> f64 {
    (xxh3_64(&hash.to_le_bytes()) >> 11) as f64 / (1u64 << 53) as f64
}

pub(super) fn of_array(array: &ArrayRef) -> Result<Vec<u64>> {
    let rows = 0..array.len();
    let mut hashes: Vec<u64> = match array.data_type() {
        DataType::Null => vec![ABSENT; array.len()],
        DataType::Dictionary(_, values) => of_array(&cast(array, values)?)?,
        DataType::Timestamp(unit, Some(_)) => of_array(&cast(array, &DataType::Timestamp(*unit, None))?)?,
        kind if kind.is_integer() && *kind != DataType::UInt64 => {
            let numbers = cast(array, &DataType::Int64)?;
            numbers
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|number| of_integer((*number).into()))
                .collect()
        }
        kind if kind.is_floating() => {
            let numbers = cast(array, &DataType::Float64)?;
            numbers
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .map(|number| of_float(*number))
                .collect()
        }
        DataType::Utf8 => array
            .as_string::<i32>()
            .iter()
            .map(|text| text.map_or(ABSENT, of_text))
            .collect(),
        DataType::Struct(fields) => {
            let mut sums = vec![ABSENT; array.len()];
            for (field, member) in fields.iter().zip(array.as_struct().columns()) {
                add_member(&mut sums, field.name(), &of_array(member)?);
            }
            sums
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let keys = of_array(map.keys())?;
            let values = of_array(map.values())?;
            let object = |entries: Range<usize>| of_object(entries.map(|at| (keys[at], values[at])));
            map.value_offsets()
                .windows(2)
                .map(|ends| object(ends[0] as usize..ends[1] as usize))
                .collect()
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let lists = cast(array, &DataType::LargeList(item.clone()))?;
            let ends = lists.as_list::<i64>().value_offsets();
            let first = ends[0] as usize;
            let items = of_array(
                &lists
                    .as_list::<i64>()
                    .values()
                    .slice(first, ends[array.len()] as usize - first),
            )?;
            let list = |row: usize| &items[ends[row] as usize - first..ends[row + 1] as usize - first];
            rows.map(|row| of_list(list(row).iter().copied())).collect()
        }
        kind if holds_files(kind) => rows
            .map(|row| cell(array, BYTES, row).map_or(ABSENT, xxh3_64))
            .collect(),
        _ => {
            let printer = ArrayFormatter::try_new(array, &FormatOptions::default())?;
            rows.map(|row| printer.value(row).try_to_string().map(|text| of_text(&text)))
                .collect::<Result<_>>()?
        }
    };
    if let Some(nulls) = array.nulls() {
        hashes
            .iter_mut()
            .zip(nulls)
            .filter(|(_, is_valid)| !is_valid)
            .for_each(|(hash, _)| *hash = ABSENT);
    }
    Ok(hashes)
}

fn of_json(value: &JsonValue) -> u64 {
    match value {
        JsonValue::Null => ABSENT,
        JsonValue::Bool(truth) => of_text(&truth.to_string()),
        JsonValue::Int(number) => of_integer((*number).into()),
        JsonValue::BigInt(number) => of_text(&number.to_string()),
        JsonValue::Float(number) => of_float(*number),
        JsonValue::Str(text) => of_text(text),
        JsonValue::Array(items) => of_list(items.iter().map(of_json)),
        JsonValue::Object(members) => of_object(members.iter().map(|(key, value)| (of_text(key), of_json(value)))),
    }
}

fn of_member(name: u64, value: u64) -> u64 {
    if value == ABSENT {
        ABSENT
    } else {
        xxh3_64_with_seed(&value.to_le_bytes(), name)
    }
}

fn of_object(members: impl Iterator<Item = (u64, u64)>) -> u64 {
    members
        .map(|(name, value)| of_member(name, value))
        .fold(ABSENT, u64::wrapping_add)
}

fn of_list(items: impl Iterator<Item = u64>) -> u64 {
    items.fold(LIST, |before, item| xxh3_64_with_seed(&item.to_le_bytes(), before))
}

fn of_integer(number: i128) -> u64 {
    xxh3_64_with_seed(&number.to_le_bytes(), INTEGER)
}

fn of_float(number: f64) -> u64 {
    match number {
        _ if number.is_nan() => ABSENT,
        _ if number as i128 as f64 == number => of_integer(number as i128),
        // A float32 is printed with few digits or with many, and either must hash as it does.
        _ => xxh3_64_with_seed(&(number as f32).to_le_bytes(), FLOAT),
    }
}

/// One CSV file may have as text what another has as a number, a time, a boolean or a null.
fn of_text(text: &str) -> u64 {
    let cell = text.trim_ascii();
    if cell.len() <= LONGEST_NUMBER {
        let number = cell
            .parse()
            .map(of_integer)
            .or_else(|_| cell.parse().map(of_float))
            .ok();
        let truth = ["true", "false"]
            .into_iter()
            .find(|word| word.eq_ignore_ascii_case(cell));
        if let Some(hash) = cell
            .is_empty()
            .then_some(ABSENT)
            .or(number)
            .or_else(|| of_time(cell))
            .or(truth.map(|word| xxh3_64(word.as_bytes())))
        {
            return hash;
        }
    }
    xxh3_64(text.as_bytes())
}

fn of_time(text: &str) -> Option<u64> {
    let is_dated = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', ..]);
    let nanoseconds = is_dated.then(|| string_to_timestamp_nanos(text).ok())??;
    Some(xxh3_64_with_seed(&nanoseconds.to_le_bytes(), TIME))
}
