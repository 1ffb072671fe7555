//! The daemon's state: its engine, whether its dataset is ready, and who is connected.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use shardfeed_error::{Error, Result};
use shardfeed_prepare::Engine;

use crate::wire::{Client, Status, Transfer};

pub struct Daemon {
    /// A daemon that could not even open its cache stays up to say so.
    pub(crate) engine: Result<Engine>,
    source: Option<String>,
    /// Other users have the rights of the daemon's own.
    pub(crate) trusts_group: bool,
    outcome: Mutex<Option<Result<()>>>,
    settled: Condvar,
    pub(crate) clients: Mutex<BTreeMap<u64, Client>>,
}

impl Daemon {
    /// `source` is only shown, so it must be redacted.
    pub fn new(engine: Result<Engine>, source: Option<String>, trusts_group: bool) -> Arc<Self> {
        Arc::new(Self {
            engine,
            source,
            trusts_group,
            outcome: Mutex::default(),
            settled: Condvar::new(),
            clients: Mutex::default(),
        })
    }

    /// Says how preparing ended. From then on a failure is the answer to everyone who asks.
    pub fn settle(&self, outcome: Result<()>) {
        if let (Err(error), Some(datasets)) = (&outcome, self.engine.as_ref().ok().and_then(Engine::served)) {
            datasets.fail(error);
        }
        *self.outcome.lock() = Some(outcome);
        self.settled.notify_all();
    }

    /// `None` if it is still preparing after `patience`.
    pub(crate) fn outcome(&self, patience: Duration) -> Option<Result<()>> {
        let mut outcome = self.outcome.lock();
        self.settled
            .wait_while_for(&mut outcome, |outcome| outcome.is_none(), patience);
        outcome.clone()
    }

    pub(crate) fn readiness(&self, patience: Duration) -> Status {
        let outcome = self.outcome(patience);
        let ready = outcome == Some(Ok(()));
        let failure = outcome.and_then(Result::err).map(Into::into);
        let status = Status {
            ready,
            failure,
            source: self.source.clone(),
            ..Status::default()
        };
        let Ok(engine) = &self.engine else { return status };
        let now = engine.snapshot();
        let transfers = now.transfers.into_iter().map(|file| Transfer {
            name: file.name,
            done: file.done,
            size: file.size,
        });
        Status {
            ticks: now.ticks,
            cache_dir: engine.settings().cache_dir.to_string_lossy().into_owned(),
            cache_limit: engine.settings().cache_limit,
            origin_bytes: now.origin_bytes,
            peer_bytes: now.peer_bytes,
            retries: now.retries,
            repairs: now.repairs,
            shards_wanted: now.progress.shards,
            shards_done: now.progress.shards_done,
            preparation: Some(now.progress.into()),
            evicted_files: now.evicted.files,
            evicted_bytes: now.evicted.bytes,
            tables_built: now.tables_built,
            transfers: transfers.collect(),
            ..status
        }
    }

    pub(crate) fn status(&self) -> Status {
        let cache_bytes = self.engine.as_ref().map_or(0, |engine| engine.catalog().used());
        let clients = self.clients.lock().values().cloned().collect();
        Status {
            cache_bytes,
            clients,
            ..self.readiness(Duration::ZERO)
        }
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
