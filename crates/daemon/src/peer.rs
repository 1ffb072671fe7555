//! Gives this job's blobs to peers that hold the token.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use shardfeed_error::Result;
use shardfeed_manifest::Digest;
use shardfeed_prepare::{Blob, Datasets, Engine};
use tokio::sync::Semaphore;

use crate::daemon::Daemon;

/// How long a request waits for a file that is still arriving, before it is told to ask again.
const HOLD: Duration = Duration::from_millis(500);
const CHUNK_BYTES: u64 = 1 << 20;

struct Peers {
    daemon: Arc<Daemon>,
    /// Of the whole header. Comparing digests gives away nothing by its timing.
    authorization: Digest,
    /// One thread a file, however many peers wait for it.
    turns: Mutex<HashMap<Digest, Arc<Semaphore>>>,
}

pub(crate) fn routes(daemon: Arc<Daemon>, token: &str) -> Router {
    let peers = Peers {
        daemon,
        authorization: Digest::of(format!("Bearer {token}").as_bytes()),
        turns: Mutex::default(),
    };
    Router::new()
        .route("/v1/files/{key}", get(file))
        .with_state(Arc::new(peers))
}

async fn file(State(peers): State<Arc<Peers>>, Path(key): Path<String>, headers: HeaderMap) -> Response {
    if headers
        .get(header::AUTHORIZATION)
        .map(|value| Digest::of(value.as_bytes()))
        != Some(peers.authorization)
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let Ok(key) = key.parse() else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let Some(datasets) = peers.daemon.engine.as_ref().ok().and_then(Engine::served) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    // All of an engine's datasets have the same headers.
    let dataset = &datasets.members[0];
    match tokio::time::timeout(HOLD, peers.blob(datasets.clone(), key)).await {
        Ok(Some(Ok(Some(blob)))) => (AppendHeaders(dataset.peer_headers(key, Some(&blob))), send(blob)).into_response(),
        Ok(Some(Ok(None))) => StatusCode::NOT_FOUND.into_response(),
        Ok(_) => StatusCode::BAD_GATEWAY.into_response(),
        Err(_) => {
            let headers = AppendHeaders(dataset.peer_headers(key, None));
            (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "0")], headers).into_response()
        }
    }
}

impl Peers {
    async fn blob(&self, datasets: Datasets, key: Digest) -> Option<Result<Option<Blob>>> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(key).or_insert_with(|| Arc::new(Semaphore::new(1))).clone()
        };
        let turn = turn.acquire_owned().await.ok()?;
        let fetch = move || {
            let _turn = turn;
            let mut found = datasets.members.iter().map(|dataset| dataset.blob(key));
            found.find_map(Result::transpose).transpose()
        };
        tokio::task::spawn_blocking(fetch).await.ok()
    }
}

fn send(blob: Blob) -> Response {
    let Ok(Ok(file)) = blob.reader().map(std::fs::File::try_clone) else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let chunks = futures_util::stream::try_unfold(file, async |file| {
        let read = move || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
            (&file)
                .take(CHUNK_BYTES)
                .read_to_end(&mut chunk)
                .map(|len| (len > 0).then_some((chunk, file)))
        };
        tokio::task::spawn_blocking(read).await?
    });
    (
        [(header::CONTENT_LENGTH, blob.size.to_string())],
        Body::from_stream(chunks),
    )
        .into_response()
}
