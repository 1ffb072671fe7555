//! Turns a column that is not a tensor into a Python list, with the values that pyarrow's `to_pylist` gives.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float16Type, Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait, StructArray, downcast_integer_array};
use arrow_schema::DataType;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};

/// Whether `to_list` knows the type. It knows all that JSON, CSV and text give, so those never need pyarrow.
pub(crate) fn is_plain(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) => is_plain(item.data_type()),
        Struct(members) => members.iter().all(|member| is_plain(member.data_type())),
        Dictionary(_, values) => is_plain(values),
        Null | Boolean | Decimal128(38, 0) => true,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => true,
        other => other.is_integer() || other.is_floating(),
    }
}

pub(crate) fn to_list<'py>(py: Python<'py>, array: &dyn Array) -> PyResult<Bound<'py, PyList>> {
    let bytes = |value: Option<&[u8]>| value.map(|value| PyBytes::new(py, value));
    downcast_integer_array! {
        array => PyList::new(py, array.iter()),
        DataType::Null => PyList::new(py, (0..array.len()).map(|_| py.None())),
        DataType::Boolean => PyList::new(py, array.as_boolean()),
        DataType::Float16 => {
            PyList::new(py, array.as_primitive::<Float16Type>().iter().map(|value| value.map(f32::from)))
        }
        DataType::Float32 => PyList::new(py, array.as_primitive::<Float32Type>()),
        DataType::Float64 => PyList::new(py, array.as_primitive::<Float64Type>()),
        DataType::Decimal128(..) => PyList::new(py, array.as_primitive::<Decimal128Type>()),
        DataType::Utf8 => PyList::new(py, array.as_string::<i32>()),
        DataType::LargeUtf8 => PyList::new(py, array.as_string::<i64>()),
        DataType::Utf8View => PyList::new(py, array.as_string_view()),
        DataType::Binary => PyList::new(py, array.as_binary::<i32>().iter().map(bytes)),
        DataType::LargeBinary => PyList::new(py, array.as_binary::<i64>().iter().map(bytes)),
        DataType::BinaryView => PyList::new(py, array.as_binary_view().iter().map(bytes)),
        DataType::FixedSizeBinary(_) => PyList::new(py, array.as_fixed_size_binary().iter().map(bytes)),
        DataType::List(_) => lists(py, array.as_list::<i32>()),
        DataType::LargeList(_) => lists(py, array.as_list::<i64>()),
        DataType::FixedSizeList(..) => rows(py, array, |row| to_list(py, &array.as_fixed_size_list().value(row))),
        DataType::Struct(_) => dicts(py, array.as_struct()),
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let keys = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
            // The dictionary may be a whole block's, and rows must not share a mutable value.
            rows(py, array, |row| to_list(py, &dictionary.values().slice(keys[row], 1))?.get_item(0))
        }
        other => unreachable!("{other} is not plain"),
    }
}

pub(crate) fn joined<'py>(py: Python<'py>, pieces: &[(ArrayRef, Range<usize>)]) -> PyResult<Bound<'py, PyList>> {
    let mut values = Vec::with_capacity(pieces.len());
    for (array, rows) in pieces {
        match array.as_string_opt::<i32>().filter(|texts| texts.null_count() == 0) {
            Some(texts) => values.extend(rows.clone().map(|row| PyString::new(py, texts.value(row)).into_any())),
            None => values.extend(to_list(py, &array.slice(rows.start, rows.len()))?),
        }
    }
    PyList::new(py, values)
}

/// The values of a column of JSON text.
pub(crate) fn parsed<'py>(loads: &Bound<'py, PyAny>, array: &dyn Array) -> PyResult<Bound<'py, PyList>> {
    rows(loads.py(), array, |row| {
        loads.call1((array.as_string::<i32>().value(row),))
    })
}

fn rows<'py, T>(
    py: Python<'py>,
    array: &dyn Array,
    value: impl Fn(usize) -> PyResult<Bound<'py, T>>,
) -> PyResult<Bound<'py, PyList>> {
    let values = (0..array.len()).map(|row| array.is_valid(row).then(|| value(row).map(Bound::into_any)).transpose());
    PyList::new(py, values.collect::<PyResult<Vec<_>>>()?)
}

fn lists<'py, O: OffsetSizeTrait>(py: Python<'py>, array: &GenericListArray<O>) -> PyResult<Bound<'py, PyList>> {
    rows(py, array, |row| to_list(py, &array.value(row)))
}

fn dicts<'py>(py: Python<'py>, array: &StructArray) -> PyResult<Bound<'py, PyList>> {
    let members = array.fields().iter().zip(array.columns());
    let members = members.map(|(field, values)| Ok((PyString::new(py, field.name()), to_list(py, values)?)));
    let members = members.collect::<PyResult<Vec<_>>>()?;
    rows(py, array, |row| {
        let dict = PyDict::new(py);
        members
            .iter()
            .try_for_each(|(name, values)| dict.set_item(name, values.get_item(row)?))?;
        Ok(dict)
    })
}
