//! Which other node fetches a file for the cluster, and which nodes are not worth asking.
//!
//! Every node ranks the peers by a hash of peer and file, so all agree on the owner without a word between them. A
//! node that is asked for a file takes itself for the owner and goes to the origin, so no two nodes wait on each other.

mod list;

use std::collections::{HashMap, HashSet};
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Digest;
use tokio::net::lookup_host;
use tokio::time::{Instant, sleep, timeout};

use self::list::List;
use crate::Settings;
use crate::settings::env;

pub(crate) const DIGEST_HEADER: &str = "x-shardfeed-sha256";
pub(crate) const VALIDATOR_HEADER: &str = "x-shardfeed-validator";
pub(crate) const TICKS_HEADER: &str = "x-shardfeed-ticks";

/// How long peers that have never answered are taken to be starting, unless the idle timeout is shorter.
const GRACE: Duration = Duration::from_secs(15);
/// How long a peer that failed is left alone.
const REST: Duration = Duration::from_secs(60);
/// A Service whose addresses have not changed for this long is taken to be complete.
const SETTLED: Duration = Duration::from_secs(2);
const LOOK_UP_EVERY: Duration = Duration::from_secs(10);
pub(crate) const POLL: Duration = Duration::from_millis(100);

pub(crate) struct Peers {
    list: List,
    pub token: String,
    listen: Option<SocketAddr>,
    grace: Duration,
    members: tokio::sync::Mutex<Option<(Instant, Arc<[String]>)>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    first_use: Option<Instant>,
    standings: HashMap<String, Standing>,
    is_self: HashMap<String, bool>,
    /// The files that other nodes have asked this one for.
    owned: HashSet<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Answering,
    FailedAt(Instant),
    /// It sent wrong bytes, or has another token.
    Untrusted,
}

impl Settings {
    /// Finds mistakes in the peer options, which a download would otherwise be the first to report.
    pub fn check(&self) -> Result<()> {
        Peers::new(self).map(drop)
    }
}

impl Peers {
    pub(crate) fn new(settings: &Settings) -> Result<Option<Self>> {
        let Some(text) = &settings.peers else { return Ok(None) };
        let list = list::parse(text, settings.listen.map(|address| address.port()))?;
        let token = (settings.peer_token.clone().filter(|token| !token.is_empty()))
            .ok_or_else(|| Error::usage("--peers needs --peer-token").with_hint("give every node the same secret"))?;
        if token.contains(char::is_control) {
            return Err(Error::usage(
                "--peer-token has a line break or another control character in it",
            ));
        }
        let (members, state) = Default::default();
        Ok(Some(Self {
            list,
            token,
            listen: settings.listen,
            grace: GRACE.min(settings.idle_timeout),
            members,
            state,
        }))
    }

    /// All peers, the file's owner first.
    pub(crate) async fn ranking(&self, key: Digest) -> Vec<String> {
        self.state.lock().first_use.get_or_insert_with(Instant::now);
        match &self.list {
            List::Fixed(peers) => rank(peers, key),
            List::Service(name) => rank(&self.members(name).await, key),
        }
    }

    async fn members(&self, service: &str) -> Arc<[String]> {
        let mut known = self.members.lock().await;
        let members = match known.take() {
            Some((time, members)) if time.elapsed() < LOOK_UP_EVERY => return known.insert((time, members)).1.clone(),
            Some((_, old)) => Some(self.addresses(service).await)
                .filter(|new| !new.is_empty())
                .map_or(old, names),
            None => names(self.settled_addresses(service).await),
        };
        known.insert((Instant::now(), members)).1.clone()
    }

    /// Pods enter DNS one by one, and nodes that see different lists choose different owners.
    async fn settled_addresses(&self, service: &str) -> Vec<SocketAddr> {
        let expected = env("PET_NNODES").and_then(|count| count.parse::<usize>().ok());
        let mut addresses = Vec::new();
        let mut since = Instant::now();
        loop {
            let now = self.addresses(service).await;
            if now != addresses {
                addresses = now;
                since = Instant::now();
            }
            let is_settled = !addresses.is_empty() && since.elapsed() >= SETTLED;
            if expected.map_or(is_settled, |count| addresses.len() >= count) || !self.is_early() {
                if addresses.is_empty() {
                    tracing::warn!("the peers' name `{service}` has no address; fetching from the origin");
                }
                return addresses;
            }
            sleep(POLL * 2).await;
        }
    }

    /// Of one family only, or a node with two addresses would count twice.
    async fn addresses(&self, name: &str) -> Vec<SocketAddr> {
        let found = timeout(self.grace, lookup_host(name))
            .await
            .into_iter()
            .flatten()
            .flatten();
        let mut addresses: Vec<SocketAddr> = found.collect();
        if addresses.iter().any(SocketAddr::is_ipv4) {
            addresses.retain(SocketAddr::is_ipv4);
        }
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// Only the peers that come up as owners are looked up, so a thousand names do not cost a thousand queries.
    pub(crate) async fn is_self(&self, peer: &str) -> bool {
        let Some(listen) = self.listen.filter(|own| peer.ends_with(&format!(":{}", own.port()))) else {
            return false;
        };
        if let Some(known) = self.state.lock().is_self.get(peer) {
            return *known;
        }
        // Binding succeeds only for an address of this machine, and sends nothing.
        let is_own = |address: &SocketAddr| {
            address.ip() == listen.ip() || (listen.ip().is_unspecified() && UdpSocket::bind((address.ip(), 0)).is_ok())
        };
        let is_self = self.addresses(peer).await.iter().any(is_own);
        self.state.lock().is_self.insert(peer.to_owned(), is_self);
        is_self
    }

    fn is_early(&self) -> bool {
        self.state
            .lock()
            .first_use
            .is_none_or(|time| time.elapsed() < self.grace)
    }

    pub(crate) fn may_be_starting(&self, peer: &str) -> bool {
        self.is_early() && !self.state.lock().standings.contains_key(peer)
    }

    pub(crate) fn is_worth_asking(&self, peer: &str) -> bool {
        match self.state.lock().standings.get(peer) {
            Some(Standing::FailedAt(time)) => time.elapsed() >= REST,
            standing => standing != Some(&Standing::Untrusted),
        }
    }

    pub(crate) fn note(&self, peer: &str, standing: Standing) {
        let mut state = self.state.lock();
        let old = state.standings.entry(peer.to_owned()).or_insert(standing);
        match (*old, standing) {
            (Standing::Untrusted, _) => {}
            (Standing::FailedAt(time), Standing::Answering) if time.elapsed() < REST => {}
            _ => *old = standing,
        }
    }

    pub(crate) fn own(&self, key: Digest) {
        self.state.lock().owned.insert(key);
    }

    pub(crate) fn is_owned(&self, key: Digest) -> bool {
        self.state.lock().owned.contains(&key)
    }
}

fn names(addresses: Vec<SocketAddr>) -> Arc<[String]> {
    addresses.iter().map(SocketAddr::to_string).collect()
}

/// Rendezvous hashing: when a peer comes or goes, only its own files change hands.
fn rank(peers: &[String], key: Digest) -> Vec<String> {
    let mut ranked = peers.to_vec();
    ranked.sort_by_cached_key(|peer| Digest::of_parts([&key.0[..], peer.as_bytes()]));
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owners(peers: &[String]) -> Vec<String> {
        (0..4000u32)
            .map(|file| rank(peers, Digest::of(&file.to_le_bytes())).swap_remove(0))
            .collect()
    }

    #[test]
    fn files_are_spread_evenly_and_only_a_lost_peers_files_move() {
        let peers: Vec<String> = (0..8).map(|node| format!("gpu{node}:9")).collect();
        let before = owners(&peers);
        let after = owners(&peers[1..]);
        for peer in &peers {
            assert!((420..580).contains(&before.iter().filter(|owner| *owner == peer).count()));
        }
        assert!(
            before
                .iter()
                .zip(&after)
                .all(|(before, after)| before == after || *before == peers[0])
        );
    }
}
