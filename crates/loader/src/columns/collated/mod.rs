//! All the columns that a language model takes, made from one column of ids.

mod plan;
mod runs;

use std::sync::Arc;

use arrow_array::{Int64Array, ListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use bytemuck::cast_slice_mut;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Recipe;
use shardfeed_table::TOKENS;

use self::plan::{Made, Plan, Shape};
use self::runs::{Run, Runs};
use super::op::ColumnOp;
use crate::batch::{Dtype, Scalar, Tensor, Values};
use crate::config::LoaderConfig;
use crate::kernels;
use crate::output::Output;
use crate::picked::Picked;
use crate::pool::Pool;

/// The label that a loss passes over.
const NO_LOSS: i64 = -100;

pub(super) struct Collated {
    input: usize,
    is_packed: bool,
    /// The marks say which tokens carry loss.
    is_task: bool,
    plan: Plan,
    outputs: Vec<Output>,
}

impl Collated {
    pub(super) fn new(input: usize, column: &str, recipe: &Recipe, config: &LoaderConfig) -> Result<Self> {
        let plan = Plan::new(recipe, config)?;
        let prefix = column.strip_suffix(TOKENS).unwrap_or_default();
        let output = |(name, made): &(&str, Made)| plan.output(&format!("{prefix}{name}"), *made, config.form);
        Ok(Self {
            input,
            is_packed: config.seq_len.is_some(),
            is_task: recipe.task().is_some(),
            outputs: plan.made.iter().map(output).collect(),
            plan,
        })
    }

    /// Pads the runs, and returns the length of each row of the batch.
    fn arrange(&self, runs: &mut Runs) -> Result<Vec<usize>> {
        let longest = runs.lengths.iter().copied().max().unwrap_or(0);
        let rows = match self.plan.shape {
            Shape::Ragged => runs.lengths.clone(),
            Shape::Flat => {
                runs.pad_end(self.plan.multiple);
                vec![runs.tokens()]
            }
            Shape::Padded { width, side } => {
                let width = width.unwrap_or(longest.next_multiple_of(self.plan.multiple));
                if longest > width {
                    return Err(Error::unreadable(format!(
                        "a row has {longest} tokens, which is more than max_length"
                    )));
                }
                runs.pad_each(width, side);
                vec![width; runs.lengths.len()]
            }
        };
        match runs.tokens() {
            tokens if tokens > i32::MAX as usize => Err(Error::usage(format!("a batch would have {tokens} tokens"))
                .with_hint("lower batch_size, or set max_length")),
            _ => Ok(rows),
        }
    }

    fn write(&self, made: Made, runs: &Runs, out: &mut [i64]) {
        match made {
            Made::Ids => runs.fill(out, |run, out| run.widen(self.plan.pad_id, out)),
            Made::Labels => runs.fill(out, |run, out| self.write_labels(run, out)),
            Made::AttentionMask => runs.fill(out, |run, out| out.fill(run.ids.is_some().into())),
            Made::Positions => runs.fill(out, |_, out| kernels::count_from(0, out)),
            _ => runs.fill(out, |run, out| match run.marks {
                Some(types) => out.iter_mut().zip(types).for_each(|(out, kind)| *out = (*kind).into()),
                None => out.fill(0),
            }),
        }
    }

    fn write_labels(&self, run: &Run, out: &mut [i64]) {
        run.widen(NO_LOSS, out);
        for (label, mark) in out
            .iter_mut()
            .zip(run.marks.filter(|_| self.is_task).unwrap_or_default())
        {
            *label = if *mark == 0 { NO_LOSS } else { *label };
        }
        // The token before it is another document's.
        if self.plan.isolates {
            out[0] = NO_LOSS;
        }
    }
}

impl ColumnOp for Collated {
    fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    fn fill(&self, picked: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let cut = if self.is_packed {
            Runs::of_sequences
        } else {
            Runs::of_rows
        };
        let mut runs = cut(picked, self.input);
        let rows = self.arrange(&mut runs)?;
        let tokens = runs.tokens();
        for (((_, made), output), pool) in self.plan.made.iter().zip(&self.outputs).zip(pools) {
            out.push(match made {
                Made::UseCache => Values::Scalar(Scalar::Flag(false)),
                Made::LongestRun => {
                    Values::Scalar(Scalar::Number(runs.all.iter().map(|run| run.len).max().unwrap_or(0)))
                }
                Made::Bounds => bounds(&runs, pool),
                _ if output.tensor.is_some() => {
                    let mut memory = pool.take(tokens * Dtype::I64.bytes);
                    self.write(*made, &runs, cast_slice_mut(memory.as_mut()));
                    let shape = Some(vec![rows.len(), rows.first().copied().unwrap_or(0)]);
                    Values::Tensor(Tensor { memory, shape })
                }
                _ => {
                    let mut items = vec![0; tokens];
                    self.write(*made, &runs, &mut items);
                    let item = Arc::new(Field::new_list_field(DataType::Int64, true));
                    let offsets = OffsetBuffer::from_lengths(rows.iter().copied());
                    Values::Array(Arc::new(ListArray::new(
                        item,
                        offsets,
                        Arc::new(Int64Array::from(items)),
                        None,
                    )))
                }
            });
        }
        Ok(())
    }
}

fn bounds(runs: &Runs, pool: &Arc<Pool>) -> Values {
    let len = runs.all.len() + 1;
    let mut memory = pool.take(len * Dtype::I32.bytes);
    let bounds: &mut [i32] = cast_slice_mut(memory.as_mut());
    bounds[0] = 0;
    for (at, run) in runs.all.iter().enumerate() {
        bounds[at + 1] = bounds[at] + run.len as i32;
    }
    Values::Tensor(Tensor {
        memory,
        shape: Some(vec![len]),
    })
}
