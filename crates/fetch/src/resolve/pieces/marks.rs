//! Chooses where to cut a file whose index can be asked where any document starts. It asks about once a cut.

use futures_util::{StreamExt, TryStreamExt, stream};
use shardfeed_error::Error;

use crate::net::Fault;

/// Where a document starts, or the last one ends.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Mark {
    pub document: u64,
    /// The index's entries before it, if those are not documents.
    pub sequence: u64,
    pub byte: u64,
    /// The bytes of the file and of its index that the documents before it take.
    pub weight: u64,
}

impl Mark {
    fn precedes(&self, later: &Self) -> bool {
        self.sequence <= later.sequence && self.byte <= later.byte
    }
}

/// The marks from the start to `end`. No two are more than `1.5 * target` apart, unless one document is.
///
/// It deals the documents evenly, and again within each piece that comes out too large.
pub(super) async fn choose(
    end: Mark,
    target: u64,
    at_once: usize,
    mark_of: impl AsyncFn(u64) -> Result<Mark, Fault>,
    disorder: impl Fn() -> Error,
) -> Result<Vec<Mark>, Fault> {
    let mut marks = vec![Mark::default(), end];
    let mut most = target;
    loop {
        let too_large = marks.windows(2).filter(|two| two[1].weight - two[0].weight > most);
        let wanted: Vec<u64> = too_large.flat_map(|two| evenly(two[0], two[1], target)).collect();
        if wanted.is_empty() {
            return Ok(joined(&marks, target));
        }
        let found = stream::iter(wanted).map(|document| mark_of(document)).buffered(at_once);
        marks.extend(found.try_collect::<Vec<_>>().await?);
        marks.sort_by_key(|mark| mark.document);
        if !marks.is_sorted_by(Mark::precedes) {
            return Err(disorder().into());
        }
        most = target.saturating_add(target / 2);
    }
}

fn evenly(start: Mark, end: Mark, target: u64) -> impl Iterator<Item = u64> {
    let documents = end.document - start.document;
    let pieces = (end.weight - start.weight).div_ceil(target).min(documents);
    (1..pieces)
        .map(move |piece| start.document + (u128::from(documents) * u128::from(piece) / u128::from(pieces)) as u64)
}

/// Closing in on a long document leaves small pieces around it.
fn joined(marks: &[Mark], target: u64) -> Vec<Mark> {
    let mut kept = vec![marks[0]];
    for two in marks[1..].windows(2) {
        if two[1].weight - kept[kept.len() - 1].weight > target {
            kept.push(two[0]);
        }
    }
    kept.extend(marks.last());
    kept
}
