//! `shardfeed wait`

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::json;
use shardfeed_daemon::{Monitor, Status};
use shardfeed_error::{Error, Result};
use shardfeed_feed::Forecast;

use crate::arguments::Arguments;
use crate::console::Console;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let timeout = arguments.options.duration("timeout")?.unwrap_or(DEFAULT_TIMEOUT);
    let mut monitor = Monitor::new(arguments.socket()?, timeout.max(Duration::from_secs(1)));
    let start_timeout = arguments.options.duration("start_timeout")?;
    let mut forecast = Forecast::default();
    let mut ticks = None;
    let mut moved = Instant::now();
    let mut logged = Instant::now();
    loop {
        let state = match monitor.readiness()? {
            Ok(Status {
                failure: Some(failure), ..
            }) => return Err(failure.into()),
            Ok(status) if status.ready => return console.summary(&json!({ "ready": true }), "ready\n").map(|()| 0),
            Ok(status) => {
                if ticks.replace(status.ticks) != Some(status.ticks) {
                    moved = Instant::now();
                }
                let fetched = ByteSize(status.origin_bytes + status.peer_bytes);
                let progress = forecast.describe(status.progress(), Instant::now());
                Error::other(format!("{progress}; {fetched} fetched"))
                    .with_hint("see the daemon's log, or raise --timeout")
            }
            Err(absent) if ticks.is_none() && start_timeout.is_some_and(|limit| moved.elapsed() >= limit) => {
                return Err(Error::usage(absent.message).with_hint(
                    "start the daemon first; in a pod `shardfeed` must come before `shardfeed-wait`, so a patch that \
                     names the second has to list the first before it",
                ));
            }
            Err(absent) => {
                std::thread::sleep(RETRY_PAUSE);
                absent
            }
        };
        if moved.elapsed() >= timeout {
            return Err(state.within(format_args!(
                "timed out after {} without progress",
                humantime::format_duration(timeout)
            )));
        }
        if logged.elapsed() >= LINE_INTERVAL {
            tracing::info!("waiting: {}", state.message);
            logged = Instant::now();
        }
    }
}
