//! The lengths of a piece's documents, from the part of an index with which it opens.

use std::fmt::Display;
use std::io::BufReader;

use flate2::read::MultiGzDecoder;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{TokenType, ends_in_csv};

use crate::stream::Stream;

pub(super) fn mismatched(name: &str, cause: impl Display) -> Error {
    Error::unreadable(format!("`{name}` does not match its index: {cause}"))
        .with_hint("check that the two files belong together and are whole, or write them again")
}

fn take(stream: &mut Stream, items: u64, width: u64) -> Result<Vec<u8>> {
    let len = items.saturating_mul(width).min(isize::MAX as u64) as usize;
    let mut bytes = Vec::new();
    if stream.append(&mut bytes, len)? < len {
        return Err(mismatched(stream.name(), "the index is cut short"));
    }
    Ok(bytes)
}

fn words(stream: &mut Stream, count: u64) -> Result<Vec<u64>> {
    let bytes = take(stream, count, 8)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

/// `None` if the ends do not rise.
fn distances(mut start: u64, ends: impl IntoIterator<Item = u64>) -> Option<Vec<u64>> {
    let distance = |end: u64| end.checked_sub(std::mem::replace(&mut start, end));
    ends.into_iter().map(distance).collect()
}

/// With no `documents`, each sequence is one.
pub(super) fn megatron(
    stream: &mut Stream,
    dtype: TokenType,
    sequences: u64,
    documents: Option<u64>,
) -> Result<Vec<u64>> {
    let name = stream.name();
    let lengths = take(stream, sequences, 4)?;
    let offsets = words(stream, sequences)?;
    // Where each sequence starts among the piece's tokens, and then their number.
    let mut starts = vec![0u64];
    for (length, offset) in lengths.as_chunks().0.iter().zip(&offsets) {
        let start = starts[starts.len() - 1];
        let length = u64::try_from(i32::from_le_bytes(*length));
        let length = length.map_err(|_| mismatched(name, "a sequence has a negative length"))?;
        if offset.checked_sub(offsets[0]) != start.checked_mul(dtype.bytes()) {
            let cause = format_args!("the sequence at byte {offset} does not follow the one before it");
            return Err(mismatched(name, cause));
        }
        starts.push(start.saturating_add(length));
    }
    let bounds = match documents {
        Some(documents) => words(stream, documents.saturating_add(1))?,
        None => (0..=sequences).collect(),
    };
    let start_of = |bound: &u64| starts.get(bound.checked_sub(bounds[0])? as usize).copied();
    let ends: Option<Vec<u64>> = bounds[1..].iter().map(start_of).collect();
    let lengths = ends.and_then(|ends| distances(0, ends));
    lengths.ok_or_else(|| mismatched(name, "the documents' bounds are out of order"))
}

pub(super) fn ends(stream: &mut Stream, documents: u64, first_token: u64) -> Result<Vec<u64>> {
    let lengths = distances(first_token, words(stream, documents)?);
    lengths.ok_or_else(|| mismatched(stream.name(), "the documents' ends are out of order"))
}

/// What follows the CSV's last document is one more.
pub(super) fn csv_bounds(stream: &mut Stream, csv_bytes: u64, first_token: u64, tokens: u64) -> Result<Vec<u64>> {
    let packed = take(stream, csv_bytes, 1)?;
    let all = ends_in_csv(BufReader::new(MultiGzDecoder::new(&packed[..])));
    let all = all.map_err(|cause| mismatched(stream.name(), cause))?;
    let last = first_token.saturating_add(tokens);
    let within = all.into_iter().filter(|end| first_token < *end && *end < last);
    Ok(distances(first_token, within.chain([last])).unwrap_or_default())
}
