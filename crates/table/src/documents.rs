//! The tokenised documents of a block.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt8Type, UInt16Type, UInt32Type};
use arrow_array::{ListArray, RecordBatch};

use crate::names::{EOS_APPENDED, marks_of};

pub struct Documents<'a> {
    block: &'a RecordBatch,
    ids: &'a ListArray,
    marks: Option<&'a [u8]>,
}

impl<'a> Documents<'a> {
    /// `None` if the block has no such column of ids.
    pub fn of(block: &'a RecordBatch, column: &str) -> Option<Self> {
        Some(Self {
            block,
            ids: block.column_by_name(column)?.as_list_opt()?,
            marks: marks(block, column).map(|marks| &marks[..]),
        })
    }

    /// A row's place among the block's tokens.
    pub fn tokens(&self, row: usize) -> Range<usize> {
        let offsets = self.ids.value_offsets();
        (offsets[row] - offsets[0]) as usize..(offsets[row + 1] - offsets[0]) as usize
    }

    /// Of each row, without an appended EOS.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        let appended = self.block.column_by_name(EOS_APPENDED);
        let appended = appended.and_then(|flags| flags.as_boolean_opt());
        let is_appended = move |row| appended.is_some_and(|flags| flags.value(row));
        (0..self.block.num_rows()).map(move |row| self.tokens(row).len() - usize::from(is_appended(row)))
    }

    pub fn marks(&self, tokens: Range<usize>) -> Option<&'a [u8]> {
        self.marks?.get(tokens)
    }

    pub fn ids(&self, row: usize) -> Vec<u32> {
        let ids = self.ids.value(row);
        match (
            ids.as_primitive_opt::<UInt16Type>(),
            ids.as_primitive_opt::<UInt32Type>(),
        ) {
            (Some(narrow), _) => narrow.values().iter().copied().map(u32::from).collect(),
            (_, wide) => wide.map(|wide| wide.values().to_vec()).unwrap_or_default(),
        }
    }
}

/// The marks of all the tokens in a column of ids, if it has any.
pub fn marks<'a>(block: &'a RecordBatch, column: &str) -> Option<&'a arrow_buffer::ScalarBuffer<u8>> {
    let lists = block.column_by_name(&marks_of(column))?.as_list_opt::<i32>()?;
    Some(lists.values().as_primitive_opt::<UInt8Type>()?.values())
}
