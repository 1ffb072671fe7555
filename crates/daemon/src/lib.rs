//! The socket protocol, both ends, and the daemon's HTTP endpoints. It holds no dataset logic.

mod accept;
mod client;
mod daemon;
mod frame;
mod http;
mod link;
mod metrics;
mod monitor;
mod opening;
mod peer;
mod session;
mod socket;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shardfeed_error::{Error, Result};
use shardfeed_feed::{Feed, Scope};
use shardfeed_prepare::{Access, Engine, Request};

pub use daemon::Daemon;
pub use monitor::Monitor;
pub use socket::{BoundSocket, default_socket};
pub use wire::{Client, Report, Status, Transfer};

/// Opens a Loader's sources through the daemon at `socket`, else the one at `SHARDFEED_SOCKET`, else in this process.
///
/// The requests have the same cache options.
pub fn open(requests: Vec<Request>, scope: Scope, socket: Option<PathBuf>) -> Result<Arc<dyn Feed>> {
    let requests = requests.into_iter().map(Request::settle).collect::<Result<Vec<_>>>()?;
    let first = requests.first().ok_or_else(|| Error::usage("a Mix needs a source"))?;
    let named = |path: &PathBuf| !path.as_os_str().is_empty();
    Ok(
        match socket
            .filter(named)
            .or_else(|| std::env::var_os("SHARDFEED_SOCKET").map(PathBuf::from).filter(named))
        {
            Some(socket) => Arc::new(client::RemoteFeed::start(&socket, requests, scope)?),
            None => {
                warn_of_unused_daemon();
                Arc::new(Engine::new(first.settings()?)?.feed(requests, scope, Access::Embedded))
            }
        },
    )
}

/// The default socket is not taken unasked, for that daemon may have another cache and other credentials.
fn warn_of_unused_daemon() {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if let Some(socket) = socket::default_in_use()
        && !WARNED.swap(true, Relaxed)
    {
        tracing::warn!(
            "a daemon serves at `{}`, but this Loader runs embedded, in its own process; to use the daemon, set \
             SHARDFEED_SOCKET or socket= to that path",
            socket.display()
        );
    }
}
