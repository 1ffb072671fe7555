//! OLMo's `.csv.gz`: a line for each document. It cannot be read in part, so each piece takes all of it.

use std::io::BufReader;

use flate2::read::MultiGzDecoder;
use shardfeed_error::Error;
use shardfeed_manifest::{ByteSpan, Layout, ends_in_csv};

use super::headers::Ids;
use super::plan::{Cutting, Part, mismatched};
use super::probe::Probe;
use crate::net::Fault;

/// An index up to this size is no burden to a piece of any size.
const SMALL_INDEX: u64 = 1 << 20;

pub(super) async fn parts(
    name: &str,
    ids: &Ids,
    (index_name, index): (&str, &Probe<'_>),
    cutting: Cutting,
) -> Result<Vec<Part>, Fault> {
    let width = ids.dtype.bytes();
    let tokens = (ids.bytes.end - ids.bytes.start) / width;
    let target = cutting.piece_bytes(name, tokens * width)?;
    if index.size() > SMALL_INDEX.max(target / 2) {
        let message = format!("`{index_name}` is too large to be read with each piece of `{name}`");
        return Err(Error::usage(message)
            .with_hint("give eos_id, which finds the documents without it")
            .into());
    }
    let packed = index.read(0..index.size()).await?;
    let ends = ends_in_csv(BufReader::new(MultiGzDecoder::new(&packed[..])));
    let ends = ends.map_err(|cause| mismatched(name, index_name, cause))?;
    if let Some(end) = ends.last().filter(|end| **end > tokens) {
        let cause = format_args!(
            "the index describes {end} tokens, and the file has {tokens} of {}",
            ids.dtype.name()
        );
        return Err(mismatched(name, index_name, cause).into());
    }
    // The row and the token at which each piece starts.
    let mut starts = vec![(0, 0)];
    for (end, row) in ends.into_iter().zip(1..).filter(|(end, _)| *end < tokens) {
        if (end - starts[starts.len() - 1].1) * width >= target {
            starts.push((row, end));
        }
    }
    let ends = starts[1..].iter().map(|(_, token)| *token).chain([tokens]);
    let part = |(&(row, start), end): (&(u64, u64), u64)| Part {
        first_row: Some(row),
        bytes: ByteSpan(ids.bytes.start + start * width..ids.bytes.start + end * width),
        of_index: vec![ByteSpan(0..index.size())],
        layout: Layout::CsvBounds {
            dtype: ids.dtype,
            csv_bytes: index.size(),
            first_token: start,
            tokens: end - start,
        },
    };
    Ok(starts.iter().zip(ends).map(part).collect())
}
