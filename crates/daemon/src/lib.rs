//! The socket protocol, both ends, and the daemon's HTTP endpoints. It holds no dataset logic.

mod client;
mod daemon;
mod frame;
mod http;
mod metrics;
mod monitor;
mod peer;
mod session;
mod socket;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use shardfeed_error::Result;
use shardfeed_prepare::{Engine, Feed, Opening};

pub use daemon::Daemon;
pub use monitor::Monitor;
pub use socket::{BoundSocket, default_socket};
pub use wire::{Client, Report, Status, Transfer};

/// Opens a split through the daemon at `socket`, else the one at `SHARDFEED_SOCKET`, else in this process.
pub fn open(opening: Opening, socket: Option<PathBuf>) -> Result<Arc<dyn Feed>> {
    let request = opening.settle()?;
    let named = |path: &PathBuf| !path.as_os_str().is_empty();
    Ok(match socket.filter(named).or_else(|| std::env::var_os("SHARDFEED_SOCKET").map(PathBuf::from).filter(named)) {
        Some(socket) => Arc::new(client::RemoteFeed::start(socket, request)?),
        None => Arc::new(Engine::new(request.settings()?)?.feed(request, true)),
    })
}
