//! The iterator over one epoch.

use pyo3::prelude::*;
use shardfeed_loader::PassId;

use crate::errors::{OrRaise, tell};
use crate::session::Session;

#[pyclass(frozen, module = "shardfeed._native")]
pub(crate) struct Pass {
    session: Py<Session>,
    id: PassId,
}

#[pymethods]
impl Pass {
    /// Ends the session's pass before.
    #[new]
    fn new(py: Python<'_>, session: Py<Session>) -> PyResult<Self> {
        let id = session.get().loader(py)?.new_pass().or_raise(py)?;
        Ok(Self { session, id })
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let session = self.session.get();
        let loader = session.loader(py)?;
        // A loop in C, such as `list(loader)`, would never look.
        py.check_signals()?;
        while let Some(step) = loader.wanted(self.id).or_raise(py)? {
            let batch = session.delivery(py)?.fetch(py, loader, &step)?;
            if loader.delivered(self.id, &step).or_raise(py)? {
                tell(py, loader.take_notices())?;
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if let Ok(loader) = self.session.get().usable() {
            loader.drop_pass(self.id);
        }
    }
}
