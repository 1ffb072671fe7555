//! Decides, once, how each column of a batch is made from the columns of the tables.

use std::sync::Arc;

use arrow_schema::{DataType, Field};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Recipe};
use shardfeed_table::{TOKENS, arrow_field, tensor_metadata};

use crate::images::{Images, Stored};
use crate::{Dtype, Form, Normalize, Options, Tensor, Transform, transforms};

const INDEX: &str = "index";
const SOURCE: &str = "source";
const POSITION_IDS: &str = "position_ids";

/// A column of the tables that some output reads.
#[derive(Debug)]
pub(crate) struct Input {
    pub name: String,
    pub data_type: DataType,
    /// The bytes of a row, or of a token, if the values are read as plain memory.
    pub stride: Option<usize>,
    pub tokens: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Convert {
    Copy,
    /// Token ids become int64.
    Widen(Dtype),
    /// `mean` and `std` are equally long.
    Normalize(Normalize),
}

/// The numbers are places in [`Plan::inputs`].
#[derive(Debug, Clone)]
pub(crate) enum Read {
    Memory(usize, Convert),
    Rows(usize),
    Images(usize, Arc<Images>, Convert),
    /// Whether the image in the column before was replaced.
    Broken,
    /// Each document's ids, less an appended EOS.
    Documents(usize),
    /// Each packed token's place in its document.
    Positions(usize),
    /// The sample's number, or -1 for filler.
    Index,
    /// The sample's number, for filler too.
    Sample,
    /// The place of the sample's source in a mixture.
    Source,
}

#[derive(Debug, Clone)]
pub struct TensorType {
    pub dtype: Dtype,
    /// Of one row. A side is 0 where each batch has its own.
    pub shape: Vec<usize>,
}

impl TensorType {
    pub fn row_bytes(&self) -> usize {
        self.shape.iter().fold(self.dtype.bytes, |bytes, len| bytes.saturating_mul(*len))
    }
}

/// A column of the batches.
#[derive(Debug, Clone)]
pub struct Output {
    /// Its name, and its type as an Arrow array.
    pub field: Field,
    /// Set if it is gathered into a buffer of its own.
    pub tensor: Option<TensorType>,
    /// What is left for a device to do.
    pub deferred: Convert,
    pub(crate) read: Read,
}

impl Output {
    fn array(field: Field, read: Read) -> Self {
        Self { field, tensor: None, deferred: Convert::Copy, read }
    }

    fn tensor(name: &str, dtype: Dtype, shape: Vec<usize>, read: Read) -> Self {
        let leaf = match dtype {
            Dtype::F32 => DataType::Float32,
            Dtype::U8 => DataType::UInt8,
            Dtype::BOOL => DataType::Boolean,
            _ => DataType::Int64,
        };
        let len = shape.iter().fold(1, |len: i32, side| len.saturating_mul((*side).try_into().unwrap_or(i32::MAX)));
        let field = match shape.len() {
            0 => Field::new(name, leaf, false),
            _ => Field::new(name, DataType::new_fixed_size_list(leaf, len, true), false),
        };
        let metadata = (shape.len() > 1).then(|| tensor_metadata(&shape)).into_iter().flatten();
        let field = field.with_metadata(metadata.collect::<std::collections::HashMap<_, _>>());
        Self { tensor: Some(TensorType { dtype, shape }), ..Self::array(field, read) }
    }

    fn number(name: &str, read: Read) -> Self {
        Self::tensor(name, Dtype::I64, Vec::new(), read)
    }

    fn images(&self) -> Option<&Images> {
        if let Read::Images(_, images, _) = &self.read { Some(images) } else { None }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// Tokens in a sample, when packing.
    pub seq_len: Option<usize>,
    pub form: Form,
    shuffled: bool,
    seed: u64,
}

impl Plan {
    /// `schema` has just the columns that are read.
    pub(crate) fn new(schema: &[Column], recipe: &Recipe, options: &Options) -> Result<Self> {
        let seq_len = packed_length(recipe, options)?;
        let mut plan = Self {
            seq_len,
            form: options.form,
            shuffled: options.shuffle || options.mix.is_some(),
            seed: options.seed,
            ..Self::default()
        };
        for column in schema {
            let transform = options.transforms.get(&column.name);
            let output = plan.output(column, transform, recipe.tokenizer.is_some() && column.name == TOKENS)?;
            let is_flagged = output.images().is_some_and(Images::replaces);
            plan.add(output)?;
            if is_flagged {
                plan.add(Output::tensor(&format!("{}_broken", column.name), Dtype::BOOL, Vec::new(), Read::Broken))?;
            }
        }
        if let Some(name) = options.transforms.keys().find(|name| plan.input(name).is_none()) {
            return Err(no_such_column(name, plan.inputs.iter().map(|input| input.name.as_str())).within("transforms"));
        }
        if options.position_ids {
            plan.add_positions()?;
        }
        if options.index {
            plan.add(Output::number(INDEX, Read::Index))?;
        }
        if options.index && options.mix.is_some() {
            plan.add(Output::number(SOURCE, Read::Source))?;
        }
        let varies = |images: &Images| images.size.is_none() || images.steps.iter().any(|step| step.is_random());
        let is_unfit = |output: &&Output| output.tensor.is_none() || output.images().is_some_and(varies);
        if let Some(output) = plan.outputs.iter().find(is_unfit).filter(|_| options.resident) {
            let name = output.field.name();
            let message =
                format!("resident=True needs fixed-width columns with no random steps, and `{name}` is not one");
            return Err(Error::usage(message).with_hint("leave it out with columns=[…], or set resident=False"));
        }
        Ok(plan)
    }

    /// Batches that hold nothing but `sample`, and `index` if it is asked for.
    pub(crate) fn numbers_only(index: bool) -> Self {
        let index = index.then(|| Output::number(INDEX, Read::Index));
        Self { outputs: [Output::number("sample", Read::Sample)].into_iter().chain(index).collect(), ..Self::default() }
    }

    fn input(&self, name: &str) -> Option<usize> {
        self.inputs.iter().position(|input| input.name == name)
    }

    fn add(&mut self, output: Output) -> Result<()> {
        let name = output.field.name();
        if self.outputs.iter().any(|other| other.field.name() == name) {
            return Err(Error::usage(format!("the batch would have two columns named `{name}`"))
                .with_hint("name each column once, and leave the data's own out with columns=[…]"));
        }
        self.outputs.push(output);
        Ok(())
    }

    fn output(&mut self, column: &Column, transform: Option<&Transform>, tokens: bool) -> Result<Output> {
        if let Some(clash) = column.describe_clash() {
            return Err(Error::unreadable(clash).with_hint("correct the files, or leave it out with columns=[…]"));
        }
        let (name, field, at) = (&column.name, arrow_field(column)?, self.inputs.len());
        self.inputs.push(Input { name: name.clone(), data_type: field.data_type().clone(), stride: None, tokens });
        let stored = Dtype::named(&column.leaf().kind);
        if tokens {
            let ids = stored.filter(|ids| column.kind == "list" && [Dtype::U16, Dtype::U32].contains(ids));
            let ids = ids.ok_or_else(|| Error::unreadable(format!("`{name}` does not hold token ids")))?;
            if transform.is_some() {
                return Err(Error::usage(format!("`{name}` holds token ids, which take no transforms")));
            }
            self.inputs[at].stride = Some(ids.bytes);
            let Some(seq_len) = self.seq_len else {
                let field = Field::new(name, DataType::new_list(DataType::Int64, true), true);
                return Ok(Output::array(field, Read::Documents(at)));
            };
            return Ok(self.converted(at, TensorType { dtype: ids, shape: vec![seq_len] }, Convert::Widen(ids)));
        }
        if self.seq_len.is_some() {
            return Err(Error::usage(format!("a packed sequence joins several rows, so it has no `{name}`"))
                .with_hint(format!("pass columns=[\"{TOKENS}\"], or leave out seq_len")));
        }
        let shape = if column.is_numeric() { Some(Vec::new()) } else { column.shape.clone() };
        let stored = stored.zip(shape).map(|(dtype, shape)| TensorType { dtype, shape });
        let normalize = transform.and_then(|transform| transform.normalize.as_ref());
        if let Some(transform) = transform
            && let Some(images) = transforms::images(name, field.data_type(), stored.as_ref(), transform, self.seed)?
        {
            self.inputs[at].stride = stored.map(|stored| stored.row_bytes());
            return self.image_output(column, images, normalize);
        }
        let convert = transforms::conversion(column, stored.as_ref(), normalize)?;
        let as_stored = self.form == Form::Arrow && convert == Convert::Copy;
        // In file order Arrow gets views. Shuffled, a tensor is the quickest way to an array too.
        let copied = self.shuffled && !column.nulls && Tensor::fits(field.data_type());
        let Some(stored) = stored.filter(|_| !as_stored || copied) else {
            return Ok(Output::array(field, Read::Rows(at)));
        };
        if column.nulls {
            return Err(has_nulls(name));
        }
        self.inputs[at].stride = Some(stored.row_bytes());
        let output = self.converted(at, stored, convert);
        Ok(if as_stored { Output { field, ..output } } else { output })
    }

    fn image_output(&self, column: &Column, images: Images, normalize: Option<&Normalize>) -> Result<Output> {
        if images.size.is_none() && self.form == Form::Arrow {
            return Err(Error::usage(format!("format=\"arrow\" needs one size for all of `{}`", column.name))
                .with_hint("end its steps with one, such as Resize((224, 224)) or CenterCrop(224)"));
        }
        let (at, size) = (self.inputs.len() - 1, images.size.unwrap_or_default());
        let pixels = TensorType { dtype: Dtype::U8, shape: vec![images.channels, size.height, size.width] };
        let convert = transforms::conversion(column, Some(&pixels), normalize)?;
        let output = self.converted(at, pixels, convert);
        let Read::Memory(_, now) = output.read else { unreachable!("a converted column is read from memory") };
        Ok(Output { read: Read::Images(at, Arc::new(images), now), ..output })
    }

    pub(crate) fn decodes_images(&self) -> bool {
        self.outputs.iter().filter_map(Output::images).any(|images| matches!(images.stored, Stored::Encoded(_)))
    }

    fn converted(&self, at: usize, stored: TensorType, convert: Convert) -> Output {
        let (now, deferred) =
            if self.form == Form::Narrow { (Convert::Copy, convert) } else { (convert, Convert::Copy) };
        let dtype = match now {
            Convert::Copy => stored.dtype,
            Convert::Widen(_) => Dtype::I64,
            Convert::Normalize(_) => Dtype::F32,
        };
        Output { deferred, ..Output::tensor(&self.inputs[at].name, dtype, stored.shape, Read::Memory(at, now)) }
    }

    fn add_positions(&mut self) -> Result<()> {
        let (Some(seq_len), Some(at)) = (self.seq_len, self.input(TOKENS)) else {
            return Err(Error::usage(format!("`{POSITION_IDS}` goes with packed `{TOKENS}`"))
                .with_hint(format!("set seq_len, and keep `{TOKENS}` among the columns")));
        };
        let (dtype, deferred) = match self.form {
            Form::Narrow => (Dtype::U32, Convert::Widen(Dtype::U32)),
            _ => (Dtype::I64, Convert::Copy),
        };
        self.add(Output { deferred, ..Output::tensor(POSITION_IDS, dtype, vec![seq_len], Read::Positions(at)) })
    }

    pub(crate) fn schema(&self) -> arrow_schema::SchemaRef {
        Arc::new(arrow_schema::Schema::new(self.outputs.iter().map(|output| output.field.clone()).collect::<Vec<_>>()))
    }

    /// The bytes of a row's tensors.
    pub(crate) fn row_bytes(&self) -> usize {
        let tensors = self.outputs.iter().filter_map(|output| output.tensor.as_ref());
        tensors.fold(0, |bytes, tensor| bytes.saturating_add(tensor.row_bytes()))
    }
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

pub(crate) fn select<'a>(schema: &'a [Column], options: &Options) -> Result<Vec<&'a Column>> {
    let Some(names) = &options.columns else {
        return Ok(schema.iter().filter(|column| options.seq_len.is_none() || column.name == TOKENS).collect());
    };
    let find = |name: &String| {
        let found = schema.iter().find(|column| column.name == *name);
        found.ok_or_else(|| no_such_column(name, schema.iter().map(|column| column.name.as_str())))
    };
    names.iter().map(find).collect()
}

fn no_such_column<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    Error::usage(format!("there is no column `{name}`; the columns are: {}", known.collect::<Vec<_>>().join(", ")))
}

pub(crate) fn has_nulls(name: &str) -> Error {
    Error::unreadable(format!("the numeric column `{name}` has nulls, which a tensor cannot hold"))
        .with_hint("use format=\"arrow\", or leave it out with columns=[…]")
}
