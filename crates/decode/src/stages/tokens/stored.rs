//! `token_column`: takes the ids that a source holds already for the table's own. None is added or changed.

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt16Type, UInt32Type};
use arrow_array::{Array, ArrayRef, BooleanArray, ListArray, new_null_array};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Field};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, TokenType, Truncated};
use shardfeed_table::{TOKENS, column_of};

use super::lists::{TokenLists, tokenised};
use super::text::text_of;
use crate::numbers::{lists, numbers};
use crate::rows::Rows;
use crate::stages::members::lies_in;
use crate::stages::stage::{Onward, StageContext, TableStage};

pub(in crate::stages) struct StoredTokens {
    /// Or the path to a member of one.
    pub column: String,
}

impl TableStage for StoredTokens {
    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        let mut documents = self.documents(cx, &rows)?;
        if documents.null_count() + documents.values().null_count() > 0 {
            let keep = self.good_rows(cx, &rows, &documents)?;
            let kept = arrow_select::filter::filter(&documents, &keep).map_err(|cause| cx.unfit(cause))?;
            documents = kept.as_list().clone();
            rows = rows.filtered(&keep).map_err(|cause| cx.unfit(cause))?;
        }
        let ids = documents.values();
        let offsets = documents.value_offsets();
        let stored = match ids.as_primitive_opt::<UInt16Type>() {
            Some(narrow) => store(cx, narrow.values(), offsets),
            None => store(cx, ids.as_primitive::<UInt32Type>().values(), offsets),
        };
        onward(tokenised(cx, rows, vec![stored])?)
    }
}

impl StoredTokens {
    /// Lists of uint16 or uint32, in which a number that is no id has become null.
    fn documents(&self, cx: &StageContext, rows: &Rows) -> Result<ListArray> {
        let path = &self.column;
        let mut own = rows.schema.iter().filter(|column| lies_in(path, &column.name));
        if let Some(mut column) = own.find(|column| column.describe_clash().is_some()).cloned() {
            column.set_file(cx.name);
            return Err(Error::unreadable(column.describe_clash().unwrap_or_default())
                .with_hint("make each row's ids a list of integers"));
        }
        let array =
            text_of(&rows.batch, path).unwrap_or_else(|| new_null_array(&DataType::Null, rows.batch.num_rows()));
        let array = match (array.data_type(), cx.recipe.reading.token_dtype) {
            (kind, Some(dtype)) if kind.is_binary() => self.unpacked(cx, rows, &array, dtype)?,
            _ => array,
        };
        let item = match array.data_type() {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => item.data_type(),
            DataType::Null => &DataType::Null,
            other => return Err(self.holds_no_ids(cx, other)),
        };
        let item = match item {
            DataType::UInt16 | DataType::Null => DataType::UInt16,
            _ if item.is_integer() => DataType::UInt32,
            _ => return Err(self.holds_no_ids(cx, array.data_type())),
        };
        let documents = cast(&array, &DataType::new_list(item, true)).map_err(|cause| cx.unfit(cause))?;
        Ok(documents.as_list().clone())
    }

    fn holds_no_ids(&self, cx: &StageContext, kind: &DataType) -> Error {
        let found = Column::describe_type(&column_of(&Field::new("", kind.clone(), true)));
        let hint = if kind.is_binary() {
            "if the bytes are ids, say their type with --token-dtype"
        } else {
            "name the column of ids with --token-column; text needs --tokenizer instead"
        };
        let message = format!(
            "column `{}` of `{}` holds {found}, not lists of token ids",
            self.column, cx.name
        );
        Error::unreadable(message).with_hint(hint)
    }

    /// Each value is the bytes of an array of ids.
    fn unpacked(&self, cx: &StageContext, rows: &Rows, array: &ArrayRef, dtype: TokenType) -> Result<ArrayRef> {
        let array = cast(array, &DataType::Binary).map_err(|cause| cx.unfit(cause))?;
        let cells: Vec<&[u8]> = array.as_binary::<i32>().iter().map(Option::unwrap_or_default).collect();
        let width = dtype.bytes() as usize;
        if let Some(row) = cells.iter().position(|cell| !cell.len().is_multiple_of(width)) {
            let cause = format!("`{}` is no whole number of {} ids", self.column, dtype.name());
            return Err(cx.error_in(rows, row, &cause).with_hint("check --token-dtype"));
        }
        let unpack = || -> Result<ArrayRef, ArrowError> {
            let lengths = cells.iter().map(|cell| cell.len() / width).collect();
            let documents = lists(numbers(&dtype.name(), &cells.concat())?, lengths)?;
            let is_null: BooleanArray = (0..cells.len()).map(|row| Some(array.is_null(row))).collect();
            arrow_select::nullif::nullif(&documents, &is_null)
        };
        unpack().map_err(|cause| cx.unfit(cause))
    }

    fn good_rows(&self, cx: &StageContext, rows: &Rows, documents: &ListArray) -> Result<BooleanArray> {
        let path = &self.column;
        let judge = |(row, ids): (usize, Option<ArrayRef>)| {
            let (cause, hint) = match ids {
                Some(ids) if ids.null_count() == 0 => return Ok(Some(true)),
                Some(_) => (
                    format!("`{path}` holds a value that is no token id: null, negative, or 2^32 or more"),
                    "check the ids and their type",
                ),
                None => (
                    format!("the row has no `{path}`"),
                    "name the column of ids with --token-column",
                ),
            };
            cx.bad_row(rows, row, &cause, hint).map(|()| Some(false))
        };
        documents.iter().enumerate().map(judge).collect()
    }
}

/// In the narrower type if that holds them, which it then does for nearly every block of a vocabulary.
fn store<T: Copy + Ord + Into<u32>>(cx: &StageContext, ids: &[T], offsets: &[i32]) -> TokenLists {
    let whole = || offsets.windows(2).map(|two| &ids[two[0] as usize..two[1] as usize]);
    let most = cx.recipe.max_length().map_or(usize::MAX, |most| most as usize);
    let kept = || whole().map(|document| &document[..document.len().min(most)]);
    let mut truncated = Truncated::default();
    for len in whole().map(<[T]>::len) {
        truncated.all.add(1, len as u64);
        truncated.cut.add((len > most).into(), len.saturating_sub(most) as u64);
    }
    cx.findings.truncate(truncated);
    let largest = |document: &[T]| document.iter().copied().reduce(Ord::max);
    let largest_id = kept().filter_map(largest).max().map_or(0, Into::into);
    cx.findings.see_id(largest_id);
    let tokens = truncated.all.tokens - truncated.cut.tokens;
    let mut stored = TokenLists::new(TOKENS.to_owned(), largest_id, tokens as usize);
    stored.push_stored(kept());
    stored
}
