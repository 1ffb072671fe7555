//! What the user asks for: how to use the network, and which files.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardfeed_manifest::{FileFormat, Reading, TokenType};

#[derive(Clone)]
pub struct Settings {
    pub offline: bool,
    /// Tries after the first, for each mirror.
    pub retries: u32,
    pub idle_timeout: Duration,
    /// Requests in flight, over all files.
    pub connections: usize,
    /// Requests in flight for the small objects of media folders. With 0 they count among `connections`.
    pub small_connections: usize,
    /// Bytes a second, over all files.
    pub bandwidth: Option<u64>,
    /// `--peers`, as it was given.
    pub peers: Option<String>,
    pub peer_token: Option<String>,
    /// Where this node serves blobs, so that it knows itself among the peers.
    pub listen: Option<SocketAddr>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            offline: false,
            retries: 5,
            idle_timeout: Duration::from_secs(20),
            connections: 16,
            small_connections: 256,
            bandwidth: None,
            peers: None,
            peer_token: None,
            listen: None,
        }
    }
}

impl std::fmt::Debug for Settings {
    /// Leaves out the token.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            offline,
            retries,
            idle_timeout,
            connections,
            bandwidth,
            peers,
            listen,
            peer_token: _,
            small_connections: _,
        } = self;
        write!(
            f,
            "Settings{:?}",
            (offline, retries, idle_timeout, connections, bandwidth, peers, listen)
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub sources: Vec<String>,
    /// Each is `NAME`, `NAME=GLOB`, or several of those with commas between.
    pub splits: Vec<String>,
    pub config: Option<String>,
    pub max_shards: Option<usize>,
    pub mirrors: Vec<String>,
    /// A path or URL.
    pub checksums: Option<String>,
    pub copy: bool,
    /// Patterns or suffixes of names to leave out.
    pub ignore: Vec<String>,
    /// When set, a folder's files need no known extension.
    pub file_format: Option<FileFormat>,
    /// When set, files of no other format are taken for bare ids.
    pub token_dtype: Option<TokenType>,
    /// Take notes and metadata too, as one split.
    pub every_file: bool,
    pub media: MediaOptions,
}

/// How a media folder's files become samples.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MediaOptions {
    /// As it was given: a name in the source, a path, a URL, or `none`.
    pub metadata: Option<String>,
    /// With `path_column`, and how the metadata is parsed.
    pub reading: Reading,
    /// A manifest has pinned what release 1 made of the folder.
    pub by_first_rules: bool,
}

impl MediaOptions {
    /// The value of `metadata` that joins no table.
    pub const NONE: &str = "none";
}

/// An environment variable. Empty means unset.
pub(crate) fn env(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

pub(crate) fn env_flag(name: &str) -> bool {
    env(name).is_some_and(|value| matches!(value.to_ascii_lowercase().as_str(), "1" | "on" | "yes" | "true"))
}

/// A variable of Kubeflow's dataset initializer. Their names are too general to be believed anywhere else.
pub(crate) fn initializer_env(name: &str) -> Option<String> {
    env("STORAGE_URI").and_then(|_| env(name))
}
