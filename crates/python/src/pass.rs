//! The iterator over one epoch.

use std::collections::VecDeque;
use std::sync::Mutex;

use pyo3::intern;
use pyo3::prelude::*;
use shardfeed_loader::{Batch, Loader, PassId, Step, lock};

use crate::errors::{OrRaise, tell};
use crate::export::Exporter;
use crate::session::Session;
use crate::wait::SIGNAL_POLL;

/// How many batches are on their way to a device while the user has one.
const UPLOADS_AHEAD: usize = 2;

/// The way from the ring to the user. It outlives passes, so uploads run ahead across an epoch's end.
pub(crate) struct Delivery {
    exporter: Exporter,
    /// Has `upload(batch) -> ticket` and `hand_over(ticket) -> batch`.
    uploader: Option<Py<PyAny>>,
    tickets: Mutex<VecDeque<(Step, Py<PyAny>)>>,
}

impl Delivery {
    pub(crate) fn new(exporter: Exporter, uploader: Option<Py<PyAny>>) -> Self {
        Self { exporter, uploader, tickets: Mutex::default() }
    }

    fn fetch<'py>(&self, py: Python<'py>, loader: &Loader, step: &Step) -> PyResult<Bound<'py, PyAny>> {
        let Some(uploader) = self.uploader.as_ref().map(|uploader| uploader.bind(py)) else {
            return self.exporter.export(py, wait_for(py, loader, step)?);
        };
        let upload = |batch| uploader.call_method1(intern!(py, "upload"), (self.exporter.export(py, batch)?,));
        // Taken out, because dropping a ticket runs Python code.
        let mut tickets = std::mem::take(&mut *lock(&self.tickets));
        let ticket = match tickets.pop_front().filter(|(ahead, _)| ahead == step) {
            Some((_, ticket)) => ticket.into_bound(py),
            None => {
                tickets.clear();
                upload(wait_for(py, loader, step)?)?
            }
        };
        let batch = uploader.call_method1(intern!(py, "hand_over"), (ticket,))?;
        while tickets.len() < UPLOADS_AHEAD
            && let Some((step, batch)) = loader.following()
        {
            tickets.push_back((step, upload(batch)?.unbind()));
        }
        std::mem::swap(&mut *lock(&self.tickets), &mut tickets);
        Ok(batch)
    }
}

fn wait_for(py: Python<'_>, loader: &Loader, step: &Step) -> PyResult<Batch> {
    loop {
        if let Some(batch) = loader.ready(step).or_raise(py)? {
            return Ok(batch);
        }
        py.check_signals()?;
        tell(py, loader.take_notices())?;
        py.detach(|| loader.attend(SIGNAL_POLL)).or_raise(py)?;
    }
}

#[pyclass(frozen, module = "shardfeed._native")]
pub(crate) struct Pass {
    pub session: Py<Session>,
    pub id: PassId,
}

#[pymethods]
impl Pass {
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
