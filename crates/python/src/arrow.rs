//! Hands arrays to pyarrow through Arrow's C data interface, without copying them.

use arrow_array::Array;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_schema::{ArrowError, Field, Schema};
use pyo3::prelude::*;
use shardfeed_error::Error;

use crate::errors::exception;

const IMPORT: &str = "_import_from_c";

/// Makes pyarrow objects of one class and one type.
pub(crate) struct Importer {
    import: Py<PyAny>,
    data_type: Py<PyAny>,
}

impl Importer {
    /// For record batches, given as struct arrays.
    pub(crate) fn of_batches(py: Python<'_>, schema: &Schema) -> PyResult<Self> {
        Self::new(py, "format=\"arrow\"", ["RecordBatch", "Schema"], schema.try_into())
    }

    pub(crate) fn of_arrays(py: Python<'_>, field: &Field) -> PyResult<Self> {
        let user = format!("column `{}`, of type {},", field.name(), field.data_type());
        Self::new(py, &user, ["Array", "DataType"], field.data_type().try_into())
    }

    fn new(
        py: Python<'_>,
        user: &str,
        [class, type_class]: [&str; 2],
        described: Result<FFI_ArrowSchema, ArrowError>,
    ) -> PyResult<Self> {
        let pyarrow = py
            .import("shardfeed._errors")?
            .call_method1("need", ("pyarrow", user))?;
        let mut described = described
            .map_err(|cause| exception(py, &Error::unreadable(format!("{user} cannot be exported: {cause}"))))?;
        let data_type = pyarrow
            .getattr(type_class)?
            .call_method1(IMPORT, (&raw mut described as usize,))?;
        Ok(Self {
            import: pyarrow.getattr(class)?.getattr(IMPORT)?.unbind(),
            data_type: data_type.unbind(),
        })
    }

    pub(crate) fn into_type(self, py: Python<'_>) -> Bound<'_, PyAny> {
        self.data_type.into_bound(py)
    }

    pub(crate) fn import<'py>(&self, py: Python<'py>, array: &dyn Array) -> PyResult<Bound<'py, PyAny>> {
        // pyarrow moves the contents out and marks this one as released.
        let mut exported = FFI_ArrowArray::new(&array.to_data());
        self.import
            .bind(py)
            .call1((&raw mut exported as usize, &self.data_type))
    }
}
