//! What a batch is made of: its ops, and the order of their columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Recipe};

use crate::batch::Values;
use crate::block::Input;
use crate::categories::Categories;
use crate::columns::{Chosen, ColumnOp};
use crate::companions::{broken_flag, length_of};
use crate::config::{Form, LoaderConfig};
use crate::output::Output;
use crate::packing::Packing;
use crate::selection::{batch_columns, two_columns};
use crate::staffing::Effort;
use crate::stats::Notices;

pub(crate) struct BatchLayout {
    pub inputs: Vec<Input>,
    pub ops: Vec<Box<dyn ColumnOp>>,
    /// In the batch's order.
    pub outputs: Vec<Output>,
    /// Where each of the ops' outputs goes in that order.
    places: Vec<usize>,
    pub form: Form,
    /// Whether the ops must be told how many tokens each packed sequence has.
    pub measures_sequences: bool,
    /// What the ops have to tell the user.
    pub notices: Notices,
    /// Of the categorical columns that are stacked.
    pub categories: Vec<Arc<Categories>>,
}

impl BatchLayout {
    /// `schema` has just the columns that are read.
    pub(crate) fn new(
        schema: &[Column],
        recipe: &Recipe,
        config: &LoaderConfig,
        packing: &dyn Packing,
    ) -> Result<Self> {
        let names = batch_columns(schema, config)?;
        let layout = Self::of(
            Chosen::new(schema, &names, recipe, config, packing)?,
            &names,
            config.form,
        );
        layout.check_outputs(config)?;
        Ok(layout)
    }

    /// For a consumer that keeps the samples.
    pub(crate) fn numbers_only(config: &LoaderConfig) -> Self {
        Self::of(Chosen::numbers_only(config), &[], Form::Tensors)
    }

    /// `names` come first, each followed by its lengths and its flag of broken files.
    fn of(chosen: Chosen, names: &[&str], form: Form) -> Self {
        let Chosen {
            inputs,
            ops,
            notices,
            measures_sequences,
            categories,
            ..
        } = chosen;
        let lengths = names.iter().zip(0..).map(|(name, at)| (length_of(name), 3 * at + 1));
        let flags = names.iter().zip(0..).map(|(name, at)| (broken_flag(name), 3 * at + 2));
        let own = names.iter().zip(0..).map(|(name, at)| (name.to_string(), 3 * at));
        let ranks: HashMap<String, usize> = lengths.chain(flags).chain(own).collect();
        let mut made: Vec<_> = ops.iter().flat_map(|op| op.outputs()).enumerate().collect();
        made.sort_by_key(|(_, output)| ranks.get(output.name()).unwrap_or(&usize::MAX));
        let mut places = vec![0; made.len()];
        for (place, (at, _)) in made.iter().enumerate() {
            places[*at] = place;
        }
        let outputs = made.into_iter().map(|(_, output)| output.clone()).collect();
        Self {
            inputs,
            ops,
            outputs,
            places,
            form,
            measures_sequences,
            notices,
            categories,
        }
    }

    fn check_outputs(&self, config: &LoaderConfig) -> Result<()> {
        let mut seen = HashSet::new();
        if let Some(output) = self.outputs.iter().find(|output| !seen.insert(output.name())) {
            return Err(two_columns(output.name()));
        }
        let is_unfit = |output: &&Output| output.tensor.is_none() || output.varies;
        if let Some(output) = self.outputs.iter().find(is_unfit).filter(|_| config.resident) {
            let name = output.name();
            if output.is_scalar {
                return Err(Error::usage(
                    "resident=True goes with neither best_fit nor padding_free",
                ));
            }
            let message =
                format!("resident=True needs fixed-width columns with no random steps, and `{name}` is not one");
            return Err(Error::usage(message).with_hint("leave it out with columns=[…], or set resident=False"));
        }
        Ok(())
    }

    /// From the order in which the ops made them to the batch's.
    pub(crate) fn arrange(&self, made: Vec<Values>) -> Vec<Values> {
        if self.places.is_sorted() {
            return made;
        }
        let mut placed: Vec<_> = self.places.iter().zip(made).collect();
        placed.sort_by_key(|(place, _)| **place);
        placed.into_iter().map(|(_, values)| values).collect()
    }

    pub(crate) fn schema(&self) -> arrow_schema::SchemaRef {
        Arc::new(arrow_schema::Schema::new(
            self.outputs
                .iter()
                .map(|output| output.field.clone())
                .collect::<Vec<_>>(),
        ))
    }

    /// The bytes of a row's tensors.
    pub(crate) fn row_bytes(&self) -> usize {
        self.outputs
            .iter()
            .map(Output::row_bytes)
            .fold(0, usize::saturating_add)
    }

    pub(crate) fn effort(&self) -> Effort {
        self.ops
            .iter()
            .map(|op| op.effort())
            .fold(Effort::Bytes(0), Effort::plus)
    }
}
