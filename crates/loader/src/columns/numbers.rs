//! Columns that say which samples a batch holds.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use shardfeed_error::Result;

use super::op::ColumnOp;
use crate::batch::{Dtype, Tensor, Values};
use crate::output::{Output, TensorType};
use crate::picked::Picked;
use crate::pool::Pool;

#[derive(Clone, Copy)]
pub(crate) enum Number {
    /// The sample's number, or -1 for filler and where it has none.
    Index,
    /// The sample's number, for filler too.
    Sample,
    /// The place of the sample's source in a mixture.
    Source,
}

pub(crate) struct Numbers {
    number: Number,
    output: Output,
}

impl Numbers {
    pub(crate) fn new(number: Number) -> Self {
        let name = match number {
            Number::Index => "index",
            Number::Sample => "sample",
            Number::Source => "source",
        };
        Self {
            number,
            output: Output::tensor(name, TensorType::new(Dtype::I64, Vec::new())),
        }
    }
}

impl ColumnOp for Numbers {
    fn outputs(&self) -> &[Output] {
        std::slice::from_ref(&self.output)
    }

    fn fill(&self, rows: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let mut memory = pools[0].take(self.output.row_bytes() * rows.len());
        for (out, pick) in cast_slice_mut(memory.as_mut()).iter_mut().zip(rows.picks) {
            *out = match self.number {
                Number::Index if rows.occasion.filler => -1,
                Number::Index | Number::Sample => pick.number().map_or(-1, |number| number as i64),
                Number::Source => pick.table.source as i64,
            };
        }
        out.push(Values::Tensor(Tensor::new(memory)));
        Ok(())
    }
}
