//! Token ids that a source holds already.

use std::io::{BufRead, Read};

use serde::{Deserialize, Serialize};

/// The lines of a CSV of documents' bounds also name each document.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// The options that a tokenizer's recipe would hold, for a source that needs none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredIds {
    /// It is never added. It pads, and where it ends documents the pieces' layouts say so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eos_id: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_length: Option<u32>,
}

/// How a file stores an id. All are little-endian.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenType {
    Uint8,
    Int8,
    Uint16,
    Int16,
    Uint32,
    Int32,
    Uint64,
    Int64,
}

impl TokenType {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Uint8 | Self::Int8 => 1,
            Self::Uint16 | Self::Int16 => 2,
            Self::Uint32 | Self::Int32 => 4,
            Self::Uint64 | Self::Int64 => 8,
        }
    }

    /// As NumPy names it.
    pub fn name(self) -> String {
        format!("{self:?}").to_ascii_lowercase()
    }

    /// The places, counted in ids, at which `bytes` hold `id`.
    pub fn places_of(self, id: u32, bytes: &[u8]) -> Vec<usize> {
        fn find<const N: usize>(id: [u8; 8], bytes: &[u8]) -> Vec<usize> {
            if id[N..].iter().any(|byte| *byte != 0) {
                return Vec::new();
            }
            let ids = bytes.as_chunks::<N>().0.iter().enumerate();
            ids.filter(|(_, stored)| stored[..] == id[..N])
                .map(|(at, _)| at)
                .collect()
        }
        let id = u64::from(id).to_le_bytes();
        match self.bytes() {
            1 => find::<1>(id, bytes),
            2 => find::<2>(id, bytes),
            4 => find::<4>(id, bytes),
            _ => find::<8>(id, bytes),
        }
    }
}

/// Where each document ends, from OLMo's lines of `start,end,…`. The error is the cause.
pub fn ends_in_csv(mut text: impl BufRead) -> Result<Vec<u64>, String> {
    let mut ends = Vec::new();
    let mut line = Vec::new();
    loop {
        line.clear();
        let read = (&mut text).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        if read.map_err(|cause| cause.to_string())? == 0 {
            return Ok(ends);
        }
        let number = |cell: &[u8]| str::from_utf8(cell.trim_ascii()).ok()?.parse::<u64>().ok();
        let mut cells = line.split(|byte| *byte == b',').map(number);
        let expected = ends.last().copied().unwrap_or(0);
        match (cells.next().flatten(), cells.next().flatten()) {
            (Some(start), Some(end)) if start == expected && end > start => ends.push(end),
            _ => {
                let number = ends.len() + 1;
                return Err(format!(
                    "line {number} is not a document that starts at token {expected}"
                ));
            }
        }
    }
}
