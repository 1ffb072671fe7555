//! The daemon's state: its engine, whether its dataset is ready, and who is connected.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_prepare::Engine;
use tokio::net::UnixListener;

use crate::socket::{self, BoundSocket};
use crate::wire::{Client, Status, Transfer};

/// How long to stand back when the process is out of descriptors or threads.
const OVERLOAD_PAUSE: Duration = Duration::from_millis(50);

pub struct Daemon {
    /// A daemon that could not even open its cache stays up to say so.
    pub(crate) engine: Result<Engine>,
    source: Option<String>,
    outcome: Mutex<Option<Result<()>>>,
    settled: Condvar,
    pub(crate) clients: Mutex<BTreeMap<u64, Client>>,
}

impl Daemon {
    /// `source` is only shown, so it must be redacted.
    pub fn new(engine: Result<Engine>, source: Option<String>) -> Arc<Self> {
        Arc::new(Self { engine, source, outcome: Mutex::default(), settled: Condvar::new(), clients: Mutex::default() })
    }

    /// Serves ranks until the process ends.
    pub fn bind(self: &Arc<Self>, path: &Path) -> Result<BoundSocket> {
        let ((listener, bound), daemon) = (socket::bind(path)?, self.clone());
        let runtime = new_runtime().doing("bind", path)?;
        listener.set_nonblocking(true).doing("bind", path)?;
        let listener = runtime.block_on(async { UnixListener::from_std(listener) }).doing("bind", path)?;
        spawn("sf-accept", move || {
            for id in 1.. {
                if let Err(error) = runtime.block_on(daemon.accept(&listener, id)) {
                    tracing::warn!("{}", error.message);
                    std::thread::sleep(OVERLOAD_PAUSE);
                }
            }
        })?;
        Ok(bound)
    }

    /// Through tokio, because rustix's credentials cannot hold the pid 0 of a client in another container.
    async fn accept(self: &Arc<Self>, listener: &UnixListener, id: u64) -> Result<()> {
        let failed = |cause| Error::io("accept a connection", cause);
        let stream = listener.accept().await.map_err(failed)?.0;
        let (peer, stream, daemon) =
            (stream.peer_cred().map_err(failed)?, stream.into_std().map_err(failed)?, self.clone());
        stream.set_nonblocking(false).map_err(failed)?;
        spawn("sf-session", move || crate::session::run(daemon, id, peer, stream))
    }

    /// Says how preparing ended. From then on a failure is the answer to everyone who asks.
    pub fn settle(&self, outcome: Result<()>) {
        if let (Err(error), Some(dataset)) = (&outcome, self.engine.as_ref().ok().and_then(Engine::served)) {
            dataset.fail(error.clone());
        }
        *self.outcome.lock() = Some(outcome);
        self.settled.notify_all();
    }

    /// `None` if it is still preparing after `patience`.
    pub(crate) fn outcome(&self, patience: Duration) -> Option<Result<()>> {
        let mut outcome = self.outcome.lock();
        self.settled.wait_while_for(&mut outcome, |outcome| outcome.is_none(), patience);
        outcome.clone()
    }

    pub(crate) fn readiness(&self, patience: Duration) -> Status {
        let outcome = self.outcome(patience);
        let (ready, failure) = (outcome == Some(Ok(())), outcome.and_then(Result::err).map(Into::into));
        let status = Status { ready, failure, source: self.source.clone(), ..Status::default() };
        let Ok(engine) = &self.engine else { return status };
        let now = engine.snapshot();
        let transfers =
            now.transfers.into_iter().map(|file| Transfer { name: file.name, done: file.done, size: file.size });
        Status {
            ticks: now.ticks,
            cache_dir: engine.settings().cache_dir.to_string_lossy().into_owned(),
            cache_limit: engine.settings().cache_limit,
            origin_bytes: now.origin_bytes,
            peer_bytes: now.peer_bytes,
            retries: now.retries,
            repairs: now.repairs,
            shards_wanted: now.shards_wanted,
            shards_done: now.shards_done,
            tables_built: now.tables_built,
            transfers: transfers.collect(),
            ..status
        }
    }

    pub(crate) fn status(&self) -> Status {
        let cache_bytes = self.engine.as_ref().map_or(0, |engine| engine.catalog().used());
        let clients = self.clients.lock().values().cloned().collect();
        Status { cache_bytes, clients, ..self.readiness(Duration::ZERO) }
    }
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new()
        .name(name.into())
        .spawn(work)
        .map(drop)
        .map_err(|cause| Error::io("start a thread", cause))
}

pub(crate) fn new_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
