//! A rank's side of the socket. One thread keeps the connection, and makes it again when the daemon restarts.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::{Digest, Manifest};
use shardfeed_prepare::{Feed, Lease, RankReport, Stage};

use crate::frame::{self, MAX_FRAME_BYTES};
use crate::wire::reply::Body as Answer;
use crate::wire::request::Body as Question;
use crate::{socket, wire};

/// How long a call waits for a daemon that has never answered, and for one that has.
const FIRST_PATIENCE: Duration = Duration::from_secs(20);
const RESTART_PATIENCE: Duration = Duration::from_secs(60);
/// A daemon that dies this often during one call is dying of that call.
const MOST_RESTARTS: u64 = 20;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// So that an announcement always fits in the socket's buffer.
const MOST_ANNOUNCED: usize = 8192;
const OPEN_ID: u64 = 1;
const NO_SOCKET: RawFd = -1;

pub(crate) struct RemoteFeed {
    link: Arc<Link>,
    keeper: Mutex<Option<JoinHandle<()>>>,
}

struct Link {
    path: PathBuf,
    open: wire::Request,
    patience: Option<Duration>,
    /// Apart from the state, because a forked child reads it and can take no lock.
    descriptor: AtomicI32,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stream: Option<Arc<UnixStream>>,
    /// The greeting and the opening have been sent on `stream`, so others may send.
    greeted: bool,
    /// Counts connections. A call that sees it change asks again.
    generation: u64,
    /// This connection's answer to the opening.
    opened: Option<Result<()>>,
    manifest: Option<Arc<Manifest>>,
    last_id: u64,
    answers: HashMap<u64, (Answer, Option<OwnedFd>)>,
    announced: Vec<u64>,
    stage: wire::Stage,
    heard: Option<Instant>,
    /// Why the last try to connect failed.
    absence: Option<String>,
    /// Closed or refused, for good.
    ended: Option<Error>,
}

impl RemoteFeed {
    pub(crate) fn start(path: PathBuf, mut request: shardfeed_prepare::Request) -> Result<Self> {
        request.pack_files()?;
        let link = Arc::new(Link {
            path: std::path::absolute(&path).doing("find", &path)?,
            patience: request.socket_timeout()?,
            open: wire::Request { id: OPEN_ID, body: Some(Question::Open(request.into())) },
            descriptor: NO_SOCKET.into(),
            state: Mutex::new(State { last_id: OPEN_ID, ..State::default() }),
            changed: Condvar::new(),
        });
        let kept = link.clone();
        let keeper = std::thread::Builder::new().name("sf-socket".into()).spawn(move || kept.keep());
        Ok(Self { link, keeper: Mutex::new(Some(keeper.map_err(|cause| Error::io("start a thread", cause))?)) })
    }
}

impl Link {
    fn keep(&self) {
        let mut pause = Duration::ZERO;
        loop {
            let Err(cause) = socket::connect(&self.path).and_then(|stream| self.listen(Arc::new(stream)));
            let mut state = self.state.lock();
            self.descriptor.store(NO_SOCKET, Ordering::Relaxed);
            if std::mem::take(&mut state.greeted) {
                (state.generation, pause) = (state.generation + 1, Duration::ZERO);
            }
            (state.stream, state.opened, state.absence) = (None, None, Some(cause.to_string()));
            state.answers.clear();
            state.ended = state.ended.take().or_else(|| socket::refusal(&self.path, &cause));
            self.changed.notify_all();
            pause = (pause * 2).clamp(Duration::from_millis(5), LONGEST_RETRY_PAUSE);
            self.changed.wait_while_for(&mut state, |state| state.ended.is_none(), pause);
            if state.ended.is_some() {
                return;
            }
        }
    }

    /// Reads replies until the connection ends.
    fn listen(&self, stream: Arc<UnixStream>) -> io::Result<std::convert::Infallible> {
        {
            let mut state = self.state.lock();
            state.ended.as_ref().map_or(Ok(()), |_| Err(ErrorKind::NotConnected))?;
            state.stream = Some(stream.clone());
            self.descriptor.store(stream.as_raw_fd(), Ordering::Relaxed);
        }
        socket::greet(&stream)?;
        frame::send(&stream, &self.open, None)?;
        self.state.lock().greeted = true;
        loop {
            let (wire::Reply { id, body }, descriptor) = frame::receive(&stream, MAX_FRAME_BYTES)?;
            let mut state = self.state.lock();
            state.heard = Some(Instant::now());
            match body {
                Some(Answer::Working(working)) => state.stage = working.stage(),
                Some(answer) if id == OPEN_ID => state.opened = Some(state.accept_manifest(answer)),
                Some(answer) if id != 0 => drop(state.answers.insert(id, (answer, descriptor))),
                _ => {}
            }
            self.changed.notify_all();
        }
    }

    /// Waits for `ready` to give an answer, as long as the daemon shows signs of life.
    fn wait<T>(&self, mut ready: impl FnMut(&mut State) -> Option<Result<T>>) -> Result<T> {
        let mut state = self.state.lock();
        let (started, generation) = (Instant::now(), state.generation);
        loop {
            if let Some(outcome) = state.ended.clone().map(Err).or_else(|| ready(&mut state)) {
                return outcome;
            }
            let patience =
                self.patience.unwrap_or(if state.heard.is_some() { RESTART_PATIENCE } else { FIRST_PATIENCE });
            let deadline = state.heard.map_or(started, |heard| heard.max(started)) + patience;
            if Instant::now() >= deadline || state.generation > generation + MOST_RESTARTS {
                return Err(self.given_up(&state, patience));
            }
            self.changed.wait_until(&mut state, deadline);
        }
    }

    fn given_up(&self, state: &State, patience: Duration) -> Error {
        let why = state.absence.as_deref().filter(|_| state.stream.is_none()).unwrap_or("it is silent");
        let message = format!("no answer from a daemon at `{}` in {patience:?}: {why}", self.path.display());
        Error::other(message)
            .with_hint("start `shardfeed serve` there, or unset the socket (SHARDFEED_SOCKET) to work without one")
    }

    fn call(&self, question: &Question) -> Result<(Answer, Option<OwnedFd>)> {
        let mut asked: Option<(u64, u64)> = None;
        self.wait(|state| {
            if let Err(error) = state.opened.clone()? {
                return Some(Err(error));
            }
            match asked.filter(|(generation, _)| *generation == state.generation) {
                Some((_, id)) => match state.answers.remove(&id)? {
                    (Answer::Failure(failure), _) => Some(Err(failure.into())),
                    answer => Some(Ok(answer)),
                },
                None => {
                    state.last_id += 1;
                    asked = Some((state.generation, state.last_id));
                    if !state.send(state.last_id, question.clone()) {
                        state.hang_up();
                    }
                    None
                }
            }
        })
    }
}

impl State {
    /// A restarted daemon must serve the same samples as before.
    fn accept_manifest(&mut self, answer: Answer) -> Result<()> {
        let manifest = match answer {
            Answer::Opened(opened) => Arc::new(Manifest::parse(&opened.manifest)?),
            Answer::Failure(failure) => return Err(failure.into()),
            _ => return Err(unexpected()),
        };
        let first = self.manifest.get_or_insert_with(|| manifest.clone());
        for split in first.splits.keys() {
            let (before, now) = (first.fingerprint(split)?, manifest.fingerprint(split)?);
            if before != now {
                return Err(Error::integrity(format!(
                    "the restarted daemon serves other data: fingerprint {now}, not {before}"
                ))
                .with_hint("serve the job from a manifest, which pins its bytes"));
            }
        }
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        self.send(0, Question::Announce(wire::Announce { shards: self.announced.clone() }));
    }

    /// Never blocks, and says whether it was sent.
    fn send(&self, id: u64, question: Question) -> bool {
        let Some(stream) = self.stream.as_ref().filter(|_| self.greeted) else { return false };
        let sent = frame::send_now(stream, &wire::Request { id, body: Some(question) });
        if sent.as_ref().is_err_and(|cause| cause.kind() != ErrorKind::WouldBlock) {
            self.hang_up();
        }
        sent.is_ok()
    }

    fn hang_up(&self) {
        let _ = self.stream.as_ref().map(|stream| stream.shutdown(Shutdown::Both));
    }
}

pub(crate) fn unexpected() -> Error {
    Error::other("the daemon's reply makes no sense").with_hint("run the same version of shardfeed on both ends")
}

impl Feed for RemoteFeed {
    fn mode(&self) -> &'static str {
        "daemon"
    }

    fn manifest(&self) -> Result<Arc<Manifest>> {
        self.link.wait(|state| state.manifest.clone().map(Ok).or_else(|| state.opened.clone()?.err().map(Err)))
    }

    fn lease(&self, shard: usize, damage: Option<&Error>) -> Result<Lease> {
        let lease = wire::Lease { shard: shard as u64, damage: damage.map(|damage| damage.message.clone()) };
        match self.link.call(&Question::Lease(lease))? {
            (Answer::Leased(leased), Some(descriptor)) => Ok(Lease {
                file: File::from(descriptor),
                key: Digest(leased.key.try_into().map_err(|_| unexpected())?),
            }),
            (Answer::Leased(_), None) => Err(Error::other("a table's descriptor did not arrive")
                .with_hint("raise the limit on open files (`ulimit -n`)")),
            _ => Err(unexpected()),
        }
    }

    fn require_room(&self, first: usize, tables: usize) -> Result<bool> {
        match self.link.call(&Question::Room(wire::RequireRoom { first_shard: first as u64, tables: tables as u64 }))? {
            (Answer::Room(room), _) => Ok(room.limited),
            _ => Err(unexpected()),
        }
    }

    fn announce(&self, shards: &[usize]) {
        let mut state = self.link.state.lock();
        state.announced = shards.iter().take(MOST_ANNOUNCED).map(|shard| *shard as u64).collect();
        state.announce();
    }

    fn stage(&self) -> Stage {
        self.link.state.lock().stage.into()
    }

    fn report(&self, report: &RankReport) {
        self.link.state.lock().send(0, Question::Report(report.into()));
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Some(self.link.descriptor.load(Ordering::Relaxed))
            .into_iter()
            .filter(|descriptor| *descriptor != NO_SOCKET)
            .collect()
    }

    fn close(&self) {
        {
            let mut state = self.link.state.lock();
            state.ended = Some(Error::usage("the Loader is closed"));
            state.hang_up();
            self.link.changed.notify_all();
        }
        let _ = self.keeper.lock().take().map(JoinHandle::join);
    }
}

impl Drop for RemoteFeed {
    fn drop(&mut self) {
        self.close();
    }
}
