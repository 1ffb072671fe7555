//! Accepts ranks' connections, each onto a thread of its own.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use shardfeed_error::{Error, IoContext, Result};
use tokio::net::UnixListener;

use crate::daemon::{Daemon, new_runtime, spawn};
use crate::socket::{self, BoundSocket};

/// How long to stand back when the process is out of descriptors or threads.
const OVERLOAD_PAUSE: Duration = Duration::from_millis(50);

impl Daemon {
    /// Serves ranks until the process ends.
    pub fn bind(self: &Arc<Self>, path: &Path) -> Result<BoundSocket> {
        let (listener, bound) = socket::bind(path)?;
        let daemon = self.clone();
        let runtime = new_runtime().doing("bind", path)?;
        listener.set_nonblocking(true).doing("bind", path)?;
        let listener = runtime
            .block_on(async { UnixListener::from_std(listener) })
            .doing("bind", path)?;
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
        let peer = stream.peer_cred().map_err(failed)?;
        let stream = stream.into_std().map_err(failed)?;
        let daemon = self.clone();
        stream.set_nonblocking(false).map_err(failed)?;
        spawn("sf-session", move || crate::session::run(daemon, id, peer, stream))
    }
}
