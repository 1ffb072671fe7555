//! One file of a manifest.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::piece::Piece;
use crate::tuning::Fitted;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    pub name: String,
    pub size: u64,
    pub sha256: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped_rows: Option<u64>,
    /// By the manifest's `best_fit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed: Option<Fitted>,
    /// A URL or absolute path, where the source and the name do not already say it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Release 1 would give other rows for this file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revised: bool,
    /// Of the ids, where the source was tokenised already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub largest_id: Option<u32>,
    /// Where it is a shard of a token file or of MDS. The size and the digest are then the piece's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub piece: Option<Piece>,
}

impl FileEntry {
    pub fn new(name: String, size: u64, sha256: Digest) -> Self {
        Self {
            name,
            size,
            sha256,
            rows: None,
            tokens: None,
            skipped_rows: None,
            packed: None,
            url: None,
            revised: false,
            largest_id: None,
            piece: None,
        }
    }
}
