//! Gets a file from the node that owns it. Whatever goes wrong here costs time and nothing else.

use std::sync::atomic::Ordering;
use std::time::Duration;

use http::StatusCode;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Digest;
use shardfeed_store::{Blob, Journal};
use tokio::time::{Instant, sleep};
use url::Url;

use crate::download::sink::Sink;
use crate::download::state::{Attempt, Check, Download, Filled};
use crate::net::{Class, Fault, Reply, Route, header};
use crate::peers::{DIGEST_HEADER, POLL, Peers, Standing, TICKS_HEADER, VALIDATOR_HEADER};
use crate::validator::Validator;

/// How many peers may fail for one file before the origin is asked.
const MOST_PEERS_TRIED: usize = 3;
/// Bytes a second. A thousand nodes that share one 10 Gbit link get twenty times this.
const SLOWEST: u64 = 64 << 10;
/// However busy an owner seems, it is waited for this long at most, and a second more for each MiB of the file.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);

impl Download<'_> {
    /// `None` means that it falls to this node to ask the origin.
    pub(super) fn ask_peers<T: Send>(
        &self,
        peers: &Peers,
        check: Option<Check<'_, T>>,
    ) -> Result<Option<(Blob, Option<T>)>> {
        let fetcher = self.fetcher;
        let key = self.file.key();
        let ranking = fetcher.block_on(self.cancel, async { Ok(peers.ranking(key).await) })?;
        for peer in ranking
            .iter()
            .filter(|peer| peers.is_worth_asking(peer))
            .take(MOST_PEERS_TRIED)
        {
            if peers.is_owned(key) || fetcher.block_on(self.cancel, async { Ok(peers.is_self(peer).await) })? {
                break;
            }
            let sink = Sink::new(
                fetcher.store.partial_without_journal(key)?,
                Journal::new(None, None),
                self.shown.clone(),
            )?;
            let (fault, standing) = match self.attempt(&sink, self.fill_from(peers, peer, &sink), check) {
                Ok(Attempt::Done(blob, made)) => {
                    // What an earlier run got from the origin is of no use now.
                    fetcher.store.resume(key, |_| false)?;
                    return Ok(Some((blob, made)));
                }
                Ok(Attempt::Again) => continue,
                Ok(Attempt::Rejected { fault, .. }) => (fault, Standing::Untrusted),
                Err(fault) if fault.class == Class::Fatal => return Err(fault.into()),
                Err(fault) => match fault.status() {
                    Some(401 | 403) => (Fault::transient("it has another --peer-token"), Standing::Untrusted),
                    Some(404) => (Fault::transient("the file is not part of its job"), Standing::Answering),
                    Some(502) => (Fault::transient("it could not fetch the file"), Standing::Answering),
                    _ => (fault, Standing::FailedAt(Instant::now())),
                },
            };
            tracing::warn!(
                "the peer {peer} did not give `{}`: {}",
                self.file.name,
                fault.to_string().replace("\n ", "")
            );
            peers.note(peer, standing);
            fetcher.net.progress.retries.fetch_add(1, Ordering::Relaxed);
        }
        Ok(None)
    }

    async fn fill_from(&self, peers: &Peers, peer: &str, sink: &Sink) -> Result<Option<Filled>, Fault> {
        let net = &*self.fetcher.net;
        let Some(mut reply) = self.wait_for(peers, peer).await? else {
            return Ok(None);
        };
        let vouched: Option<Digest> = header(&reply.headers, DIGEST_HEADER).and_then(|digest| digest.parse().ok());
        let (Some(vouched), Some(size), None) = (vouched, reply.size, &reply.range) else {
            return Err(Fault::transient("it does not answer as shardfeed does"));
        };
        if self.size.is_some_and(|known| known != size) || self.fetcher.store.require_space(size).is_err() {
            return Err(Fault::transient(format!(
                "it offers {size} bytes, which is not the file's size or does not fit"
            )));
        }
        sink.journal().size = Some(size);
        let mut at = 0;
        let mut lap = (Instant::now(), 0);
        while let Some(chunk) = reply.next(net).await? {
            sink.write(at, &chunk)?;
            at += chunk.len() as u64;
            net.progress.peer_bytes.fetch_add(chunk.len() as u64, Ordering::Relaxed);
            if lap.0.elapsed() >= net.settings.idle_timeout {
                let rate = (at - lap.1) as f64 / lap.0.elapsed().as_secs_f64();
                if rate < SLOWEST as f64 && net.settings.bandwidth.is_none() {
                    return Err(Fault::transient(format!("it sends only {rate:.0} bytes a second")));
                }
                lap = (Instant::now(), at);
            }
        }
        let validator = header(&reply.headers, VALIDATOR_HEADER).and_then(|text| {
            let (place, value) = text.split_once(' ')?;
            Some(Validator {
                place: place.parse().ok()?,
                value: value.to_owned(),
            })
        });
        Ok(Some(Filled {
            mirror: Some(0),
            validator,
            vouched: Some(vouched),
        }))
    }

    /// Asks until the peer has the file. `None` if meanwhile this node became the owner, or the peer fell out of favour.
    async fn wait_for(&self, peers: &Peers, peer: &str) -> Result<Option<Reply>, Fault> {
        let net = &*self.fetcher.net;
        let key = self.file.key();
        let invalid = || Error::usage(format!("cannot address the peer `{peer}`"));
        let url = Url::parse(&format!("http://{peer}/v1/files/{key}")).map_err(|_| invalid())?;
        let deadline = Instant::now() + LONGEST_WAIT + Duration::from_secs(self.size.unwrap_or_default() >> 20);
        let mut ticks = None;
        let mut ticked = Instant::now();
        while !peers.is_owned(key) && peers.is_worth_asking(peer) {
            let request = net
                .client(&url, Route::Direct)?
                .get(url.clone())
                .bearer_auth(&peers.token)
                .build()
                .map_err(|_| invalid())?;
            match net.send_once(request, Route::Direct).await {
                Err(fault) if fault.class != Class::Fatal && peers.may_be_starting(peer) => ticked = Instant::now(),
                Err(fault) => return Err(fault),
                Ok(response) => {
                    peers.note(peer, Standing::Answering);
                    if response.status().is_success() {
                        return Reply::of_response(response).map(Some);
                    }
                    if response.status() != StatusCode::SERVICE_UNAVAILABLE {
                        return Err(net.refusal(response).await);
                    }
                    let now = response.headers().get(TICKS_HEADER).cloned();
                    if now != ticks {
                        ticks = now;
                        ticked = Instant::now();
                    }
                    if ticked.elapsed() > net.settings.idle_timeout || Instant::now() > deadline {
                        return Err(Fault::transient("it is making no progress"));
                    }
                }
            }
            net.progress.tick();
            sleep(POLL.mul_f64(0.5 + fastrand::f64())).await;
        }
        Ok(None)
    }
}
