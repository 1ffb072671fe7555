//! `shardfeed run`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use rustix::process::{Pid, kill_process};
use shardfeed_error::{Error, Result};
use shardfeed_prepare::{DATASET_OPTIONS, absolute_source};
use signal_hook::consts::{SIGCHLD, SIGQUIT, SIGUSR1, SIGUSR2};

use super::serve::{Service, raise_descriptor_limit};
use crate::arguments::Arguments;
use crate::console::Console;
use crate::signals::Signals;

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let (sources, options) = arguments.required_dataset()?;
    let signals = Signals::catch(&[SIGCHLD, SIGQUIT, SIGUSR1, SIGUSR2])?;
    let folder;
    let socket = match options.path("socket") {
        Some(socket) => socket,
        None => {
            folder = tempfile::Builder::new()
                .prefix("shardfeed-")
                .tempdir()
                .map_err(|cause| Error::io("create a folder for the socket", cause))?;
            folder.path().join("socket")
        }
    };
    raise_descriptor_limit();
    let service = Service::start(&sources, &options, &socket)?;
    let code = match service.prepare(&signals, console, arguments.outputs()) {
        Ok(Ok(())) => launch(&arguments.program, &sources, &service, &signals, console),
        Ok(Err(error)) => Err(error),
        Err(signal) => Ok(signal.exit_code()),
    };
    service.stop();
    code
}

fn launch(
    program: &[OsString],
    sources: &[String],
    service: &Service,
    signals: &Signals,
    console: &Console,
) -> Result<u8> {
    let mut command = Command::new(&program[0]);
    let sources: Vec<String> = sources.iter().map(|source| absolute_source(source)).collect();
    command
        .args(&program[1..])
        .env("SHARDFEED_SOCKET", service.socket.path())
        .env("SHARDFEED_SOURCE", sources.join("\n"));
    // Ranks get the served options from the daemon. These may have been overridden, or meant for another source.
    for option in DATASET_OPTIONS {
        command.env_remove(option.variable());
    }
    match command.env_remove("SHARDFEED_PEER_TOKEN").spawn() {
        Ok(child) => attend(child, signals),
        Err(cause) => {
            let code = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
            console.fail(
                &Error::io(format_args!("run `{}`", program[0].display()), cause)
                    .with_hint("check the command after `--`"),
            );
            Ok(code)
        }
    }
}

/// Forwards signals until the child ends, and gives its exit code as a shell would.
fn attend(mut child: Child, signals: &Signals) -> Result<u8> {
    let failed = |cause| Error::io("wait for the command", cause);
    for signal in signals.iter() {
        if child.try_wait().map_err(failed)?.is_some() {
            break;
        }
        if let Some(number) = rustix::process::Signal::from_named_raw(signal.number)
            .filter(|_| signal.number != SIGCHLD && !signal.from_terminal)
        {
            let _ = kill_process(Pid::from_child(&child), number);
        }
    }
    let status = child.wait().map_err(failed)?;
    Ok(status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8)
}
