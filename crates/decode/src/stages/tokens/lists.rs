//! Builds the columns of token ids, and puts them in place of the text.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, ListArray, UInt8Array, UInt16Array, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, Field};
use shardfeed_error::Result;
use shardfeed_table::{EOS_APPENDED, column_of, marks_of};

use crate::rows::{Rows, batch_of};
use crate::stages::stage::StageContext;

enum Ids {
    Narrow(Vec<u16>),
    Wide(Vec<u32>),
}

/// One column of ids, with marks for all of its tokens or for none.
pub(in crate::stages) struct TokenLists {
    name: String,
    ids: Ids,
    marks: Option<Vec<u8>>,
    lengths: Vec<usize>,
    appended: Vec<bool>,
}

impl TokenLists {
    pub(in crate::stages) fn new(name: String, largest_id: u32, capacity: usize) -> Self {
        Self {
            name,
            ids: match u16::try_from(largest_id) {
                Ok(_) => Ids::Narrow(Vec::with_capacity(capacity)),
                Err(_) => Ids::Wide(Vec::with_capacity(capacity)),
            },
            marks: None,
            lengths: Vec::new(),
            appended: Vec::new(),
        }
    }

    /// `eos` is appended unless it is already last.
    pub(in crate::stages) fn push(&mut self, ids: &[u32], marks: Option<&[u8]>, eos: Option<u32>) {
        let eos = eos.filter(|eos| ids.last() != Some(eos));
        let all = ids.iter().copied().chain(eos);
        match &mut self.ids {
            Ids::Narrow(stored) => stored.extend(all.map(|id| id as u16)),
            Ids::Wide(stored) => stored.extend(all),
        }
        if let Some(marks) = marks {
            let stored = self.marks.get_or_insert_default();
            stored.extend(marks);
            stored.extend(eos.map(|_| 0));
        }
        self.lengths.push(ids.len() + usize::from(eos.is_some()));
        self.appended.push(eos.is_some());
    }

    /// For documents that were tokenised before, and stay as they are.
    pub(super) fn push_stored<'a, T: Copy + Into<u32> + 'a>(&mut self, documents: impl Iterator<Item = &'a [T]>) {
        for document in documents {
            let ids = document.iter().map(|id| (*id).into());
            match &mut self.ids {
                Ids::Narrow(stored) => stored.extend(ids.map(|id| id as u16)),
                Ids::Wide(stored) => stored.extend(ids),
            }
            self.lengths.push(document.len());
            self.appended.push(false);
        }
    }

    /// The ids, and the marks if there are any.
    fn finish(self) -> Result<(Stored, Option<Stored>), ArrowError> {
        let tokens: usize = self.lengths.iter().sum();
        i32::try_from(tokens).map_err(|_| ArrowError::OffsetOverflowError(tokens))?;
        let offsets = OffsetBuffer::<i32>::from_lengths(self.lengths);
        let list = |name: &str, items: ArrayRef| -> Result<Stored, ArrowError> {
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            let field = Field::new(name, DataType::List(item.clone()), false);
            Ok((field, Arc::new(ListArray::try_new(item, offsets.clone(), items, None)?)))
        };
        let ids: ArrayRef = match self.ids {
            Ids::Narrow(ids) => Arc::new(UInt16Array::from(ids)),
            Ids::Wide(ids) => Arc::new(UInt32Array::from(ids)),
        };
        let marks = self
            .marks
            .map(|marks| list(&marks_of(&self.name), Arc::new(UInt8Array::from(marks))));
        Ok((list(&self.name, ids)?, marks.transpose()?))
    }
}

type Stored = (Field, ArrayRef);

/// The rows' ids, and then those of their other columns that the recipe keeps.
pub(in crate::stages) fn tokenised(cx: &StageContext, mut rows: Rows, lists: Vec<TokenLists>) -> Result<Rows> {
    let appended = BooleanArray::from(lists[0].appended.clone());
    let tokens = lists.iter().flat_map(|list| &list.lengths).sum::<usize>() as u64;
    let finished: Result<Vec<_>, _> = lists.into_iter().map(TokenLists::finish).collect();
    let (mut columns, marks): (Vec<_>, Vec<_>) = finished.map_err(|cause| cx.unfit(cause))?.into_iter().unzip();
    let shown: Vec<_> = columns.iter().map(|(field, _)| column_of(field)).collect();
    columns.push((Field::new(EOS_APPENDED, DataType::Boolean, false), Arc::new(appended)));
    columns.extend(marks.into_iter().flatten());

    let ours: Vec<String> = columns.iter().map(|(field, _)| field.name().clone()).collect();
    let keeps = |name: &String| cx.recipe.keeps(name) && !ours.contains(name);
    rows.schema.retain(|column| keeps(&column.name));
    rows.schema.splice(..0, shown);
    let others = rows.batch.schema_ref().fields().iter().zip(rows.batch.columns());
    let others = others.filter(|(field, _)| keeps(field.name()));
    columns.extend(others.map(|(field, array)| (field.as_ref().clone(), array.clone())));
    let (fields, arrays) = columns.into_iter().unzip();
    Ok(Rows {
        batch: batch_of(fields, arrays, rows.batch.num_rows()).map_err(|cause| cx.unfit(cause))?,
        tokens,
        as_written: Vec::new(),
        ..rows
    })
}
