//! What `--listen` serves: probes, metrics, and blobs for peers.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use shardfeed_error::{Error, Result};

use crate::daemon::{Daemon, new_runtime, spawn};
use crate::{metrics, peer};

impl Daemon {
    /// Serves HTTP until the process ends. Without `peer_token` it gives out no data.
    pub fn listen(self: &Arc<Self>, listener: TcpListener, peer_token: Option<String>) -> Result<SocketAddr> {
        let failed = |cause| Error::io("listen for HTTP", cause);
        let address = listener
            .set_nonblocking(true)
            .and_then(|()| listener.local_addr())
            .map_err(failed)?;
        let runtime = new_runtime().map_err(failed)?;
        let listener = runtime
            .block_on(async { tokio::net::TcpListener::from_std(listener) })
            .map_err(failed)?;
        let mut routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(measurements))
            .with_state(self.clone());
        if let Some(token) = peer_token {
            routes = routes.merge(peer::routes(self.clone(), &token));
        }
        spawn("sf-http", move || {
            drop(runtime.block_on(axum::serve(listener, routes).into_future()))
        })?;
        Ok(address)
    }
}

async fn readiness(State(daemon): State<Arc<Daemon>>) -> (StatusCode, String) {
    match daemon.outcome(Duration::ZERO) {
        Some(Ok(())) => (StatusCode::OK, "ready\n".into()),
        Some(Err(error)) => (StatusCode::SERVICE_UNAVAILABLE, format!("failed: {}\n", error.message)),
        None => (StatusCode::SERVICE_UNAVAILABLE, "preparing\n".into()),
    }
}

async fn measurements(State(daemon): State<Arc<Daemon>>) -> Response {
    // Sizing the cache reads the disk, which must not hold up a probe.
    match tokio::task::spawn_blocking(move || metrics::render(&daemon.status())).await {
        Ok(text) => (
            [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
            text,
        )
            .into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
