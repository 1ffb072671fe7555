//! A rank's connection. One thread keeps it, and makes it again when the daemon restarts.

use std::collections::HashMap;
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
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Manifest, MixOutline};

use crate::frame::{self, MAX_FRAME_BYTES};
use crate::socket;
use crate::wire::reply::Body as Answer;
use crate::wire::request::Body as Question;
use crate::wire::{self, unexpected};

/// How long a call waits for a daemon that has never answered, and for one that has.
const FIRST_PATIENCE: Duration = Duration::from_secs(20);
const RESTART_PATIENCE: Duration = Duration::from_secs(60);
/// A daemon that dies this often during one call is dying of that call.
const MOST_RESTARTS: u64 = 20;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const OPEN_ID: u64 = 1;
const NO_SOCKET: RawFd = -1;

pub(crate) struct Connection {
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
    manifests: Option<Vec<Arc<Manifest>>>,
    mix: Option<MixOutline>,
    last_id: u64,
    answers: HashMap<u64, (Answer, Option<OwnedFd>)>,
    /// It is sent again to a restarted daemon.
    announced: Option<wire::Announce>,
    working: wire::Working,
    heard: Option<Instant>,
    /// Why the last try to connect failed.
    absence: Option<String>,
    /// Closed or refused, for good.
    ended: Option<Error>,
}

impl Connection {
    pub(crate) fn start(path: PathBuf, open: wire::Open, patience: Option<Duration>) -> Result<Self> {
        let link = Arc::new(Link {
            path,
            patience,
            open: wire::Request {
                id: OPEN_ID,
                body: Some(Question::Open(open)),
            },
            descriptor: NO_SOCKET.into(),
            state: Mutex::new(State {
                last_id: OPEN_ID,
                ..State::default()
            }),
            changed: Condvar::new(),
        });
        let kept = link.clone();
        let keeper = std::thread::Builder::new()
            .name("sf-socket".into())
            .spawn(move || kept.keep());
        Ok(Self {
            link,
            keeper: Mutex::new(Some(keeper.map_err(|cause| Error::io("start a thread", cause))?)),
        })
    }

    pub(crate) fn manifests(&self) -> Result<Vec<Arc<Manifest>>> {
        self.link.wait(|state| match (&state.manifests, &state.opened) {
            (Some(manifests), _) => Some(Ok(manifests.clone())),
            (None, Some(Err(error))) => Some(Err(error.clone())),
            _ => None,
        })
    }

    /// Comes after `manifests`.
    pub(crate) fn mix(&self) -> Option<MixOutline> {
        self.link.state.lock().mix.clone()
    }

    pub(crate) fn call(&self, question: &Question) -> Result<(Answer, Option<OwnedFd>)> {
        self.link.call(question)
    }

    pub(crate) fn announce(&self, announce: wire::Announce) {
        let mut state = self.link.state.lock();
        state.announced = Some(announce);
        state.announce();
    }

    pub(crate) fn report(&self, report: wire::Report) {
        self.link.state.lock().send(0, Question::Report(report));
    }

    pub(crate) fn working(&self) -> wire::Working {
        self.link.state.lock().working
    }

    pub(crate) fn descriptor(&self) -> Option<RawFd> {
        Some(self.link.descriptor.load(Ordering::Relaxed)).filter(|descriptor| *descriptor != NO_SOCKET)
    }

    pub(crate) fn close(&self) {
        {
            let mut state = self.link.state.lock();
            state.ended = Some(Error::usage("the Loader is closed"));
            state.hang_up();
            self.link.changed.notify_all();
        }
        let _ = self.keeper.lock().take().map(JoinHandle::join);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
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
                state.generation += 1;
                pause = Duration::ZERO;
            }
            state.stream = None;
            state.opened = None;
            state.absence = Some(cause.to_string());
            state.answers.clear();
            state.ended = state.ended.take().or_else(|| socket::refusal(&self.path, &cause));
            self.changed.notify_all();
            pause = (pause * 2).clamp(Duration::from_millis(5), LONGEST_RETRY_PAUSE);
            self.changed
                .wait_while_for(&mut state, |state| state.ended.is_none(), pause);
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
                Some(Answer::Working(working)) => state.working = working,
                Some(answer) if id == OPEN_ID => state.opened = Some(state.accept_manifests(answer)),
                Some(answer) if id != 0 => drop(state.answers.insert(id, (answer, descriptor))),
                _ => {}
            }
            self.changed.notify_all();
        }
    }

    /// Waits for `ready` to give an answer, as long as the daemon shows signs of life.
    fn wait<T>(&self, mut ready: impl FnMut(&mut State) -> Option<Result<T>>) -> Result<T> {
        let mut state = self.state.lock();
        let started = Instant::now();
        let generation = state.generation;
        loop {
            if let Some(outcome) = state.ended.clone().map(Err).or_else(|| ready(&mut state)) {
                return outcome;
            }
            let patience = self.patience.unwrap_or(if state.heard.is_some() {
                RESTART_PATIENCE
            } else {
                FIRST_PATIENCE
            });
            let deadline = state.heard.map_or(started, |heard| heard.max(started)) + patience;
            if Instant::now() >= deadline || state.generation > generation + MOST_RESTARTS {
                return Err(self.given_up(&state, patience));
            }
            self.changed.wait_until(&mut state, deadline);
        }
    }

    fn given_up(&self, state: &State, patience: Duration) -> Error {
        let why = state
            .absence
            .as_deref()
            .filter(|_| state.stream.is_none())
            .unwrap_or("it is silent");
        let message = format!(
            "no answer from a daemon at `{}` in {patience:?}: {why}",
            self.path.display()
        );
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
    fn accept_manifests(&mut self, answer: Answer) -> Result<()> {
        let opened = match answer {
            Answer::Opened(opened) => opened,
            Answer::Failure(failure) => return Err(failure.into()),
            _ => return Err(unexpected()),
        };
        let texts = std::iter::once(&opened.manifest).chain(&opened.more);
        let manifests = texts
            .map(|text| Manifest::parse(text).map(Arc::new))
            .collect::<Result<Vec<_>>>()?;
        if let Some(json) = opened.mix.filter(|_| self.manifests.is_none()) {
            self.mix = Some(serde_json::from_slice(&json).map_err(|_| unexpected())?);
        }
        let first = self.manifests.get_or_insert_with(|| manifests.clone());
        if manifests.len() < first.len() {
            return Err(unexpected());
        }
        for (before, now) in first.iter().zip(&manifests) {
            require_same_samples(before, now)?;
        }
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        if let Some(announced) = &self.announced {
            self.send(0, Question::Announce(announced.clone()));
        }
    }

    /// Never blocks, and says whether it was sent.
    fn send(&self, id: u64, question: Question) -> bool {
        let Some(stream) = self.stream.as_ref().filter(|_| self.greeted) else {
            return false;
        };
        let sent = frame::send_now(
            stream,
            &wire::Request {
                id,
                body: Some(question),
            },
        );
        if sent.as_ref().is_err_and(|cause| cause.kind() != ErrorKind::WouldBlock) {
            self.hang_up();
        }
        sent.is_ok()
    }

    fn hang_up(&self) {
        let _ = self.stream.as_ref().map(|stream| stream.shutdown(Shutdown::Both));
    }
}

fn require_same_samples(before: &Manifest, now: &Manifest) -> Result<()> {
    for split in before.splits.keys() {
        let before = before.fingerprint(split)?;
        let now = now.fingerprint(split)?;
        if before != now {
            let message = format!("the restarted daemon serves other data: fingerprint {now}, not {before}");
            return Err(Error::integrity(message).with_hint("serve the job from a manifest, which pins its bytes"));
        }
    }
    Ok(())
}
