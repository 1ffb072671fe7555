//! The daemon's side of one connection. Whatever a client does, it delays nobody else.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardfeed_error::{Error, Result};
use shardfeed_feed::{Feed, Retain};
use shardfeed_prepare::{Access, Engine, LocalFeed, user_name};
use tokio::net::unix::UCred;

use crate::daemon::{Daemon, spawn};
use crate::frame::{self, MAX_FRAME_BYTES, MAX_HELLO_BYTES};
use crate::wire::reply::Body as Answer;
use crate::wire::request::Body as Question;
use crate::wire::{Client, Hello, Leased, Open, Opened, Reply, Request, Room, Stage, Working, shown_name, table_id};

/// A client that stops in the middle of a message, or reads none, is dropped after this long.
const STALL_LIMIT: Duration = Duration::from_secs(10);
const HEARTBEAT: Duration = Duration::from_millis(200);
const MOST_REQUESTS_AT_ONCE: usize = 256;

struct Session {
    daemon: Arc<Daemon>,
    id: u64,
    peer: UCred,
    stream: UnixStream,
    sending: Mutex<()>,
    feed: OnceLock<LocalFeed>,
    in_flight: AtomicUsize,
}

pub(crate) fn run(daemon: Arc<Daemon>, id: u64, peer: UCred, stream: UnixStream) {
    let session = Arc::new(Session {
        daemon,
        id,
        peer,
        stream,
        sending: Mutex::default(),
        feed: OnceLock::new(),
        in_flight: 0.into(),
    });
    if let Err(cause) = session.converse()
        && matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::WouldBlock)
    {
        let why = if cause.kind() == ErrorKind::WouldBlock {
            "it stalled".to_owned()
        } else {
            cause.to_string()
        };
        tracing::warn!(client = id, "dropped a connection: {why}");
        session.reply(
            0,
            Err(Error::usage(format!("the daemon dropped the connection: {why}"))),
            None,
        );
    }
    let _ = session.stream.shutdown(Shutdown::Both);
    session.feed.get().inspect(|feed| feed.close());
    session.daemon.clients.lock().remove(&id);
}

impl Session {
    fn converse(self: &Arc<Self>) -> io::Result<()> {
        self.stream.set_read_timeout(Some(STALL_LIMIT))?;
        self.stream.set_write_timeout(Some(STALL_LIMIT))?;
        match frame::receive::<Request>(&self.stream, MAX_HELLO_BYTES)?.0 {
            Request {
                id,
                body: Some(Question::Hello(hello)),
            } if hello.protocol > 0 => self.reply(id, Ok(Answer::Hello(Hello::ours())), None),
            _ => {
                return Err(io::Error::new(
                    ErrorKind::InvalidData,
                    "it did not begin with a greeting",
                ));
            }
        }
        let mut beaten = Instant::now();
        loop {
            let is_working = || self.in_flight.load(Ordering::Relaxed) > 0;
            if frame::wait_readable(&self.stream, is_working().then_some(HEARTBEAT))? {
                let Request { id, body } = frame::receive(&self.stream, MAX_FRAME_BYTES)?.0;
                if let Err(error) = self.handle(id, body) {
                    self.reply(id, Err(error), None);
                }
            }
            if let Some(feed) = self
                .feed
                .get()
                .filter(|_| is_working() && beaten.elapsed() >= HEARTBEAT)
            {
                beaten = Instant::now();
                self.reply(
                    0,
                    Ok(Answer::Working(Working {
                        stage: Stage::from(feed.cause()).into(),
                        progress: Some(feed.progress().into()),
                    })),
                    None,
                );
            }
        }
    }

    fn handle(self: &Arc<Self>, id: u64, question: Option<Question>) -> Result<()> {
        match question {
            Some(Question::Open(open)) => {
                self.open(open)?;
                let session = self.clone();
                self.work(id, move |feed| Ok((Answer::Opened(session.opened(feed)?), None)))?;
            }
            Some(Question::Lease(lease)) => self.work(id, move |feed| {
                let leased = feed.lease(
                    table_id(lease.source, lease.shard),
                    lease.damage.map(Error::integrity).as_ref(),
                )?;
                Ok((
                    Answer::Leased(Leased {
                        key: leased.key.0.to_vec(),
                        content: leased.content.map(|content| content.0.to_vec()).unwrap_or_default(),
                    }),
                    Some(leased.file),
                ))
            })?,
            Some(Question::Room(room)) => self.work(id, move |feed| {
                let retain = feed.admit(&room.into())?;
                Ok((
                    Answer::Room(Room {
                        limited: retain == Retain::Window,
                    }),
                    None,
                ))
            })?,
            Some(Question::Announce(announce)) => self.feed()?.demand(&announce.into()),
            Some(Question::Report(report)) => {
                self.daemon
                    .clients
                    .lock()
                    .entry(self.id)
                    .and_modify(|client| client.report = Some(report));
            }
            Some(Question::Status(query)) => {
                let status = if query.readiness {
                    self.daemon.readiness(HEARTBEAT)
                } else {
                    self.daemon.status()
                };
                self.reply(id, Ok(Answer::Status(status)), None);
            }
            Some(Question::Hello(_)) | None => {
                return Err(Error::usage("the daemon does not know this request").with_hint("upgrade the daemon"));
            }
        }
        Ok(())
    }

    fn open(&self, open: Open) -> Result<()> {
        let uid = self.peer.uid();
        let pid = self.peer.pid().unwrap_or(0).unsigned_abs();
        let access = if self.daemon.trusts_group || uid == rustix::process::geteuid().as_raw() {
            Access::Trusted
        } else {
            Access::Guest
        };
        let scope = open.scope();
        let client = Client {
            id: self.id,
            pid,
            split: open.split.chars().take(200).collect(),
            job: shown_name(&open.job),
            user: user_name(uid),
            ..Client::default()
        };
        let feed = self.daemon.engine.clone()?.feed(open.into_requests()?, scope, access);
        self.feed
            .set(feed)
            .map_err(|_| Error::usage("a connection opens one split"))?;
        tracing::debug!(client = self.id, pid, uid, split = client.split, "a rank connected");
        self.daemon.clients.lock().insert(self.id, client);
        Ok(())
    }

    fn opened(&self, feed: &LocalFeed) -> Result<Opened> {
        let manifests = feed.manifests()?;
        let mix = feed.mix_file();
        if let Some(client) = self.daemon.clients.lock().get_mut(&self.id) {
            client.sources = manifests.iter().map(|manifest| shown_name(&manifest.source)).collect();
        }
        let mut texts = manifests.iter().map(|manifest| manifest.to_json().into_bytes());
        Ok(Opened {
            manifest: texts.next().unwrap_or_default(),
            more: texts.collect(),
            mix: mix.map(|mix| serde_json::json!(mix).to_string().into_bytes()),
        })
    }

    fn feed(&self) -> Result<&LocalFeed> {
        self.feed
            .get()
            .ok_or_else(|| Error::usage("no split is open on this connection"))
    }

    /// Answers on a thread of its own, so that this one still sees the client leave.
    fn work(
        self: &Arc<Self>,
        id: u64,
        answer: impl FnOnce(&LocalFeed) -> Result<(Answer, Option<File>)> + Send + 'static,
    ) -> Result<()> {
        if self.in_flight.load(Ordering::Relaxed) >= MOST_REQUESTS_AT_ONCE {
            return Err(Error::usage(format!(
                "a connection may have {MOST_REQUESTS_AT_ONCE} requests at once"
            )));
        }
        self.in_flight.fetch_add(1, Ordering::Relaxed);
        let session = self.clone();
        let started = spawn("sf-request", move || {
            let outcome = session.feed().and_then(answer);
            session.in_flight.fetch_sub(1, Ordering::Relaxed);
            match outcome {
                Ok((answer, file)) => session.reply(id, Ok(answer), file.as_ref()),
                Err(error) => session.reply(id, Err(error), None),
            }
        });
        started.inspect_err(|_| _ = self.in_flight.fetch_sub(1, Ordering::Relaxed))
    }

    fn reply(&self, id: u64, answer: Result<Answer>, file: Option<&File>) {
        // A rank must not take our stopping for a failure. It sees the connection end, and waits for the next daemon.
        if self.daemon.engine.as_ref().is_ok_and(Engine::is_stopped) {
            return;
        }
        let reply = Reply {
            id,
            body: Some(answer.unwrap_or_else(|error| Answer::Failure(error.into()))),
        };
        let _sending = self.sending.lock();
        if frame::send(&self.stream, &reply, file.map(AsFd::as_fd)).is_err() {
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }
}
