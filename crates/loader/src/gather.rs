//! Makes a batch of given samples.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, ListArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field};
use bytemuck::cast_slice_mut;
use shardfeed_error::{Error, Result};

use crate::block::Span;
use crate::dataset::{Dataset, Miss, OpenTable};
use crate::plan::{Plan, Read};
use crate::pool::Pool;
use crate::sampler::Pick;
use crate::{Batch, Cause, Convert, Dtype, Form, Memory, Output, Step, Tensor, TensorType, Values, kernels};

/// Spans this long on average are copied whole rather than row by row.
const LONG_SPAN: usize = 16;

/// Whether a gather may wait for a table to be prepared or repaired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    GiveUp,
}

pub(crate) struct Gatherer {
    datasets: Vec<Arc<Dataset>>,
    plan: Arc<Plan>,
    /// One for each output that is a tensor.
    pools: Vec<Option<Arc<Pool>>>,
}

/// The samples of a batch.
pub(crate) struct Selection<'a> {
    pub datasets: &'a [Arc<Dataset>],
    pub picks: &'a [Pick],
    pub spans: Vec<Span<'a>>,
    pub epoch: u64,
    filler: bool,
}

impl Gatherer {
    /// Batches have up to `rows` rows. `lend` gives memory for `buffers` buffers of a size, or none to use the heap.
    pub(crate) fn new(
        datasets: Vec<Arc<Dataset>>,
        plan: Arc<Plan>,
        rows: usize,
        buffers: usize,
        mut lend: impl FnMut(usize, usize) -> Result<Vec<Box<dyn Memory>>>,
    ) -> Result<Self> {
        let pool = |output: &Output| {
            let bytes = output.tensor.as_ref()?.row_bytes() * rows;
            Some(lend(buffers, bytes).map(|lent| Pool::new(bytes, buffers, lent)))
        };
        let pools = plan.outputs.iter().map(pool).map(Option::transpose).collect::<Result<_>>()?;
        Ok(Self { datasets, plan, pools })
    }

    pub(crate) fn cause(&self) -> Cause {
        self.datasets.iter().find_map(|dataset| dataset.cause()).unwrap_or(Cause::Gather)
    }

    /// Whether a batch takes many milliseconds.
    pub(crate) fn is_slow(&self) -> bool {
        self.plan.decodes_images()
    }

    /// Returns `None` only on giving up. `step` is absent where samples are read apart from any epoch.
    pub(crate) fn gather(&self, picks: &[Pick], step: Option<&Step>, patience: Patience) -> Result<Option<Batch>> {
        let same_table = |a: &Pick, b: &Pick| (a.source, a.shard) == (b.source, b.shard);
        let runs = || if self.plan.inputs.is_empty() { &[] } else { picks }.chunk_by(same_table);
        'again: loop {
            let mut tables: Vec<Arc<OpenTable>> = Vec::new();
            for run in runs() {
                let (dataset, shard) = (&self.datasets[run[0].source], run[0].shard);
                tables.push(match dataset.held(shard) {
                    Some(table) => table,
                    None if patience == Patience::GiveUp => return Ok(None),
                    None => dataset.open(shard, None)?,
                });
            }
            let mut spans = Vec::with_capacity(picks.len());
            for (run, table) in runs().zip(&tables) {
                let (dataset, shard) = (&self.datasets[run[0].source], run[0].shard);
                match run.iter().try_for_each(|pick| dataset.push_spans(table, pick.row, &mut spans)) {
                    Ok(()) => {}
                    Err(Miss::Failed(error)) => {
                        return Err(error.within(format_args!("`{}`", dataset.shard_name(shard))));
                    }
                    Err(Miss::Damaged(_)) if patience == Patience::GiveUp => return Ok(None),
                    Err(Miss::Damaged(damage)) => {
                        dataset.open(shard, Some((table, damage)))?;
                        continue 'again;
                    }
                }
            }
            let (epoch, filler) = step.map_or((0, false), |step| (step.position.epoch, step.share.filler));
            let (selection, mut broken) = (Selection { datasets: &self.datasets, picks, spans, epoch, filler }, vec![]);
            let outputs = self.plan.outputs.iter().zip(&self.pools);
            let columns = outputs.map(|(output, pool)| self.column(output, pool.as_ref(), &selection, &mut broken));
            return Ok(Some(Batch { rows: picks.len(), columns: columns.collect::<Result<_>>()? }));
        }
    }

    /// `broken` passes from an image column to the flags that follow it.
    fn column(
        &self,
        output: &Output,
        pool: Option<&Arc<Pool>>,
        of: &Selection,
        broken: &mut Vec<bool>,
    ) -> Result<Values> {
        let too_large = |cause: ArrowError| {
            Error::usage(format!("cannot gather `{}` into one array: {cause}", output.field.name()))
                .with_hint("lower batch_size")
        };
        let tensor = match (&output.read, pool.zip(output.tensor.as_ref())) {
            (Read::Documents(at), _) => {
                return documents(&of.spans, *at, self.stride(*at)).map(Values::Array).map_err(too_large);
            }
            (Read::Rows(at), _) => return rows(&of.spans, *at, of.picks.len()).map(Values::Array).map_err(too_large),
            (Read::Broken, _) if self.plan.form == Form::Arrow => {
                return Ok(Values::Array(Arc::new(BooleanArray::from(broken.clone()))));
            }
            (Read::Images(at, images, convert), Some((pool, _))) => {
                let tensor;
                (tensor, *broken) = images.gather(*at, convert, pool, of)?;
                tensor
            }
            (read, Some((pool, row))) => {
                let mut memory = pool.take(row.row_bytes() * of.picks.len());
                self.fill(read, row, of, broken, memory.as_mut());
                Tensor { memory, shape: None }
            }
            (_, None) => unreachable!("the other reads make tensors"),
        };
        Ok(match self.plan.form {
            Form::Arrow => {
                Values::Array(tensor.into_array(output.field.data_type(), of.picks.len()).map_err(too_large)?)
            }
            Form::Tensors | Form::Narrow => Values::Tensor(tensor),
        })
    }

    fn fill(&self, read: &Read, row: &TensorType, of: &Selection, broken: &[bool], out: &mut [u8]) {
        let mut numbers = |number: &dyn Fn(&Pick) -> i64| {
            cast_slice_mut(out).iter_mut().zip(of.picks).for_each(|(out, pick)| *out = number(pick));
        };
        match read {
            Read::Index if of.filler => numbers(&|_| -1),
            Read::Index | Read::Sample => numbers(&|pick| pick.sample as i64),
            Read::Source => numbers(&|pick| pick.source as i64),
            Read::Memory(at, convert) => convert_spans(&of.spans, *at, self.stride(*at), convert, out),
            Read::Positions(at) if row.dtype == Dtype::U32 => {
                positions::<u32>(&of.spans, *at, row.shape[0], cast_slice_mut(out));
            }
            Read::Positions(at) => positions::<i64>(&of.spans, *at, row.shape[0], cast_slice_mut(out)),
            Read::Broken => out.iter_mut().zip(broken).for_each(|(out, broken)| *out = u8::from(*broken)),
            Read::Rows(_) | Read::Documents(_) | Read::Images(..) => unreachable!("these reads fill no plain tensor"),
        }
    }

    fn stride(&self, input: usize) -> usize {
        self.plan.inputs[input].stride.unwrap_or(0)
    }
}

fn convert_spans(spans: &[Span], at: usize, stride: usize, convert: &Convert, out: &mut [u8]) {
    let sources: Vec<&[u8]> =
        spans.iter().map(|span| &span.block.views[at].memory[span.start * stride..][..span.len * stride]).collect();
    match convert {
        Convert::Copy => kernels::copy(&sources, out),
        Convert::Widen(_) => widen(&sources, stride, cast_slice_mut(out)),
        Convert::Normalize(by) => kernels::normalize(&sources, stride, by, cast_slice_mut(out)),
    }
}

fn widen(sources: &[&[u8]], id_bytes: usize, out: &mut [i64]) {
    if id_bytes == 2 { kernels::widen::<u16>(sources, out) } else { kernels::widen::<u32>(sources, out) }
}

/// Counts from 0 at the start of each document, and of each sequence.
fn positions<T: From<u32>>(spans: &[Span], at: usize, seq_len: usize, out: &mut [T]) {
    let (mut written, mut next) = (0, 0u32);
    for span in spans {
        let offsets = span.block.views[at].array.as_list::<i32>().value_offsets();
        let start_of = |document: usize| (offsets[document] - offsets[0]) as usize;
        let mut document = offsets.partition_point(|offset| (offset - offsets[0]) as usize <= span.start) - 1;
        let (mut token, end) = (span.start, span.start + span.len);
        while token < end {
            while start_of(document + 1) <= token {
                document += 1;
            }
            if token == start_of(document) || written % seq_len == 0 {
                next = 0;
            }
            let len = (start_of(document + 1).min(end) - token).min(seq_len - written % seq_len);
            kernels::count_from(next, &mut out[written..written + len]);
            (token, written, next) = (token + len, written + len, next + len as u32);
        }
    }
}

fn documents(spans: &[Span], at: usize, id_bytes: usize) -> Result<ArrayRef, ArrowError> {
    let (mut sources, mut valid) = (Vec::new(), NullBufferBuilder::new(spans.len()));
    for Span { block, start, len } in spans {
        let view = &block.views[at];
        let offsets = view.array.as_list::<i32>().value_offsets();
        for row in *start..start + len {
            let appended = block.eos_appended.as_ref().is_some_and(|flags| flags.value(row));
            let ids = (offsets[row + 1] - offsets[row]) as usize - usize::from(appended);
            sources.push(&view.memory[(offsets[row] - offsets[0]) as usize * id_bytes..][..ids * id_bytes]);
            valid.append(view.array.is_valid(row));
        }
    }
    let lengths = sources.iter().map(|source| source.len() / id_bytes);
    let total: usize = lengths.clone().sum();
    if total > i32::MAX as usize {
        return Err(ArrowError::OffsetOverflowError(total));
    }
    let mut ids = vec![0; total];
    widen(&sources, id_bytes, &mut ids);
    let (item, ids) = (Arc::new(Field::new_list_field(DataType::Int64, true)), Arc::new(Int64Array::from(ids)));
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), ids, valid.finish())?))
}

/// Any Arrow type. One span is returned as a view.
fn rows(spans: &[Span], at: usize, rows: usize) -> Result<ArrayRef, ArrowError> {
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
    let (mut arrays, mut places, mut indices) = (Vec::new(), HashMap::new(), Vec::with_capacity(rows));
    for span in spans {
        let mut add = || {
            arrays.push(span.block.views[at].array.as_ref());
            arrays.len() - 1
        };
        let place = if joins_well { add() } else { *places.entry(std::ptr::from_ref(span.block)).or_insert_with(add) };
        indices.extend((span.start..span.start + span.len).map(|row| (place, row)));
    }
    arrow_select::interleave::interleave(&arrays, &indices)
}
