//! Decides, once, which op makes each column of a batch from the columns of the tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Recipe};
use shardfeed_table::{TOKENS, arrow_field};

use crate::batch::{Dtype, Tensor, Values};
use crate::block::{Input, has_nulls};
use crate::columns::ColumnOp;
use crate::columns::convert::Convert;
use crate::columns::image::{self, broken_flag};
use crate::columns::numbers::{Number, Numbers};
use crate::columns::plain::{Arrays, Tensors};
use crate::columns::tokens::{Documents, Positions};
use crate::options::{Form, Options};
use crate::output::{Output, TensorType};
use crate::staffing::Effort;
use crate::stats::Notices;

const POSITION_IDS: &str = "position_ids";

#[derive(Default)]
pub(crate) struct Plan {
    pub inputs: Vec<Input>,
    pub ops: Vec<Box<dyn ColumnOp>>,
    /// In the batch's order.
    pub outputs: Vec<Output>,
    /// Where each of the ops' outputs goes in that order.
    places: Vec<usize>,
    /// Tokens in a sample, when packing.
    pub seq_len: Option<usize>,
    pub form: Form,
    /// What the ops have to tell the user.
    pub notices: Notices,
}

impl Plan {
    /// `schema` has just the columns that are read.
    pub(crate) fn new(schema: &[Column], recipe: &Recipe, options: &Options) -> Result<Self> {
        let mut plan = Self { seq_len: packed_length(recipe, options)?, form: options.form, ..Self::default() };
        plan.inputs = schema.iter().map(|column| input(column, recipe)).collect::<Result<_>>()?;
        let inputs: HashMap<&str, usize> = schema.iter().map(|column| column.name.as_str()).zip(0..).collect();
        let names = batch_columns(schema, options)?;
        let mut images = Vec::new();
        for name in &names {
            let stored = options.input_of(name);
            let at = *inputs.get(stored).ok_or_else(|| no_such_column(stored, schema).within("transforms"))?;
            images.extend(plan.add_column(name, at, &schema[at], recipe, options)?);
        }
        for op in image::ops(&images, options, &plan.notices)? {
            plan.add(op);
        }
        if options.position_ids {
            plan.add_positions(inputs.get(TOKENS).copied())?;
        }
        if options.index {
            plan.add(Numbers::new(Number::Index));
        }
        if options.index && options.mix.is_some() {
            plan.add(Numbers::new(Number::Source));
        }
        plan.order_outputs(&names);
        plan.check_outputs(options)?;
        Ok(plan)
    }

    /// Batches that hold nothing but `sample`, and `index` if the options ask for it.
    pub(crate) fn numbers_only(options: &Options) -> Self {
        let mut plan = Self::default();
        plan.add(Numbers::new(Number::Sample));
        if options.index {
            plan.add(Numbers::new(Number::Index));
        }
        plan.order_outputs(&[]);
        plan
    }

    fn add(&mut self, op: impl ColumnOp + 'static) {
        self.ops.push(Box::new(op));
    }

    /// An image column is returned instead, for its op depends on the others.
    fn add_column(
        &mut self,
        name: &str,
        input: usize,
        column: &Column,
        recipe: &Recipe,
        options: &Options,
    ) -> Result<Option<image::Wanted>> {
        let transform = options.transform(name);
        if self.inputs[input].tokens {
            if transform.is_some() {
                return Err(Error::usage(format!("`{}` holds token ids, which take no transforms", column.name)));
            }
            return self.add_tokens(input, column).map(|()| None);
        }
        if self.seq_len.is_some() {
            return Err(Error::usage(format!("a packed sequence joins several rows, so it has no `{name}`"))
                .with_hint(format!("pass columns=[\"{TOKENS}\"], or leave out seq_len")));
        }
        let field = arrow_field(column)?.with_name(name);
        let shape = if column.is_numeric() { Some(Vec::new()) } else { column.shape.clone() };
        let stored = Dtype::named(&column.leaf().kind).zip(shape).map(|(dtype, shape)| TensorType::new(dtype, shape));
        if let Some(wanted) = image::Wanted::new(&field, input, stored.as_ref(), recipe, options)? {
            self.inputs[input].stride = stored.map(|stored| stored.row_bytes());
            return Ok(Some(wanted));
        }
        let normalize = transform.and_then(|transform| transform.normalize.as_ref());
        let convert = Convert::normalizing(name, &column.kind, stored.as_ref(), normalize)?;
        let as_stored = self.form == Form::Arrow && convert == Convert::Copy;
        // In file order Arrow gets views. Shuffled, a tensor is the quickest way to an array too.
        let copied = (options.shuffle || options.mix.is_some()) && !column.nulls && Tensor::fits(field.data_type());
        let Some(mut stored) = stored.filter(|_| !as_stored || copied) else {
            self.add(Arrays { input, output: Output { is_json: column.kind == Column::JSON, ..Output::array(field) } });
            return Ok(None);
        };
        if column.nulls {
            return Err(has_nulls(name));
        }
        let stride = stored.row_bytes();
        self.inputs[input].stride = Some(stride);
        // With one channel, the layouts differ only in their strides.
        stored.channels_last =
            options.channels_last && stored.dtype == Dtype::U8 && matches!(stored.shape[..], [1, _, _]);
        let (output, convert) = convert.plan(name, stored, self.form);
        self.add(Tensors {
            input,
            stride,
            convert,
            output: if as_stored { Output { field, ..output } } else { output },
        });
        Ok(None)
    }

    fn add_tokens(&mut self, input: usize, column: &Column) -> Result<()> {
        let ids = Dtype::named(&column.leaf().kind)
            .filter(|ids| column.kind == "list" && [Dtype::U16, Dtype::U32].contains(ids));
        let ids = ids.ok_or_else(|| Error::unreadable(format!("`{TOKENS}` does not hold token ids")))?;
        self.inputs[input].stride = Some(ids.bytes);
        if let Some(seq_len) = self.seq_len {
            let (output, convert) = Convert::Widen.plan(TOKENS, TensorType::new(ids, vec![seq_len]), self.form);
            self.add(Tensors { input, stride: ids.bytes, convert, output });
        } else {
            let output = Output::array(Field::new(TOKENS, DataType::new_list(DataType::Int64, true), true));
            self.add(Documents { input, id_bytes: ids.bytes, output });
        }
        Ok(())
    }

    fn add_positions(&mut self, tokens: Option<usize>) -> Result<()> {
        let (Some(seq_len), Some(input)) = (self.seq_len, tokens) else {
            return Err(Error::usage(format!("`{POSITION_IDS}` goes with packed `{TOKENS}`"))
                .with_hint(format!("set seq_len, and keep `{TOKENS}` among the columns")));
        };
        let (output, _) = Convert::Widen.plan(POSITION_IDS, TensorType::new(Dtype::U32, vec![seq_len]), self.form);
        self.add(Positions { input, seq_len, output });
        Ok(())
    }

    /// `names` come first, each followed by its flag of broken images.
    fn order_outputs(&mut self, names: &[&str]) {
        let flags = names.iter().zip(0..).map(|(name, at)| (broken_flag(name), 2 * at + 1));
        let ranks: HashMap<String, usize> =
            flags.chain(names.iter().zip(0..).map(|(name, at)| (name.to_string(), 2 * at))).collect();
        let mut made: Vec<_> = self.ops.iter().flat_map(|op| op.outputs()).enumerate().collect();
        made.sort_by_key(|(_, output)| ranks.get(output.name()).unwrap_or(&usize::MAX));
        self.places = vec![0; made.len()];
        for (place, (at, _)) in made.iter().enumerate() {
            self.places[*at] = place;
        }
        self.outputs = made.into_iter().map(|(_, output)| output.clone()).collect();
    }

    fn check_outputs(&self, options: &Options) -> Result<()> {
        let mut seen = HashSet::new();
        if let Some(output) = self.outputs.iter().find(|output| !seen.insert(output.name())) {
            return Err(two_columns(output.name()));
        }
        let is_unfit = |output: &&Output| output.tensor.is_none() || output.varies;
        if let Some(output) = self.outputs.iter().find(is_unfit).filter(|_| options.resident) {
            let name = output.name();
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
        Arc::new(arrow_schema::Schema::new(self.outputs.iter().map(|output| output.field.clone()).collect::<Vec<_>>()))
    }

    /// The bytes of a row's tensors.
    pub(crate) fn row_bytes(&self) -> usize {
        self.outputs.iter().map(Output::row_bytes).fold(0, usize::saturating_add)
    }

    pub(crate) fn effort(&self) -> Effort {
        self.ops.iter().map(|op| op.effort()).fold(Effort::Bytes(0), Effort::plus)
    }
}

fn input(column: &Column, recipe: &Recipe) -> Result<Input> {
    if let Some(clash) = column.describe_clash() {
        return Err(Error::unreadable(clash).with_hint("correct the files, or leave it out with columns=[…]"));
    }
    let tokens = recipe.tokenizer.is_some() && column.name == TOKENS;
    Ok(Input { name: column.name.clone(), data_type: arrow_field(column)?.data_type().clone(), stride: None, tokens })
}

/// Those that are listed, or else stored; and then the rest of those that `From` makes.
fn batch_columns<'a>(schema: &'a [Column], options: &'a Options) -> Result<Vec<&'a str>> {
    let mut names: Vec<&str> = match &options.columns {
        Some(listed) => listed.iter().map(String::as_str).collect(),
        None => schema.iter().map(|column| column.name.as_str()).collect(),
    };
    for name in options.made_columns() {
        if !names.contains(&name.as_str()) {
            names.push(name);
        } else if options.columns.is_none() && options.input_of(name) != name {
            return Err(two_columns(name));
        }
    }
    match options.transforms.iter().find(|(name, _)| !names.contains(&name.as_str())) {
        Some((name, _)) => Err(no_column_among(name, &names).within("transforms")),
        None => Ok(names),
    }
}

fn two_columns(name: &str) -> Error {
    Error::usage(format!("the batch would have two columns named `{name}`"))
        .with_hint("name each column once, and leave the data's own out with columns=[…]")
}

fn packed_length(recipe: &Recipe, options: &Options) -> Result<Option<usize>> {
    let Some(seq_len) = options.seq_len else { return Ok(None) };
    if !(1..=i32::MAX as u64).contains(&seq_len) {
        return Err(Error::usage(format!("seq_len must be from 1 to {}, not {seq_len}", i32::MAX)));
    }
    match &recipe.tokenizer {
        None => Err(Error::usage("seq_len packs tokens, and this dataset has no tokenizer")
            .with_hint("pass tokenizer=NAME, or prefetch it with --tokenizer")),
        Some(tokenizer) if tokenizer.eos_id.is_none() => {
            Err(Error::usage("packing ends each document with EOS, and the tokenizer's config names none")
                .with_hint("pass eos_id=N, or prefetch it with --eos-id"))
        }
        Some(_) => Ok(Some(seq_len as usize)),
    }
}

/// The columns of `schema` that are read.
pub(crate) fn select<'a>(schema: &'a [Column], options: &Options) -> Result<Vec<&'a Column>> {
    let Some(names) = options.stored_columns() else {
        return Ok(schema.iter().filter(|column| options.seq_len.is_none() || column.name == TOKENS).collect());
    };
    let by_name: HashMap<&String, &Column> = schema.iter().map(|column| (&column.name, column)).collect();
    names.iter().map(|name| by_name.get(name).copied().ok_or_else(|| no_such_column(name, schema))).collect()
}

fn no_such_column(name: &str, schema: &[Column]) -> Error {
    no_column_among(name, &schema.iter().map(|column| column.name.as_str()).collect::<Vec<_>>())
}

fn no_column_among(name: &str, known: &[&str]) -> Error {
    Error::usage(format!("there is no column `{name}`; the columns are: {}", known.join(", ")))
}
