//! Cuts ids that have no index: at the first delimiter after each multiple of the size, or else between runs.

use futures_util::{StreamExt, TryStreamExt, stream};
use shardfeed_error::Error;
use shardfeed_manifest::Layout;

use super::headers::Ids;
use super::plan::{Cutting, Part};
use super::probe::Probe;
use crate::net::Fault;

/// The ids in a row, where nothing tells the documents.
const RUN_LENGTH: u64 = 1 << 16;
const FIRST_LOOK: u64 = 8 << 10;
/// How far past a cut its document may go on.
const LONGEST_LOOK: u64 = 64 << 20;

pub(super) async fn parts(name: &str, data: &Probe<'_>, ids: &Ids, cutting: Cutting) -> Result<Vec<Part>, Fault> {
    let dtype = ids.dtype;
    let width = dtype.bytes();
    let target = cutting.piece_bytes(name, data.size())?.max(width) / width;
    let (layout, step) = match (ids.row_length, ids.opener, cutting.eos_id) {
        (None, Some(id), _) => (Layout::BegunBy { dtype, id }, target),
        (None, None, Some(id)) => (Layout::EndedBy { dtype, id }, target),
        (length, ..) => {
            let length = length.unwrap_or(RUN_LENGTH.min(target));
            (Layout::Runs { dtype, length }, (target / length).max(1) * length)
        }
    };
    let cut_near = async |byte| match layout {
        Layout::BegunBy { id, .. } => find(name, data, ids, id, byte).await,
        Layout::EndedBy { id, .. } => Ok(ids
            .bytes
            .end
            .min(find(name, data, ids, id, byte - width).await? + width)),
        _ => Ok(byte),
    };
    let even = ids.bytes.clone().step_by((step * width) as usize).skip(1);
    let found = stream::iter(even).map(&cut_near).buffered(data.asker().width());
    let mut cuts = vec![ids.bytes.start];
    cuts.extend(found.try_collect::<Vec<u64>>().await?);
    cuts.push(ids.bytes.end);
    cuts.dedup();
    Ok(cuts
        .windows(2)
        .map(|two| Part::bare(two[0]..two[1], layout.clone()))
        .collect())
}

/// The byte at which `id` next stands, or else the ids end.
async fn find(name: &str, data: &Probe<'_>, ids: &Ids, id: u32, from: u64) -> Result<u64, Fault> {
    let mut at = from;
    while at < ids.bytes.end {
        if at - from >= LONGEST_LOOK {
            let message = format!(
                "`{name}` cannot be cut at a document's end: no id is {id} in the {} MiB after byte {from}",
                LONGEST_LOOK >> 20
            );
            return Err(Error::unreadable(message)
                .with_hint("check eos_id and token_dtype")
                .into());
        }
        let end = ids.bytes.end.min(at + (at - from).clamp(FIRST_LOOK, LONGEST_LOOK / 16));
        if let Some(place) = ids.dtype.places_of(id, &data.read(at..end).await?).first() {
            return Ok(at + *place as u64 * ids.dtype.bytes());
        }
        at = end;
    }
    Ok(ids.bytes.end)
}
