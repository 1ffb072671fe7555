//! Columns that come as they are stored, but for a conversion.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{ArrowError, DataType};
use shardfeed_error::Result;

use super::convert::Convert;
use super::op::{ColumnOp, too_large};
use crate::batch::{Tensor, Values};
use crate::block::Span;
use crate::kernels;
use crate::output::Output;
use crate::picked::Picked;
use crate::pool::Pool;

/// Spans this long on average are copied whole rather than row by row.
const LONG_SPAN: usize = 16;
/// About as much as a member of a crew takes at a time.
const SHARE_BYTES: usize = 512 << 10;

/// Rows, or packed tokens, that are plain memory.
pub(crate) struct Tensors {
    pub input: usize,
    /// The bytes of a row, or of a token.
    pub stride: usize,
    pub convert: Convert,
    pub output: Output,
}

impl ColumnOp for Tensors {
    fn outputs(&self) -> &[Output] {
        std::slice::from_ref(&self.output)
    }

    fn fill(&self, rows: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let stride = self.stride;
        let sources = rows
            .spans
            .iter()
            .map(|span| &span.block.views[self.input].memory[span.start * stride..][..span.len * stride]);
        let mut memory = pools[0].take(self.output.row_bytes() * rows.len());
        if rows.crew.has_threads() && !memory.as_ref().is_empty() {
            let pieces: Vec<_> = sources
                .flat_map(|source| source.chunks(SHARE_BYTES.next_multiple_of(stride)))
                .collect();
            let shares = shares(&pieces, memory.as_mut());
            rows.crew
                .map(shares, |(sources, out)| self.convert.run(sources, stride, out));
        } else {
            self.convert.run(&sources.collect::<Vec<_>>(), stride, memory.as_mut());
        }
        out.push(Values::Tensor(Tensor::new(memory)));
        Ok(())
    }
}

/// Runs of sources, each with the part of `out` that it fills.
fn shares<'a, 'b>(sources: &'a [&'a [u8]], mut out: &'b mut [u8]) -> Vec<(&'a [&'a [u8]], &'b mut [u8])> {
    let bytes = |sources: &[&[u8]]| sources.iter().map(|source| source.len()).sum::<usize>();
    let growth = out.len() / bytes(sources);
    let runs = sources.chunks((sources.len() * SHARE_BYTES).div_ceil(out.len()));
    runs.map(|run| (run, out.split_off_mut(..bytes(run) * growth).unwrap_or_default()))
        .collect()
}

/// Rows of any Arrow type.
pub(crate) struct Arrays {
    pub input: usize,
    pub output: Output,
    pub leaves_pieces: bool,
}

impl ColumnOp for Arrays {
    fn outputs(&self) -> &[Output] {
        std::slice::from_ref(&self.output)
    }

    fn fill(&self, rows: &Picked, _: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        if self.leaves_pieces {
            let piece = |span: &Span| {
                (
                    span.block.views[self.input].array.clone(),
                    span.start..span.start + span.len,
                )
            };
            let pieces: Vec<_> = rows.spans.iter().map(piece).collect();
            kernels::warm(&texts_of(&pieces));
            out.push(Values::Pieces(pieces));
            return Ok(());
        }
        let array = join(&rows.spans, self.input, rows.len()).map_err(|cause| too_large(&self.output, &cause))?;
        out.push(Values::Array(array));
        Ok(())
    }
}

fn texts_of(pieces: &[(ArrayRef, Range<usize>)]) -> Vec<&[u8]> {
    let mut places = Vec::with_capacity(pieces.len());
    for (array, rows) in pieces {
        places.extend(
            array
                .as_string_opt::<i32>()
                .map(|texts| (texts.value_data(), texts.value_offsets(), rows)),
        );
    }
    // The offsets are read in a loop of their own, so that the processor waits for many of them at once.
    let texts = places
        .iter()
        .map(|(bytes, offsets, rows)| &bytes[offsets[rows.start] as usize..offsets[rows.end] as usize]);
    texts.collect()
}

/// One span is returned as a view.
pub(super) fn join(spans: &[Span], at: usize, rows: usize) -> Result<ArrayRef, ArrowError> {
    let slice = |span: &Span| span.block.views[at].array.slice(span.start, span.len);
    if let [only] = spans {
        return Ok(slice(only));
    }
    // Dictionaries, which may hide in any deeper type, are merged best row by row and with each block named once.
    let flat = |kind: &DataType| !kind.is_nested() && !matches!(kind, DataType::Dictionary(..));
    let joins_well = match spans[0].block.views[at].array.data_type() {
        DataType::List(item) | DataType::FixedSizeList(item, _) => flat(item.data_type()),
        other => flat(other),
    };
    if joins_well && spans.len() * LONG_SPAN <= rows {
        let parts: Vec<ArrayRef> = spans.iter().map(slice).collect();
        return arrow_select::concat::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    }
    let mut arrays = Vec::new();
    let mut places = HashMap::new();
    let mut indices = Vec::with_capacity(rows);
    for span in spans {
        let mut add = || {
            arrays.push(span.block.views[at].array.as_ref());
            arrays.len() - 1
        };
        let place = if joins_well {
            add()
        } else {
            *places.entry(std::ptr::from_ref(span.block)).or_insert_with(add)
        };
        indices.extend((span.start..span.start + span.len).map(|row| (place, row)));
    }
    arrow_select::interleave::interleave(&arrays, &indices)
        .map(|joined| with_distinct_values(&joined).unwrap_or(joined))
}

/// Joining dictionaries may repeat their values, which pandas refuses. `None` if there is nothing to mend.
fn with_distinct_values(array: &ArrayRef) -> Option<ArrayRef> {
    let dictionary = array.as_any_dictionary_opt()?;
    let distinct = arrow_cast::cast(dictionary.values(), array.data_type()).ok()?;
    let repeats = distinct.as_any_dictionary().values().len() < dictionary.values().len();
    repeats.then(|| arrow_select::take::take(&distinct, dictionary.keys(), None).ok())?
}
