//! Turns errors into the package's exceptions, and notices into its warnings.

use pyo3::prelude::*;
use shardfeed_error::{Error, Result};
use shardfeed_loader::Notice;

const MODULE: &str = "shardfeed._errors";

pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let made = py
        .import(MODULE)
        .and_then(|errors| errors.call_method1("make", (error.kind as u8, error.to_string())));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T> {
    #[inline]
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}

/// Reads a dict into the struct of the same shape.
pub(crate) fn read<T: serde::de::DeserializeOwned>(given: &Bound<'_, PyAny>) -> PyResult<T> {
    pythonize::depythonize(given)
        .map_err(|cause| Error::usage(cause.to_string()))
        .or_raise(given.py())
}

pub(crate) fn tell(py: Python<'_>, notices: Vec<Notice>) -> PyResult<()> {
    crate::log::flush(py)?;
    for notice in notices {
        match notice {
            Notice::Warning(text) => py.import(MODULE)?.call_method1("warn", (text,))?,
            Notice::Stall(text) => py.import(MODULE)?.getattr("log")?.call_method1("warning", (text,))?,
        };
    }
    Ok(())
}
