//! What a server's connections share: its rules, its log and its rate.

use std::collections::{BTreeMap, HashMap};
use std::net::TcpStream;
use std::sync::atomic::AtomicU64;

use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use crate::fault::ActiveRule;

#[derive(Debug, Clone, Serialize)]
pub struct Logged {
    pub method: String,
    /// Decoded, without the query.
    pub path: String,
    /// As it was sent.
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub status: u16,
    /// Bytes of the body so far.
    pub sent: u64,
    /// When it arrived, in seconds since 1970.
    pub time: f64,
    pub connection: u64,
    /// Whether any rule hit it.
    pub faulted: bool,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub rules: Vec<ActiveRule>,
    pub log: Vec<Logged>,
    /// How many entries `Server::clear_log` has hidden. They stay, for their replies may still be counting.
    pub cleared: usize,
    pub open: HashMap<u64, TcpStream>,
    pub connections: u64,
    pub held: usize,
    pub stopped: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
    pub rate: AtomicU64,
}
