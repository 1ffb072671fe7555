//! A checked block, with its columns in the form that the gather reads.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_buffer::{Buffer, ScalarBuffer};
use arrow_schema::DataType;
use shardfeed_error::{Error, Result};
use shardfeed_table::{EOS_APPENDED, KEY, TOKENS, conform, marks};

use crate::batch::list_items;

/// A column of the tables that some output reads.
#[derive(Debug)]
pub(crate) struct Input {
    pub name: String,
    pub data_type: DataType,
    /// The bytes of a row, or of a token, if the values are read as plain memory.
    pub stride: Option<usize>,
    pub tokens: bool,
}

#[derive(Debug)]
pub(crate) struct View {
    pub array: ArrayRef,
    /// The scalars of all rows, if the input has a stride.
    pub memory: Buffer,
    /// The input's, except that a block's ids keep the width that they are stored in.
    pub stride: usize,
    /// A byte for each token, where the table has them.
    pub marks: Option<ScalarBuffer<u8>>,
}

#[derive(Debug)]
pub(crate) struct Block {
    /// In the order of the layout's inputs.
    pub views: Vec<View>,
    pub eos_appended: Option<BooleanArray>,
    /// What the rows are called, where the format says.
    pub keys: Option<ArrayRef>,
}

/// Neighbouring rows of one block, or neighbouring tokens when packing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span<'a> {
    pub block: &'a Block,
    pub start: usize,
    pub len: usize,
}

impl Block {
    pub(crate) fn new(stored: &RecordBatch, tokens: usize, inputs: &[Input]) -> Result<Self> {
        let names = stored.schema_ref().fields().iter().map(|field| field.name());
        let by_name: HashMap<&String, &ArrayRef> = names.zip(stored.columns()).rev().collect();
        let view = |input: &Input| {
            let name = &input.name;
            let rows = stored.num_rows();
            let misfit = |cause: &dyn std::fmt::Display| {
                Error::unreadable(format!("column `{name}` does not fit the manifest's schema: {cause}"))
                    .with_hint("write the manifest again with `shardfeed prefetch SOURCE -o FILE`")
            };
            let own = by_name.get(name).copied();
            let narrow = own.filter(|ids| input.tokens && input.stride.is_some() && holds_narrow_ids(ids));
            let array = match narrow {
                Some(ids) => ids.clone(),
                None => conform(own, &input.data_type, rows).map_err(|cause| misfit(&cause))?,
            };
            let Some(stride) = narrow.map(|_| size_of::<u16>()).or(input.stride) else {
                return Ok(View {
                    array,
                    memory: Buffer::default(),
                    stride: 0,
                    marks: None,
                });
            };
            let (memory, nulls) = scalars(&array);
            let marks = input.tokens.then(|| marks(stored, name).cloned()).flatten();
            // A block's count is of both sides of a preference together.
            let units = match input.tokens {
                true if name == TOKENS => tokens,
                true => memory.len() / stride,
                false => rows,
            };
            let fits = memory.len() == stride * units && marks.iter().all(|marks| marks.len() == units);
            match (input.tokens, nulls) {
                (false, true) => Err(has_nulls(name)),
                _ if fits => Ok(View {
                    array,
                    memory,
                    stride,
                    marks,
                }),
                _ => Err(misfit(&"its rows have another length")),
            }
        };
        let eos_appended = stored
            .column_by_name(EOS_APPENDED)
            .and_then(|flags| flags.as_boolean_opt())
            .cloned();
        let keys = stored.column_by_name(KEY).cloned();
        Ok(Self {
            views: inputs.iter().map(view).collect::<Result<_>>()?,
            eos_appended,
            keys,
        })
    }
}

/// Widening them here would copy the table into each rank.
fn holds_narrow_ids(array: &ArrayRef) -> bool {
    matches!(array.data_type(), DataType::List(item) if *item.data_type() == DataType::UInt16)
}

pub(crate) fn has_nulls(name: &str) -> Error {
    Error::unreadable(format!(
        "the numeric column `{name}` has nulls, which a tensor cannot hold"
    ))
    .with_hint("use format=\"arrow\", or leave it out with columns=[…]; a Stack among the transforms reads it anyway, and fills its nulls")
}

/// The numbers at the bottom of nested lists, and whether any level has nulls.
fn scalars(array: &ArrayRef) -> (Buffer, bool) {
    let mut level = array.clone();
    let mut nulls = array.null_count() > 0;
    while let Some(items) = list_items(&level) {
        nulls |= items.null_count() > 0;
        level = items;
    }
    let memory = match (level.as_boolean_opt(), level.data_type().primitive_width()) {
        (Some(bits), _) => Buffer::from_vec(bits.values().iter().map(u8::from).collect()),
        (_, Some(width)) => {
            let data = level.to_data();
            data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
        }
        _ => Buffer::default(),
    };
    (memory, nulls)
}
