//! Turns a batch into the Python object that the user asked for.

use arrow_array::{ArrayRef, StructArray};
use arrow_schema::{Fields, Schema};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use shardfeed_error::Error;
use shardfeed_loader::{Batch, Output, Values};

use crate::arrow::Importer;
use crate::errors::OrRaise;
use crate::lists::{is_plain, to_list};
use crate::tensors::ArrayType;

pub(crate) enum Column {
    Tensor(ArrayType),
    List,
    /// Dates, decimals, maps and the like.
    ListByPyarrow(Importer),
}

pub(crate) enum Exporter {
    /// `wrap` is called on each numpy array.
    Dict {
        columns: Vec<(Py<PyString>, Column)>,
        wrap: Option<Py<PyAny>>,
    },
    RecordBatch {
        fields: Fields,
        importer: Importer,
    },
}

impl Exporter {
    pub(crate) fn dicts(py: Python<'_>, outputs: &[Output], wrap: Option<Py<PyAny>>) -> PyResult<Self> {
        let column = |output: &Output| {
            let column = match &output.tensor {
                Some(row) => Column::Tensor(ArrayType::new(py, row)?),
                None if is_plain(output.field.data_type()) => Column::List,
                None => Column::ListByPyarrow(Importer::of_arrays(py, &output.field)?),
            };
            Ok((PyString::intern(py, output.field.name()).unbind(), column))
        };
        Ok(Self::Dict { columns: outputs.iter().map(column).collect::<PyResult<_>>()?, wrap })
    }

    pub(crate) fn record_batches(py: Python<'_>, schema: &Schema) -> PyResult<Self> {
        Ok(Self::RecordBatch { fields: schema.fields().clone(), importer: Importer::of_batches(py, schema)? })
    }

    pub(crate) fn export<'py>(&self, py: Python<'py>, batch: Batch) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Dict { columns, wrap } => {
                let dict = PyDict::new(py);
                for ((name, column), values) in columns.iter().zip(batch.columns) {
                    let value = match (column, values, wrap) {
                        (Column::Tensor(kind), Values::Tensor(tensor), None) => kind.array(py, tensor, batch.rows)?,
                        (Column::Tensor(kind), Values::Tensor(tensor), Some(wrap)) => {
                            wrap.bind(py).call1((kind.array(py, tensor, batch.rows)?,))?
                        }
                        (Column::ListByPyarrow(importer), values, _) => {
                            importer.import(py, &into_array(values))?.call_method0(intern!(py, "to_pylist"))?
                        }
                        (_, values, _) => to_list(py, &into_array(values))?.into_any(),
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
        Values::Tensor(_) => unreachable!("the plan has an array here"),
    }
}
