//! Asks a daemon how it is doing, for `wait` and `status`.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use shardfeed_error::{Error, Result};

use crate::frame::{self, MAX_FRAME_BYTES};
use crate::socket;
use crate::wire::{Reply, Request, Status, StatusQuery, reply, request, unexpected};

pub struct Monitor {
    path: PathBuf,
    patience: Duration,
    stream: Option<UnixStream>,
}

impl Monitor {
    /// A daemon that is silent for `patience` counts as absent.
    pub fn new(path: PathBuf, patience: Duration) -> Self {
        Self {
            path,
            patience,
            stream: None,
        }
    }

    /// The inner error says that no daemon answers now, and the outer that none ever will.
    pub fn status(&mut self) -> Result<Result<Status>> {
        self.ask(StatusQuery { readiness: false })
    }

    /// As `status`, with no ranks or cache size. It waits a moment for the preparation to end.
    pub fn readiness(&mut self) -> Result<Result<Status>> {
        self.ask(StatusQuery { readiness: true })
    }

    fn ask(&mut self, query: StatusQuery) -> Result<Result<Status>> {
        match self.exchange(query) {
            Ok(Some(reply::Body::Status(status))) => Ok(Ok(status)),
            Ok(_) => Err(unexpected()),
            Err(cause) => {
                let why = if cause.kind() == io::ErrorKind::WouldBlock {
                    "it is silent".to_owned()
                } else {
                    cause.to_string()
                };
                let absent = Error::other(format!("no daemon answers at `{}`: {why}", self.path.display()))
                    .with_hint("start `shardfeed serve`, or name its socket with --socket");
                socket::refusal(&self.path, &cause).map_or(Ok(Err(absent)), Err)
            }
        }
    }

    fn exchange(&mut self, query: StatusQuery) -> io::Result<Option<reply::Body>> {
        let stream = self.stream.take().map_or_else(|| self.connect(), Ok)?;
        frame::send(
            &stream,
            &Request {
                id: 1,
                body: Some(request::Body::Status(query)),
            },
            None,
        )?;
        let (reply, _): (Reply, _) = frame::receive(&stream, MAX_FRAME_BYTES)?;
        self.stream = Some(stream);
        Ok(reply.body)
    }

    fn connect(&self) -> io::Result<UnixStream> {
        let stream = socket::connect(&self.path)?;
        stream.set_read_timeout(Some(self.patience))?;
        socket::greet(&stream).map(|()| stream)
    }
}
