//! Signals as events, and work that stops cleanly for them.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use shardfeed_error::{Error, Result, catch_panic};
use shardfeed_prepare::Engine;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};

use crate::console::Console;
use crate::progress::Progress;

const TICK: Duration = Duration::from_millis(50);
/// How long stopped work gets to save its progress. A pod's sidecar should be gone within two seconds.
const GRACE: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub number: i32,
    /// The terminal sent it, and so to our children too.
    pub from_terminal: bool,
}

impl Signal {
    pub(crate) fn is_stop(self) -> bool {
        [SIGINT, SIGTERM, SIGHUP].contains(&self.number)
    }

    pub(crate) fn exit_code(self) -> u8 {
        128 + self.number as u8
    }
}

pub(crate) struct Signals(Receiver<Signal>);

impl Signals {
    /// Catches the signals that ask to stop, and `others`. One that was ignored, as under nohup, stays ignored.
    pub(crate) fn catch(others: &[i32]) -> Result<Self> {
        let failed = |cause| Error::io("catch signals", cause);
        let hangup = Some(SIGHUP).filter(|_| !is_ignored(SIGHUP));
        // With SIGXFSZ caught, a limit on file sizes is an error like a full disk.
        let numbers = [SIGINT, SIGTERM, SIGXFSZ]
            .into_iter()
            .chain(hangup)
            .chain(others.iter().copied());
        let mut caught = SignalsInfo::<WithOrigin>::new(numbers).map_err(failed)?;
        let (sender, receiver) = mpsc::channel();
        let forward = move || {
            for Origin {
                signal: number, cause, ..
            } in caught.forever().filter(|origin| origin.signal != SIGXFSZ)
            {
                let _ = sender.send(Signal {
                    number,
                    from_terminal: cause == Cause::Kernel,
                });
            }
        };
        std::thread::Builder::new()
            .name("sf-signals".into())
            .spawn(forward)
            .map_err(failed)?;
        Ok(Self(receiver))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Signal> {
        self.0.iter()
    }

    /// Runs `work` and shows its progress. A signal to stop ends it, and is the inner error.
    pub(crate) fn supervise<T: Send + 'static>(
        &self,
        engine: &Engine,
        console: &Console,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Result<T>, Signal> {
        let (sender, done) = mpsc::channel();
        if let Err(cause) = std::thread::Builder::new()
            .name("sf-main".into())
            .spawn(move || sender.send(catch_panic("preparing", work)))
        {
            return Ok(Err(Error::io("start a thread", cause)));
        }
        let mut progress = Progress::new(engine, console);
        loop {
            match done.recv_timeout(TICK) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Disconnected) => return Ok(Err(Error::panicked("preparing"))),
                Err(RecvTimeoutError::Timeout) => progress.update(),
            }
            if let Some(signal) = self.0.try_iter().find(|signal| signal.is_stop()) {
                let deadline = wind_down(engine);
                let _ = done.recv_timeout(deadline.saturating_duration_since(Instant::now()));
                return Err(signal);
            }
        }
    }
}

/// Stops the engine, waits for its downloads to save their progress, and returns when the grace ends.
pub(crate) fn wind_down(engine: &Engine) -> Instant {
    let deadline = Instant::now() + GRACE;
    engine.stop_and_wait(GRACE);
    deadline
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
