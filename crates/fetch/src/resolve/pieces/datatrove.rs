//! datatrove's `.ds.index`: where each document ends, in tokens.

use shardfeed_manifest::{ByteSpan, Layout, TokenType};

use super::marks::{self, Mark};
use super::plan::{Cutting, Part, damaged, mismatched};
use super::probe::Probe;
use crate::net::Fault;

/// `metadata` is the start of the `.ds.metadata`, if there is one.
pub(super) async fn parts(
    (name, data): (&str, &Probe<'_>),
    (index_name, index): (&str, &Probe<'_>),
    metadata: Option<&[u8]>,
    cutting: Cutting,
) -> Result<Vec<Part>, Fault> {
    if !index.size().is_multiple_of(8) {
        return Err(damaged(index_name, "it ends within an entry").into());
    }
    let documents = index.size() / 8;
    let start_of = async |document: u64| match document.checked_sub(1) {
        Some(before) => index.number::<8>(8 * before).await,
        None => Ok(0),
    };
    let tokens = start_of(documents).await?;
    let fits = |dtype: &TokenType| tokens.checked_mul(dtype.bytes()) == Some(data.size());
    let stated = metadata
        .and_then(stated_type)
        .map(|stated| cutting.agreed(name, stated));
    let dtype = match stated.transpose()?.or(cutting.token_dtype) {
        Some(dtype) => Some(dtype).filter(fits),
        None => [TokenType::Uint16, TokenType::Uint32].into_iter().find(fits),
    };
    let dtype = dtype.ok_or_else(|| {
        let cause = format_args!(
            "the index describes {tokens} tokens, and the file has {} bytes",
            data.size()
        );
        mismatched(name, index_name, cause)
    })?;
    if documents == 0 {
        return Ok(Vec::new());
    }
    let mark_of = async |document| {
        let byte = start_of(document).await?.saturating_mul(dtype.bytes());
        Ok(Mark {
            document,
            sequence: 0,
            byte,
            weight: byte.saturating_add(8 * document),
        })
    };
    let end = mark_of(documents).await?;
    let disorder = || mismatched(name, index_name, "the documents' ends are out of order");
    let target = cutting.piece_bytes(name, end.weight)?;
    let marks = marks::choose(end, target, data.asker().width(), mark_of, disorder).await?;
    let part = |two: &[Mark]| Part {
        first_row: Some(two[0].document),
        bytes: ByteSpan(two[0].byte..two[1].byte),
        of_index: vec![ByteSpan(8 * two[0].document..8 * two[1].document)],
        layout: Layout::Ends {
            dtype,
            documents: two[1].document - two[0].document,
            first_token: two[0].byte / dtype.bytes(),
        },
    };
    Ok(marks.windows(2).map(part).collect())
}

/// The first line is `TOKENIZER|BYTES`.
fn stated_type(metadata: &[u8]) -> Option<TokenType> {
    match metadata.split(|byte| *byte == b'\n').next()?.trim_ascii_end() {
        [.., b'|', b'2'] => Some(TokenType::Uint16),
        [.., b'|', b'4'] => Some(TokenType::Uint32),
        _ => None,
    }
}
