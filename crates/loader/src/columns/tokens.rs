//! Columns that follow the bounds of tokenised documents.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, ListArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field};
use bytemuck::{cast_slice, cast_slice_mut};
use shardfeed_error::Result;

use super::convert::Convert;
use super::op::{ColumnOp, too_large};
use super::plain::Tensors;
use crate::batch::{Tensor, Values};
use crate::block::Span;
use crate::kernels;
use crate::output::Output;
use crate::picked::Picked;
use crate::pool::Pool;

/// The ids of packed sequences, from blocks of either width.
pub(crate) struct PackedIds(pub Tensors);

impl ColumnOp for PackedIds {
    fn outputs(&self) -> &[Output] {
        self.0.outputs()
    }

    fn fill(&self, rows: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let Tensors {
            input,
            stride,
            convert,
            output,
        } = &self.0;
        let stride_of = |span: &Span| span.block.views[*input].stride;
        if rows.spans.iter().all(|span| stride_of(span) == *stride) {
            return self.0.fill(rows, pools, out);
        }
        let mut memory = pools[0].take(output.row_bytes() * rows.len());
        let mut rest = memory.as_mut();
        let id_bytes = if *convert == Convert::Widen {
            size_of::<i64>()
        } else {
            *stride
        };
        for spans in rows.spans.chunk_by(|a, b| stride_of(a) == stride_of(b)) {
            let own = stride_of(&spans[0]);
            let sources = spans
                .iter()
                .map(|span| &span.block.views[*input].memory[span.start * own..][..span.len * own]);
            let sources: Vec<&[u8]> = sources.collect();
            let ids: usize = spans.iter().map(|span| span.len).sum();
            let part = rest.split_off_mut(..ids * id_bytes).unwrap_or_default();
            if *convert == Convert::Widen || own == *stride {
                convert.run(&sources, own, part);
            } else {
                widen_to_u32(&sources, cast_slice_mut(part));
            }
        }
        out.push(Values::Tensor(Tensor::new(memory)));
        Ok(())
    }
}

fn widen_to_u32(sources: &[&[u8]], mut out: &mut [u32]) {
    for ids in sources.iter().map(|source| cast_slice::<u8, u16>(source)) {
        let part = out.split_off_mut(..ids.len()).unwrap_or_default();
        part.iter_mut().zip(ids).for_each(|(out, id)| *out = (*id).into());
    }
}

/// Each packed token's place in its document.
pub(crate) struct Positions {
    pub input: usize,
    pub seq_len: usize,
    pub output: Output,
}

impl ColumnOp for Positions {
    fn outputs(&self) -> &[Output] {
        std::slice::from_ref(&self.output)
    }

    fn fill(&self, rows: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let mut memory = pools[0].take(self.output.row_bytes() * rows.len());
        if self.output.deferred.is_empty() {
            positions::<i64>(&rows.spans, self.input, self.seq_len, cast_slice_mut(memory.as_mut()));
        } else {
            positions::<u32>(&rows.spans, self.input, self.seq_len, cast_slice_mut(memory.as_mut()));
        }
        out.push(Values::Tensor(Tensor::new(memory)));
        Ok(())
    }
}

/// Each document's ids, less an appended EOS.
pub(crate) struct Documents {
    pub input: usize,
    pub output: Output,
}

impl ColumnOp for Documents {
    fn outputs(&self) -> &[Output] {
        std::slice::from_ref(&self.output)
    }

    fn fill(&self, rows: &Picked, _: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let array = documents(&rows.spans, self.input).map_err(|cause| too_large(&self.output, &cause))?;
        out.push(Values::Array(array));
        Ok(())
    }
}

/// Counts from 0 at the start of each document, and of each sequence.
fn positions<T: From<u32>>(spans: &[Span], at: usize, seq_len: usize, out: &mut [T]) {
    let mut written = 0;
    let mut next = 0u32;
    for span in spans {
        let offsets = span.block.views[at].array.as_list::<i32>().value_offsets();
        let start_of = |document: usize| (offsets[document] - offsets[0]) as usize;
        let mut document = offsets.partition_point(|offset| (offset - offsets[0]) as usize <= span.start) - 1;
        let mut token = span.start;
        let end = span.start + span.len;
        while token < end {
            while start_of(document + 1) <= token {
                document += 1;
            }
            if token == start_of(document) || written % seq_len == 0 {
                next = 0;
            }
            let len = (start_of(document + 1).min(end) - token).min(seq_len - written % seq_len);
            kernels::count_from(next, &mut out[written..written + len]);
            token += len;
            written += len;
            next += len as u32;
        }
    }
}

fn documents(spans: &[Span], at: usize) -> Result<ArrayRef, ArrowError> {
    let mut sources = Vec::new();
    let mut valid = NullBufferBuilder::new(spans.len());
    for Span { block, start, len } in spans {
        let view = &block.views[at];
        let offsets = view.array.as_list::<i32>().value_offsets();
        for row in *start..start + len {
            let appended = block.eos_appended.as_ref().is_some_and(|flags| flags.value(row));
            let ids = (offsets[row + 1] - offsets[row]) as usize - usize::from(appended);
            let start = (offsets[row] - offsets[0]) as usize;
            sources.push((&view.memory[start * view.stride..][..ids * view.stride], view.stride));
            valid.append(view.array.is_valid(row));
        }
    }
    let lengths = sources.iter().map(|(source, stride)| source.len() / stride);
    let total: usize = lengths.clone().sum();
    if total > i32::MAX as usize {
        return Err(ArrowError::OffsetOverflowError(total));
    }
    let mut ids = vec![0; total];
    let mut rest = &mut ids[..];
    for (source, stride) in &sources {
        let part = rest.split_off_mut(..source.len() / stride).unwrap_or_default();
        Convert::Widen.run(&[source], *stride, cast_slice_mut::<i64, _>(part));
    }
    let item = Arc::new(Field::new_list_field(DataType::Int64, true));
    let ids = Arc::new(Int64Array::from(ids));
    Ok(Arc::new(ListArray::try_new(
        item,
        OffsetBuffer::from_lengths(lengths),
        ids,
        valid.finish(),
    )?))
}
