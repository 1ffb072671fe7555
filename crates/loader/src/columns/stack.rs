//! Several columns as one float32 tensor, with nulls filled and categories as codes.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_cast::cast;
use arrow_schema::DataType;
use bytemuck::cast_slice_mut;
use shardfeed_error::{Error, Result};

use super::op::{ColumnOp, too_large};
use super::plain::join;
use crate::batch::{Dtype, Tensor, Values};
use crate::block::Input;
use crate::categories::Categories;
use crate::config::{LoaderConfig, Stacking};
use crate::output::{Output, TensorType};
use crate::picked::Picked;
use crate::pool::Pool;
use crate::stats::Notices;

pub(super) struct Stack {
    features: Vec<Feature>,
    fill: f32,
    output: Output,
    notices: Notices,
}

struct Feature {
    name: String,
    input: usize,
    categories: Option<Arc<Categories>>,
}

fn is_categorical(kind: &DataType) -> bool {
    kind.is_string() || matches!(kind, DataType::Dictionary(_, values) if values.is_string() || values.is_numeric())
}

impl Stack {
    /// `places` are those of its columns among `inputs`. It adds to `known` the categories that are not there yet.
    pub(super) fn new(
        name: &str,
        stacking: &Stacking,
        (inputs, places): (&[Input], &[usize]),
        known: &mut Vec<Arc<Categories>>,
        config: &LoaderConfig,
        notices: &Notices,
    ) -> Result<Self> {
        let mut features = Vec::new();
        for &at in places {
            let input = &inputs[at];
            let kind = &input.data_type;
            let categories = if is_categorical(kind) {
                Some(Categories::among(known, input, stacking, config)?)
            } else if kind.is_numeric() || matches!(kind, DataType::Boolean | DataType::Null) {
                None
            } else {
                let message = format!("Stack takes numbers and categories, and `{}` holds {kind}", input.name);
                return Err(Error::usage(message).with_hint("leave it out of the Stack, and convert it in map"));
            };
            features.push(Feature {
                name: input.name.clone(),
                input: at,
                categories,
            });
        }
        Ok(Self {
            output: Output::tensor(name, TensorType::new(Dtype::F32, vec![features.len()])),
            features,
            fill: stacking.fill,
            notices: notices.clone(),
        })
    }

    fn write<'a>(&self, feature: &Feature, rows: &Picked, out: impl Iterator<Item = &'a mut f32>) -> Result<()> {
        let failed = |cause| too_large(&self.output, &cause);
        let stored = join(&rows.spans, feature.input, rows.len()).map_err(failed)?;
        if let Some(categories) = &feature.categories {
            let names = cast(&stored, &DataType::LargeUtf8).map_err(failed)?;
            for (out, name) in out.zip(names.as_string::<i64>()) {
                let code = name.and_then(|name| categories.code(name, &self.notices));
                *out = code.unwrap_or(self.fill);
            }
            return Ok(());
        }
        let numbers = cast(&stored, &DataType::Float64).map_err(failed)?;
        for ((out, number), pick) in out.zip(numbers.as_primitive::<Float64Type>()).zip(rows.picks) {
            *out = number.map_or(self.fill, |number| number as f32);
            if let Some(number) = number.filter(|number| number.is_finite() && out.is_infinite()) {
                let place = rows.names.row(pick);
                let message = format!("`{}` is {number:e} in {place}, which float32 cannot hold", feature.name);
                return Err(Error::unreadable(message).with_hint("leave such rows out with where="));
            }
        }
        Ok(())
    }
}

impl ColumnOp for Stack {
    fn outputs(&self) -> &[Output] {
        std::slice::from_ref(&self.output)
    }

    fn fill(&self, rows: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()> {
        let mut memory = pools[0].take(self.output.row_bytes() * rows.len());
        let numbers: &mut [f32] = cast_slice_mut(memory.as_mut());
        for (at, feature) in self.features.iter().enumerate() {
            self.write(feature, rows, numbers.iter_mut().skip(at).step_by(self.features.len()))?;
        }
        out.push(Values::Tensor(Tensor::new(memory)));
        Ok(())
    }
}
