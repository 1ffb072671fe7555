//! Waits without the GIL, and honours Ctrl-C.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;
use shardfeed_error::{Error, Result};

use crate::errors::{OrRaise, exception};

/// How often a waiting thread lets Python run its signal handlers.
pub(crate) const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// Runs `work` on a thread of its own, and `meanwhile` between waits. If that or a signal handler raises, the thread is
/// left to end when the Loader closes.
pub(crate) fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
    mut meanwhile: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    let (sender, mut receiver) = channel();
    let thread = std::thread::Builder::new()
        .name("sf-wait".into())
        .spawn(move || drop(sender.send(work())));
    let thread = thread
        .map_err(|cause| Error::io("start a thread", cause))
        .or_raise(py)?;
    loop {
        let receiver = &mut receiver;
        let received = py.detach(move || receiver.recv_timeout(SIGNAL_POLL));
        crate::log::flush(py)?;
        match received {
            Ok(outcome) => {
                let _ = thread.join();
                return outcome.or_raise(py);
            }
            Err(RecvTimeoutError::Disconnected) => return Err(exception(py, &Error::panicked("opening the dataset"))),
            Err(RecvTimeoutError::Timeout) => py.check_signals().and_then(|()| meanwhile())?,
        }
    }
}
