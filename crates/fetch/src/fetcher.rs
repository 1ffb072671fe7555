//! The handle that all fetching goes through, and the runtime behind it.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_store::Store;
use tokio::runtime::{Builder, Runtime};

use crate::net::{Clouds, Fault, Net};
use crate::peers::Peers;
use crate::place::Place;
use crate::readers::Readers;
use crate::settings::env_flag;
use crate::{Progress, Settings};

const CANCEL_POLL: Duration = Duration::from_millis(20);
/// These threads only move bytes from sockets and decrypt them.
const MOST_IO_THREADS: usize = 8;

#[derive(Clone)]
pub struct Fetcher {
    pub(crate) store: Store,
    pub(crate) net: Arc<Net>,
    pub(crate) clouds: Arc<Clouds>,
    pub(crate) peers: Arc<Result<Option<Peers>>>,
    pub(crate) readers: Arc<dyn Readers>,
    /// What another process learnt after this moment is as good as what we would learn now.
    pub(crate) started: SystemTime,
    runtime: Arc<LazyRuntime>,
}

struct LazyRuntime {
    cell: OnceLock<Result<Runtime>>,
    owner: u32,
}

impl Fetcher {
    pub fn new(store: Store, settings: Settings, progress: Arc<Progress>, readers: Arc<dyn Readers>) -> Self {
        let peers = Arc::new(Peers::new(&settings));
        let net = Arc::new(Net::new(settings, progress));
        let runtime = Arc::new(LazyRuntime {
            cell: OnceLock::new(),
            owner: std::process::id(),
        });
        Self {
            store,
            clouds: Arc::new(Clouds::new(net.clone())),
            net,
            peers,
            readers,
            started: SystemTime::now(),
            runtime,
        }
    }

    /// Runs `work` on the calling thread, which may therefore block on the disk.
    pub(crate) fn block_on<T>(
        &self,
        cancel: &Cancel,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let runtime = self.runtime.cell.get_or_init(|| {
            let threads = std::thread::available_parallelism()
                .map_or(1, usize::from)
                .min(MOST_IO_THREADS);
            let built = Builder::new_multi_thread()
                .worker_threads(threads)
                .thread_name("sf-net")
                .enable_all()
                .build();
            built.map_err(|cause| Error::io("start the network threads", cause))
        });
        runtime.as_ref().map_err(Error::clone)?.block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                cancel.check()?;
                if let Ok(outcome) = tokio::time::timeout(CANCEL_POLL, &mut work).await {
                    return outcome;
                }
            }
        })
    }

    /// The setting that forbids asking `place`, if any.
    pub(crate) fn forbidden_by(&self, place: &Place) -> Option<&'static str> {
        match place {
            Place::Path(_) => None,
            _ if self.net.settings.offline => Some("--offline"),
            Place::Hub(..) if env_flag("HF_HUB_OFFLINE") => Some("HF_HUB_OFFLINE"),
            _ => None,
        }
    }

    pub(crate) fn not_cached(&self, what: impl fmt::Display, setting: &str) -> Error {
        let root = self.store.root().display();
        Error::offline(format!(
            "{what} is not in the cache `{root}`, and {setting} forbids fetching it"
        ))
        .with_hint("run `shardfeed prefetch` with the network first, and give the same --splits and --max-shards now")
    }
}

impl Drop for LazyRuntime {
    fn drop(&mut self) {
        match self.cell.take() {
            Some(Ok(runtime)) if self.owner == std::process::id() => runtime.shutdown_background(),
            // A forked child shares the parent's epoll instance and has none of its threads.
            inherited => std::mem::forget(inherited),
        }
    }
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
