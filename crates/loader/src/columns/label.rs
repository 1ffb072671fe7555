//! A class or a score beside padded text, named and typed as transformers' collator gives it.

use std::sync::Arc;

use arrow_array::Array;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;
use shardfeed_error::Result;
use shardfeed_manifest::{Column, Recipe};
use shardfeed_table::arrow_field;

use super::op::{ColumnOp, too_large};
use super::plain::{Arrays, join};
use crate::batch::{Dtype, Tensor, Values, list_items};
use crate::block::has_nulls;
use crate::classes::LABEL;
use crate::config::{Form, LoaderConfig};
use crate::output::{Output, TensorType};
use crate::picked::Picked;
use crate::pool::Pool;

const LABELS: &str = "labels";

pub(super) struct Label {
    input: usize,
    kind: DataType,
    output: Output,
}

impl Label {
    /// A column that has steps keeps its name, under which they run.
    pub(super) fn applies(names: &[&str], recipe: &Recipe, config: &LoaderConfig) -> bool {
        let is_free = recipe.task().is_none() && !names.contains(&LABELS);
        is_free && config.text.padding.is_some() && config.transform(LABEL).is_none()
    }

    pub(super) fn op(input: usize, column: &Column, form: Form) -> Result<Box<dyn ColumnOp>> {
        let shape = if column.is_numeric() {
            Some(Vec::new())
        } else {
            column.shape.clone()
        };
        let numbers = Dtype::named(&column.leaf().kind).zip(shape);
        let Some((stored, shape)) = numbers.filter(|_| !(column.nulls && form == Form::Arrow)) else {
            let output = Output {
                is_json: column.kind == Column::JSON,
                ..Output::array(arrow_field(column)?.with_name(LABELS))
            };
            return Ok(Box::new(Arrays {
                input,
                output,
                leaves_pieces: false,
            }));
        };
        if column.nulls {
            return Err(has_nulls(LABEL));
        }
        let (dtype, kind) = match stored {
            Dtype::F16 | Dtype::F32 | Dtype::F64 => (Dtype::F32, DataType::Float32),
            _ => (Dtype::I64, DataType::Int64),
        };
        let output = Output::tensor(LABELS, TensorType::new(dtype, shape));
        Ok(Box::new(Self { input, kind, output }))
    }
}

impl ColumnOp for Label {
    fn outputs(&self) -> &[Output] {
        std::slice::from_ref(&self.output)
    }

    fn fill(&self, rows: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let failed = |cause| too_large(&self.output, &cause);
        let joined = join(&rows.spans, self.input, rows.len()).map_err(failed)?;
        let numbers = std::iter::successors(Some(joined.clone()), list_items)
            .last()
            .unwrap_or(joined);
        let exactly = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let numbers = cast_with_options(&numbers, &self.kind, &exactly)
            .map_err(failed)?
            .to_data();
        let mut memory = pools[0].take(self.output.row_bytes() * rows.len());
        let bytes = &numbers.buffers()[0][..memory.as_ref().len().min(numbers.buffers()[0].len())];
        if numbers.null_count() > 0 || bytes.len() < memory.as_ref().len() {
            return Err(has_nulls(LABEL));
        }
        memory.as_mut().copy_from_slice(bytes);
        out.push(Values::Tensor(Tensor::new(memory)));
        Ok(())
    }
}
