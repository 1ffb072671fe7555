//! Turns a batch into the Python object that the user asked for.

use std::collections::HashMap;

use arrow_array::{ArrayRef, StructArray};
use arrow_schema::{Fields, Schema};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{IntoPyObjectExt, intern};
use shardfeed_error::Error;
use shardfeed_loader::{Batch, Output, Scalar, Values};

use crate::arrow::Importer;
use crate::errors::OrRaise;
use crate::lists::{is_plain, joined, parsed, to_list};
use crate::tensors::ArrayType;

pub(crate) enum Column {
    /// With what is called on each numpy array.
    Tensor(ArrayType, Option<Py<PyAny>>),
    List,
    /// With `json.loads`.
    Json(Py<PyAny>),
    /// Dates, decimals, maps and the like.
    ListByPyarrow(Importer),
}

pub(crate) enum Exporter {
    Dict(Vec<(Py<PyString>, Column)>),
    RecordBatch { fields: Fields, importer: Importer },
}

impl Exporter {
    /// `wraps` has, by the name of a type, what is called on each numpy array of that type.
    pub(crate) fn dicts(py: Python<'_>, outputs: &[Output], wraps: &HashMap<String, Py<PyAny>>) -> PyResult<Self> {
        let column = |output: &Output| {
            let column = match &output.tensor {
                Some(row) => Column::Tensor(
                    ArrayType::new(py, row)?,
                    wraps.get(row.dtype.name).map(|wrap| wrap.clone_ref(py)),
                ),
                None if output.is_json => Column::Json(py.import("json")?.getattr("loads")?.unbind()),
                None if is_plain(output.field.data_type()) => Column::List,
                None => Column::ListByPyarrow(Importer::of_arrays(py, &output.field)?),
            };
            Ok((PyString::intern(py, output.field.name()).unbind(), column))
        };
        Ok(Self::Dict(outputs.iter().map(column).collect::<PyResult<_>>()?))
    }

    pub(crate) fn record_batches(py: Python<'_>, schema: &Schema) -> PyResult<Self> {
        Ok(Self::RecordBatch {
            fields: schema.fields().clone(),
            importer: Importer::of_batches(py, schema)?,
        })
    }

    pub(crate) fn export<'py>(&self, py: Python<'py>, batch: Batch) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Dict(columns) => {
                let dict = PyDict::new(py);
                for ((name, column), values) in columns.iter().zip(batch.columns) {
                    let value = match (column, values) {
                        (Column::Tensor(kind, None), Values::Tensor(tensor)) => kind.array(py, tensor, batch.rows)?,
                        (Column::Tensor(kind, Some(wrap)), Values::Tensor(tensor)) => {
                            wrap.bind(py).call1((kind.array(py, tensor, batch.rows)?,))?
                        }
                        (Column::Tensor(kind, wrap), Values::Apart(rows)) => {
                            let row = |tensor| {
                                let array = kind.array(py, tensor, 1)?.get_item(0)?;
                                wrap.as_ref()
                                    .map_or(Ok(array.clone()), |wrap| wrap.bind(py).call1((array,)))
                            };
                            PyList::new(py, rows.into_iter().map(row).collect::<PyResult<Vec<_>>>()?)?.into_any()
                        }
                        (_, Values::Scalar(Scalar::Flag(flag))) => flag.into_bound_py_any(py)?,
                        (_, Values::Scalar(Scalar::Number(number))) => number.into_bound_py_any(py)?,
                        (_, Values::Pieces(pieces)) => joined(py, &pieces)?.into_any(),
                        (Column::ListByPyarrow(importer), values) => importer
                            .import(py, &into_array(values))?
                            .call_method0(intern!(py, "to_pylist"))?,
                        (Column::Json(loads), values) => parsed(loads.bind(py), &into_array(values))?.into_any(),
                        (_, values) => to_list(py, &into_array(values))?.into_any(),
                    };
                    dict.set_item(name, value)?;
                }
                Ok(dict.into_any())
            }
            Self::RecordBatch { fields, importer } => {
                let columns = batch.columns.into_iter().map(into_array).collect();
                let rows = StructArray::try_new_with_length(fields.clone(), columns, None, batch.rows);
                let misfit = |cause| Error::unreadable(format!("a batch does not fit the manifest's schema: {cause}"));
                importer.import(py, &rows.map_err(misfit).or_raise(py)?)
            }
        }
    }
}

fn into_array(values: Values) -> ArrayRef {
    match values {
        Values::Array(array) => array,
        _ => unreachable!("the plan has an array here"),
    }
}
