//! A shard that a listing has made of a token file or of an index's entry: where its bytes lie, and what they are.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};

use crate::ids::TokenType;
use crate::names::check_name;

/// Its bytes are the `index`'s spans, and then the file's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// The whole file's name.
    pub file: String,
    /// The number of its first document in the whole file, where an index tells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_row: Option<u64>,
    /// Absent where it is just the whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<ByteSpan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<IndexPart>,
    pub layout: Layout,
}

/// What a piece takes from the index that lies beside its file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexPart {
    /// It has no folder.
    pub file: String,
    pub bytes: Vec<ByteSpan>,
}

/// Written `START..END`, without the end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ByteSpan(pub Range<u64>);

/// All that decoding needs besides the piece's bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Layout {
    /// Each sequence's length, each one's offset and, where there are `documents`, their bounds. Then the ids.
    Megatron {
        dtype: TokenType,
        sequences: u64,
        documents: Option<u64>,
    },
    /// Where each document ends, counted in the whole file's tokens. Then the ids.
    Ends {
        dtype: TokenType,
        documents: u64,
        first_token: u64,
    },
    /// A gzipped CSV with the start and end of all the file's documents. Then the ids of some.
    CsvBounds {
        dtype: TokenType,
        csv_bytes: u64,
        first_token: u64,
        tokens: u64,
    },
    /// Ids, of which `id` is each document's last.
    EndedBy { dtype: TokenType, id: u32 },
    /// Ids, of which `id` is each document's first.
    BegunBy { dtype: TokenType, id: u32 },
    /// Ids, in rows of one length. The last may be short.
    Runs { dtype: TokenType, length: u64 },
    /// A shard of MDS, as its index describes it.
    Mds { samples: u64, compression: Option<String> },
}

impl Piece {
    /// The size of what it takes from its files, unless it is just the whole file.
    pub fn size(&self) -> Option<u64> {
        let of_index = self.index.iter().flat_map(|index| &index.bytes);
        let spans = of_index.chain([self.bytes.as_ref()?]);
        Some(spans.map(ByteSpan::size).fold(0, u64::saturating_add))
    }

    /// For a manifest's entry of `size` bytes.
    pub(crate) fn validate(&self, size: u64) -> Result<()> {
        check_name(&self.file)?;
        self.index.iter().try_for_each(|index| check_name(&index.file))?;
        match self.size() {
            Some(spanned) if spanned == size => Ok(()),
            None if self.index.is_none() => Ok(()),
            _ => Err(Error::unreadable(format!(
                "the spans of a piece of `{}` do not add up to its size",
                self.file
            ))),
        }
    }
}

impl Layout {
    /// The same bytes make other rows in another layout, so this is part of keys and fingerprints.
    pub fn identity(&self) -> String {
        format!("layout={}", serde_json::json!(self))
    }
}

impl ByteSpan {
    pub fn size(&self) -> u64 {
        self.0.end - self.0.start
    }
}

impl fmt::Display for ByteSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.0.start, self.0.end)
    }
}

impl From<ByteSpan> for String {
    fn from(span: ByteSpan) -> Self {
        span.to_string()
    }
}

impl TryFrom<String> for ByteSpan {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (start, end) = text.split_once("..")?;
            let span = start.parse().ok()?..end.parse().ok()?;
            (span.start <= span.end).then_some(Self(span))
        };
        parse().ok_or_else(|| format!("`{text:.80}` is not a span of bytes"))
    }
}
