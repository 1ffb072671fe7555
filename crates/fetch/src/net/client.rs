//! Sends requests within the bounds on connections and bandwidth, and leaves a host alone when it asks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::{ACCEPT_ENCODING, RANGE};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::{Client, Request, Response};
use shardfeed_error::{Error, Result};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use url::Url;

use crate::net::tls::{self, Route};
use crate::net::wait::asked_wait;
use crate::net::{Class, Fault, backoff, header};
use crate::{Progress, Settings};

const MOST_REDIRECTS: usize = 20;
/// One request gives up once the server has put it off this long, or this often. The Hub's window is five minutes.
const LONGEST_WAITING: Duration = Duration::from_secs(20 * 60);
const MOST_WAITS: u32 = 50;
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// The pause after a 429 that names no time.
const DEFAULT_PAUSE: Duration = Duration::from_millis(250);
const MOST_CONNECTIONS: usize = 4096;
/// An unused share of the bandwidth is kept for this long, so that late timers do not lower the rate.
const BURST: Duration = Duration::from_millis(20);

pub(crate) struct Net {
    pub settings: Settings,
    pub progress: Arc<Progress>,
    pub downgrade_warning: Once,
    clients: [OnceLock<Result<Client>>; 3],
    hosts: Mutex<HashMap<String, Host>>,
    connections: Semaphore,
    small_connections: Semaphore,
    /// When the bytes taken so far will have been paid for.
    paid_until: Mutex<Option<Instant>>,
}

/// Which bound a request counts towards.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Usual,
    Small,
}

#[derive(Default, Clone, Copy)]
struct Host {
    paused_until: Option<Instant>,
    unreachable: bool,
}

#[derive(Clone)]
pub(crate) struct Ask {
    pub method: Method,
    pub url: Url,
    pub range: Option<Range<u64>>,
    /// Sent to the origin of `url` and to no other.
    pub token: Option<String>,
    /// The Hub signs a URL for just the range that `/resolve` was asked for, so it is asked for none.
    pub resolves_whole: bool,
}

/// Marks a reply to an https URL that came by way of plain http.
#[derive(Clone, Copy)]
pub(crate) struct Downgraded;

impl Ask {
    pub(crate) fn get(url: Url) -> Self {
        Self {
            method: Method::GET,
            url,
            range: None,
            token: None,
            resolves_whole: false,
        }
    }

    /// The range that is asked of `url`.
    pub(crate) fn range_at(&self, url: &Url) -> Option<&Range<u64>> {
        let is_resolver = url.path().contains("/resolve/") && url.path().ends_with(file_name(&self.url));
        self.range.as_ref().filter(|_| !(self.resolves_whole && is_resolver))
    }
}

fn file_name(url: &Url) -> &str {
    url.path().rsplit('/').next().unwrap_or_default()
}

fn host_of(url: &Url) -> String {
    format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default()
    )
}

impl Net {
    pub(crate) fn new(mut settings: Settings, progress: Arc<Progress>) -> Self {
        settings.connections = settings.connections.clamp(1, MOST_CONNECTIONS);
        settings.bandwidth = settings.bandwidth.filter(|rate| *rate > 0);
        let connections = Semaphore::new(settings.connections);
        settings.small_connections = settings.small_connections.min(MOST_CONNECTIONS);
        let small_connections = Semaphore::new(settings.small_connections);
        let (clients, hosts, paid_until) = Default::default();
        Self {
            settings,
            progress,
            downgrade_warning: Once::new(),
            clients,
            hosts,
            connections,
            small_connections,
            paid_until,
        }
    }

    /// Hold the result from before a request until its body is read.
    pub(crate) async fn connection(&self) -> Option<SemaphorePermit<'_>> {
        self.connections.acquire().await.ok()
    }

    /// `plain` is the route for a URL without TLS.
    pub(crate) fn client(&self, url: &Url, plain: Route) -> Result<&Client> {
        let route = if url.scheme() == "https" { Route::Secure } else { plain };
        self.clients[route as usize]
            .get_or_init(|| tls::client(route))
            .as_ref()
            .map_err(Error::clone)
    }

    /// Whether the last request to this host went unanswered.
    pub(crate) fn was_unreachable(&self, url: &Url) -> bool {
        self.host(url).unreachable
    }

    fn host(&self, url: &Url) -> Host {
        self.hosts.lock().get(&host_of(url)).copied().unwrap_or_default()
    }

    /// Follows redirects to a successful reply, whose URL is the last one asked.
    pub(crate) async fn follow(&self, ask: &Ask, start: &Url) -> Result<Response, Fault> {
        let mut url = start.clone();
        let mut is_downgraded = false;
        for _ in 0..MOST_REDIRECTS {
            is_downgraded |= ask.url.scheme() == "https" && url.scheme() == "http";
            let mut request = self
                .client(&url, Route::Plain)?
                .request(ask.method.clone(), url.clone());
            request = request.header(ACCEPT_ENCODING, "identity");
            if let Some(range) = ask.range_at(&url) {
                request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            }
            if let Some(token) = ask.token.as_ref().filter(|_| url.origin() == ask.url.origin()) {
                request = request.bearer_auth(token);
            }
            let unsendable = |_| Error::usage("the URL or its token has characters that HTTP does not allow");
            let mut response = self.send(request.build().map_err(unsendable)?, Route::Plain).await?;
            if response.status().is_success() {
                if is_downgraded {
                    response.extensions_mut().insert(Downgraded);
                }
                return Ok(response);
            }
            let location = header(response.headers(), "location").filter(|_| response.status().is_redirection());
            let next = location.and_then(|location| url.join(location).ok());
            let mut fault = self.refusal(response).await;
            match next.filter(|next| matches!(next.scheme(), "http" | "https")) {
                Some(next) => url = next,
                None => {
                    // A signature that the server handed out has run out. Asking again gets a new one.
                    if fault.status() == Some(403) && url != ask.url && url.query().is_some() {
                        fault.class = Class::Transient;
                    }
                    return Err(fault);
                }
            }
        }
        Err(Fault::new(
            Class::Refused,
            format!("the server redirected more than {MOST_REDIRECTS} times"),
        ))
    }

    /// Reads the start of an unwanted reply, which also frees its connection for the next request.
    pub(crate) async fn refusal(&self, mut response: Response) -> Fault {
        let patience = self.settings.idle_timeout.min(Duration::from_secs(1));
        let body = timeout(patience, response.chunk())
            .await
            .ok()
            .and_then(|chunk| chunk.ok()?)
            .unwrap_or_default();
        Fault::of_status(response.status(), std::mem::take(response.headers_mut()), &body)
    }

    /// Sends one request, again and again for as long as the server says when to come back.
    pub(crate) async fn send(&self, request: Request, plain: Route) -> Result<Response, Fault> {
        let url = request.url();
        let mut waited = Duration::ZERO;
        let mut waits = 0;
        loop {
            self.sit_out_pause(url).await;
            let copy = request
                .try_clone()
                .ok_or_else(|| Error::panicked("repeating a request"))?;
            let response = self.send_once(copy, plain).await?;
            let status = response.status();
            if status != StatusCode::TOO_MANY_REQUESTS && status != StatusCode::SERVICE_UNAVAILABLE {
                return Ok(response);
            }
            let Some(wait) = asked_wait(response.headers()).map(|wait| wait.max(SHORTEST_WAIT)) else {
                if status == StatusCode::TOO_MANY_REQUESTS {
                    self.pause(url, DEFAULT_PAUSE);
                }
                return Ok(response);
            };
            waited = waited.saturating_add(wait);
            waits += 1;
            if waited > LONGEST_WAITING || waits > MOST_WAITS {
                let mut fault = Fault {
                    class: Class::Refused,
                    ..self.refusal(response).await
                };
                fault.error.message += &format!(" and asked for {} s of waiting in all", waited.as_secs());
                return Err(fault);
            }
            if self.pause(url, wait) {
                tracing::warn!(
                    "{} answered {status}; waiting {:.1} s as it asks",
                    host_of(url),
                    wait.as_secs_f64()
                );
            }
        }
    }

    pub(crate) async fn send_once(&self, request: Request, plain: Route) -> Result<Response, Fault> {
        let host = host_of(request.url());
        let client = self.client(request.url(), plain)?;
        let outcome = match timeout(self.settings.idle_timeout, client.execute(request)).await {
            Ok(outcome) => outcome.map_err(Fault::of_transport),
            Err(_) => Err(Fault {
                class: Class::Unreachable,
                ..self.silence()
            }),
        };
        let unreachable = outcome.as_ref().is_err_and(|fault| fault.class == Class::Unreachable);
        self.hosts.lock().entry(host).or_default().unreachable = unreachable;
        outcome
    }

    /// Says whether this began a pause, rather than prolonged one.
    fn pause(&self, url: &Url, wait: Duration) -> bool {
        let mut hosts = self.hosts.lock();
        let now = Instant::now();
        let until = &mut hosts.entry(host_of(url)).or_default().paused_until;
        let began = *until < Some(now);
        *until = (*until).max(Some(now + wait));
        began
    }

    async fn sit_out_pause(&self, url: &Url) {
        while let Some(until) = self.host(url).paused_until.filter(|until| *until > Instant::now()) {
            let left = until - Instant::now();
            let until = until + (SHORTEST_WAIT + left / 10).mul_f64(fastrand::f64());
            while Instant::now() < until {
                self.progress.tick();
                sleep_until(until.min(Instant::now() + Duration::from_millis(250))).await;
            }
        }
    }

    fn silence(&self) -> Fault {
        Fault::transient(format!("the server was silent for {:?}", self.settings.idle_timeout))
            .with_hint("try later, raise --idle-timeout, or name another place with --mirror")
    }

    pub(crate) async fn next_chunk(
        &self,
        body: &mut (impl Stream<Item = Result<Bytes, Fault>> + Unpin),
    ) -> Result<Option<Bytes>, Fault> {
        timeout(self.settings.idle_timeout, body.next())
            .await
            .map_err(|_| self.silence())?
            .transpose()
    }

    /// Takes from the front of `chunk` what the bandwidth allows, once it allows it.
    pub(crate) async fn meter(&self, chunk: &mut Bytes) -> Bytes {
        let Some(rate) = self.settings.bandwidth else {
            return std::mem::take(chunk);
        };
        let part = chunk.split_to(chunk.len().min((rate / 50).max(1) as usize));
        let due = {
            let mut paid_until = self.paid_until.lock();
            let from = paid_until.map_or_else(Instant::now, |until| until.max(Instant::now() - BURST));
            *paid_until.insert(from + Duration::from_secs_f64(part.len() as f64 / rate as f64))
        };
        sleep_until(due).await;
        part
    }

    /// Repeats a small request until it succeeds, is refused, or has failed `retries` more times.
    pub(crate) async fn retrying<T>(
        &self,
        what: &impl std::fmt::Display,
        retries: u32,
        request: impl AsyncFnMut() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.retrying_in(Lane::Usual, what, retries, request).await
    }

    pub(crate) async fn retrying_in<T>(
        &self,
        lane: Lane,
        what: &impl std::fmt::Display,
        retries: u32,
        mut request: impl AsyncFnMut() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut failures = 0;
        loop {
            let outcome = {
                let _connection = match lane {
                    Lane::Small if self.settings.small_connections > 0 => self.small_connections.acquire().await.ok(),
                    _ => self.connection().await,
                };
                request().await
            };
            failures += 1;
            match outcome {
                Ok(value) => return Ok(value),
                Err(fault) if !fault.may_pass() || failures > retries => return Err(fault.about(what, failures)),
                Err(fault) => tracing::warn!("`{what}`: {fault}; trying again"),
            }
            self.progress.retries.fetch_add(1, Ordering::Relaxed);
            sleep(backoff(failures)).await;
        }
    }
}
