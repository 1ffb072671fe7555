//! The way from the ring to the user. It outlives passes, so uploads run ahead across an epoch's end.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use pyo3::intern;
use pyo3::prelude::*;
use shardfeed_feed::WaitCause;
use shardfeed_loader::{Batch, Loader, lock};
use shardfeed_order::Step;

use crate::errors::{OrRaise, tell};
use crate::export::Exporter;
use crate::wait::SIGNAL_POLL;

/// How often a waiting consumer looks for more batches to send, while too few are on their way.
const TOP_UP_POLL: Duration = Duration::from_millis(2);
/// How often a waiting consumer asks whether the device has run out of work.
const BUSY_POLL: Duration = Duration::from_micros(250);

type Tickets = VecDeque<(Step, Py<PyAny>)>;

pub(crate) struct Delivery {
    pub exporter: Exporter,
    /// A `shardfeed._uploader.Uploader`.
    uploader: Option<Py<PyAny>>,
    /// The most batches that it takes at once.
    group: usize,
    /// It gets more once fewer than this are on their way.
    ahead: usize,
    tickets: Mutex<Tickets>,
}

impl Delivery {
    pub(crate) fn new(exporter: Exporter, uploader: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let number = |name| {
            uploader
                .as_ref()
                .map_or(Ok(1), |uploader| uploader.getattr(name)?.extract())
        };
        let group = number("group")?;
        let ahead = number("ahead")?;
        Ok(Self {
            exporter,
            uploader: uploader.map(Bound::unbind),
            group,
            ahead,
            tickets: Mutex::default(),
        })
    }

    pub(crate) fn group(&self) -> usize {
        self.group
    }

    pub(crate) fn fetch<'py>(&self, py: Python<'py>, loader: &Loader, step: &Step) -> PyResult<Bound<'py, PyAny>> {
        let Some(uploader) = self.uploader.as_ref().map(|uploader| uploader.bind(py)) else {
            return self.exporter.export(py, self.wait_for(py, loader, step)?);
        };
        // Taken out, because dropping a ticket runs Python code.
        let mut tickets = std::mem::take(&mut *lock(&self.tickets));
        if tickets.front().is_none_or(|(ahead, _)| ahead != step) {
            tickets.clear();
            let first = (step.clone(), self.wait_for(py, loader, step)?);
            self.upload(uploader, loader, first, &mut tickets)?;
        }
        let (_, ticket) = tickets.pop_front().expect("an upload gives a ticket for each batch");
        loop {
            while tickets.len() < self.ahead
                && let Some(first) = loader.following()
            {
                self.upload(uploader, loader, first, &mut tickets)?;
            }
            let batch = uploader.call_method1(intern!(py, "hand_over"), (&ticket,))?;
            if !batch.is_none() {
                std::mem::swap(&mut *lock(&self.tickets), &mut tickets);
                return Ok(batch);
            }
            self.pause(py, loader, |limit| {
                let limit = if tickets.len() < self.ahead {
                    limit.min(TOP_UP_POLL)
                } else {
                    limit
                };
                let is_in_callables = uploader.call_method1(intern!(py, "wait"), (&ticket, limit.as_secs_f64()))?;
                Ok(if is_in_callables.is_truthy()? {
                    WaitCause::Python
                } else {
                    WaitCause::Gather
                })
            })?;
        }
    }

    /// Sends `first`, and with it the finished batches that follow, up to a group.
    fn upload(
        &self,
        uploader: &Bound<'_, PyAny>,
        loader: &Loader,
        first: (Step, Batch),
        tickets: &mut Tickets,
    ) -> PyResult<()> {
        let py = uploader.py();
        let group = std::iter::once(first)
            .chain(std::iter::from_fn(|| loader.following()))
            .take(self.group);
        let (steps, batches): (Vec<Step>, Vec<Batch>) = group.unzip();
        let batches = batches
            .into_iter()
            .map(|batch| self.exporter.export(py, batch))
            .collect::<PyResult<Vec<_>>>()?;
        let positions: Vec<_> = steps
            .iter()
            .map(|step| (step.position.epoch, step.position.offset))
            .collect();
        let sent: Vec<Py<PyAny>> = uploader
            .call_method1(intern!(py, "upload"), (batches, positions))?
            .extract()?;
        tickets.extend(steps.into_iter().zip(sent));
        Ok(())
    }

    fn wait_for(&self, py: Python<'_>, loader: &Loader, step: &Step) -> PyResult<Batch> {
        loop {
            if let Some(batch) = loader.ready(step).or_raise(py)? {
                return Ok(batch);
            }
            self.pause(py, loader, |limit| py.detach(|| loader.attend(limit)).or_raise(py))?;
        }
    }

    /// Lets `wait` take some time. That time is lost only if the device has nothing to do meanwhile.
    fn pause(
        &self,
        py: Python<'_>,
        loader: &Loader,
        wait: impl FnOnce(Duration) -> PyResult<WaitCause>,
    ) -> PyResult<()> {
        py.check_signals()?;
        tell(py, loader.take_notices())?;
        let is_busy = match &self.uploader {
            Some(uploader) => uploader.call_method0(py, intern!(py, "is_busy"))?.is_truthy(py)?,
            None => false,
        };
        let since = Instant::now();
        let cause = wait(if is_busy { BUSY_POLL } else { SIGNAL_POLL })?;
        loader.count_wait(cause, if is_busy { Duration::ZERO } else { since.elapsed() });
        Ok(())
    }
}
