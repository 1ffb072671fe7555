//! How a token file is to be cut, and what comes of it.

use std::fmt::Display;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{ByteSpan, Layout, TokenType};

use crate::validator::CutFrom;

const DEFAULT_SHARD_BYTES: u64 = 64 << 20;
/// About as many as a manifest holds.
const MAX_PIECES: u64 = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Cutting {
    pub shard_size: Option<u64>,
    pub token_dtype: Option<TokenType>,
    /// It parts the documents of a file that has no index.
    pub eos_id: Option<u32>,
    /// Ask the source again, whatever it has said before.
    pub revalidate: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub from: CutFrom,
    /// The index's name, if the parts take from one.
    pub index: Option<String>,
    pub parts: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    pub first_row: Option<u64>,
    pub bytes: ByteSpan,
    pub of_index: Vec<ByteSpan>,
    pub layout: Layout,
}

impl Part {
    /// One that takes nothing from an index.
    pub(super) fn bare(bytes: Range<u64>, layout: Layout) -> Self {
        Self {
            first_row: None,
            bytes: ByteSpan(bytes),
            of_index: Vec::new(),
            layout,
        }
    }
}

impl Cutting {
    /// The size that the pieces of a file of `size` bytes aim at.
    pub(super) fn piece_bytes(self, name: &str, size: u64) -> Result<u64> {
        let bytes = self.shard_size.unwrap_or(DEFAULT_SHARD_BYTES).max(1);
        if size / bytes <= MAX_PIECES {
            return Ok(bytes);
        }
        Err(Error::usage(format!(
            "`{name}` would be cut into more than the limit of {MAX_PIECES} pieces"
        ))
        .with_hint("raise shard_size"))
    }

    /// The type that the file says it has, unless the user has said another.
    pub(super) fn agreed(self, name: &str, stated: TokenType) -> Result<TokenType> {
        match self.token_dtype.filter(|given| *given != stated) {
            Some(given) => Err(Error::usage(format!(
                "token_dtype is {}, and `{name}` says that it holds {}",
                given.name(),
                stated.name()
            ))
            .with_hint("leave token_dtype out")),
            None => Ok(stated),
        }
    }
}

pub(super) fn mismatched(name: &str, index: &str, cause: impl Display) -> Error {
    Error::unreadable(format!("`{name}` does not match its index `{index}`: {cause}"))
        .with_hint("check that the two files belong together and are whole, or write them again")
}

pub(super) fn damaged(name: &str, cause: impl Display) -> Error {
    Error::unreadable(format!("`{name}` is cut short or damaged: {cause}")).with_hint("fetch or write the file again")
}
