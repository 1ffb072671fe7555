//! Spans to batch columns. This file chooses the op that makes each. No op waits for a table.

mod audio;
mod collated;
mod convert;
mod files;
mod image;
mod keys;
mod label;
mod numbers;
mod op;
mod plain;
mod stack;
mod tokens;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Recipe};
use shardfeed_table::{TOKENS, arrow_field, token_columns};

use self::collated::Collated;
use self::convert::Convert;
pub use self::image::LaterSteps;
use self::label::Label;
use self::numbers::{Number, Numbers};
pub(crate) use self::op::{ColumnOp, too_large};
use self::plain::{Arrays, Tensors};
use self::stack::Stack;
use self::tokens::{Documents, PackedIds, Positions};
use crate::batch::{Dtype, Tensor};
use crate::block::{Input, has_nulls};
use crate::categories::Categories;
use crate::classes::LABEL;
use crate::config::{Form, LoaderConfig};
use crate::output::{Output, TensorType};
use crate::packing::Packing;
use crate::selection::no_such_column;
use crate::stats::Notices;

const POSITION_IDS: &str = "position_ids";

/// The ops of a batch, and what they read.
#[derive(Default)]
pub(crate) struct Chosen {
    pub inputs: Vec<Input>,
    pub ops: Vec<Box<dyn ColumnOp>>,
    /// What the ops have to tell the user.
    pub notices: Notices,
    pub measures_sequences: bool,
    pub categories: Vec<Arc<Categories>>,
    sequence_length: Option<usize>,
    form: Form,
}

impl Chosen {
    /// `schema` has just the columns that are read, and `names` are the batch's.
    pub(crate) fn new(
        schema: &[Column],
        names: &[&str],
        recipe: &Recipe,
        config: &LoaderConfig,
        packing: &dyn Packing,
    ) -> Result<Self> {
        let collates = config.collates_tokens(recipe);
        if collates && !recipe.has_tokens() {
            return Err(
                Error::usage("padding is for tokens, and this dataset has no tokenizer").with_hint(
                    "pass tokenizer=NAME, or prefetch it with --tokenizer; if it has ids, name their token_column",
                ),
            );
        }
        let mut chosen = Self {
            measures_sequences: collates && packing.sequence_length().is_some(),
            sequence_length: packing.sequence_length(),
            form: config.form,
            ..Self::default()
        };
        chosen.inputs = schema
            .iter()
            .map(|column| input(column, recipe))
            .collect::<Result<_>>()?;
        let inputs: HashMap<&str, usize> = schema.iter().map(|column| column.name.as_str()).zip(0..).collect();
        let mut images = Vec::new();
        let place = |stored: &str| {
            let at = inputs.get(stored).copied();
            at.ok_or_else(|| no_such_column(stored, schema).within("transforms"))
        };
        for name in names {
            if let Some(stacking) = config.stacking(name) {
                chosen.require_rows(name)?;
                let places = stacking.columns.iter().map(|stored| place(stored));
                let places = places.collect::<Result<Vec<_>>>()?;
                let inputs = (&chosen.inputs[..], &places[..]);
                let stack = Stack::new(name, stacking, inputs, &mut chosen.categories, config, &chosen.notices)?;
                chosen.add(stack);
                continue;
            }
            let at = place(config.input_of(name))?;
            if *name == LABEL && Label::applies(names, recipe, config) {
                chosen.ops.push(Label::op(at, &schema[at], config.form)?);
                continue;
            }
            images.extend(chosen.add_column(name, at, &schema[at], recipe, config)?);
        }
        for op in image::ops(&images, config, &chosen.notices)? {
            chosen.add(op);
        }
        if config.position_ids && !collates {
            chosen.add_positions(inputs.get(TOKENS).copied())?;
        }
        if config.index {
            chosen.add(Numbers::new(Number::Index));
        }
        if config.index && config.order.mix.is_some() {
            chosen.add(Numbers::new(Number::Source));
        }
        Ok(chosen)
    }

    /// Nothing but `sample`, and `index` if the options ask for it.
    pub(crate) fn numbers_only(config: &LoaderConfig) -> Self {
        let mut chosen = Self::default();
        chosen.add(Numbers::new(Number::Sample));
        if config.index {
            chosen.add(Numbers::new(Number::Index));
        }
        chosen
    }

    fn add(&mut self, op: impl ColumnOp + 'static) {
        self.ops.push(Box::new(op));
    }

    fn require_rows(&self, name: &str) -> Result<()> {
        if self.sequence_length.is_some() {
            return Err(
                Error::usage(format!("a packed sequence joins several rows, so it has no `{name}`"))
                    .with_hint(format!("pass columns=[\"{TOKENS}\"], or leave out seq_len")),
            );
        }
        Ok(())
    }

    /// An image column is returned instead, for its op depends on the others.
    fn add_column(
        &mut self,
        name: &str,
        input: usize,
        column: &Column,
        recipe: &Recipe,
        config: &LoaderConfig,
    ) -> Result<Option<image::Wanted>> {
        let transform = config.transform(name);
        if self.inputs[input].tokens {
            if transform.is_some_and(|transform| !transform.is_idle()) {
                return Err(Error::usage(format!(
                    "`{}` holds token ids, which take no transforms",
                    column.name
                )));
            }
            return self.add_tokens(input, column, recipe, config).map(|()| None);
        }
        self.require_rows(name)?;
        let field = arrow_field(column)?.with_name(name);
        if let Some(wanted) = audio::Wanted::new(&field, input, config)? {
            self.add(audio::Sounds::new(wanted, config, &self.notices)?);
            return Ok(None);
        }
        let shape = if column.is_numeric() {
            Some(Vec::new())
        } else {
            column.shape.clone()
        };
        let stored = Dtype::named(&column.leaf().kind)
            .zip(shape)
            .map(|(dtype, shape)| TensorType::new(dtype, shape));
        if let Some(wanted) = image::Wanted::new(&field, input, stored.as_ref(), recipe, config)? {
            self.inputs[input].stride = stored.map(|stored| stored.row_bytes());
            return Ok(Some(wanted));
        }
        let normalize = transform.and_then(|transform| transform.normalize.as_ref());
        let convert = Convert::normalizing(name, &column.kind, stored.as_ref(), normalize)?;
        let as_stored = self.form == Form::Arrow && convert == Convert::Copy;
        // In file order Arrow gets views. Shuffled, a tensor is the quickest way to an array too.
        let copied =
            (config.order.shuffle || config.order.mix.is_some()) && !column.nulls && Tensor::fits(field.data_type());
        let keeps_nulls = column.nulls && convert == Convert::Copy && config.is_by_sample(name);
        let Some(mut stored) = stored.filter(|_| (!as_stored || copied) && !keeps_nulls) else {
            let is_text_or_bytes = matches!(&*column.kind, "string" | "large_string" | "binary" | "large_binary");
            let leaves_pieces = config.random_access && self.form != Form::Arrow && is_text_or_bytes;
            let output = Output {
                is_json: column.kind == Column::JSON,
                ..Output::array(field)
            };
            self.add(Arrays {
                input,
                output,
                leaves_pieces,
            });
            return Ok(None);
        };
        if column.nulls {
            return Err(has_nulls(name));
        }
        let stride = stored.row_bytes();
        self.inputs[input].stride = Some(stride);
        // With one channel, the layouts differ only in their strides.
        stored.channels_last =
            config.channels_last && stored.dtype == Dtype::U8 && matches!(stored.shape[..], [1, _, _]);
        let (output, convert) = convert.plan(name, stored, self.form);
        self.add(Tensors {
            input,
            stride,
            convert,
            output: if as_stored { Output { field, ..output } } else { output },
        });
        Ok(None)
    }

    fn add_tokens(&mut self, input: usize, column: &Column, recipe: &Recipe, config: &LoaderConfig) -> Result<()> {
        let ids = Dtype::named(&column.leaf().kind)
            .filter(|ids| column.kind == "list" && [Dtype::U16, Dtype::U32].contains(ids));
        let ids = ids.ok_or_else(|| Error::unreadable(format!("`{TOKENS}` does not hold token ids")))?;
        self.inputs[input].stride = Some(ids.bytes);
        if config.collates_tokens(recipe) {
            self.add(Collated::new(input, &column.name, recipe, config)?);
        } else if let Some(seq_len) = self.sequence_length {
            let (output, convert) = Convert::Widen.plan(TOKENS, TensorType::new(ids, vec![seq_len]), self.form);
            self.add(PackedIds(Tensors {
                input,
                stride: ids.bytes,
                convert,
                output,
            }));
        } else {
            let output = Output::array(Field::new(TOKENS, DataType::new_list(DataType::Int64, true), true));
            self.add(Documents { input, output });
        }
        Ok(())
    }

    fn add_positions(&mut self, tokens: Option<usize>) -> Result<()> {
        let (Some(seq_len), Some(input)) = (self.sequence_length, tokens) else {
            return Err(Error::usage(format!("`{POSITION_IDS}` goes with packed `{TOKENS}`"))
                .with_hint(format!("set seq_len, and keep `{TOKENS}` among the columns")));
        };
        let (output, _) = Convert::Widen.plan(POSITION_IDS, TensorType::new(Dtype::U32, vec![seq_len]), self.form);
        self.add(Positions { input, seq_len, output });
        Ok(())
    }
}

fn input(column: &Column, recipe: &Recipe) -> Result<Input> {
    if let Some(clash) = column.describe_clash() {
        return Err(Error::unreadable(clash).with_hint("correct the files, or leave it out with columns=[…]"));
    }
    let tokens = token_columns(recipe).any(|name| name == column.name);
    Ok(Input {
        name: column.name.clone(),
        data_type: arrow_field(column)?.data_type().clone(),
        stride: None,
        tokens,
    })
}
