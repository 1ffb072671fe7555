//! Finds the text to tokenise, and sees that every row has some.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StructArray, new_null_array};
use arrow_schema::DataType;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Column;

use crate::rows::Rows;
use crate::stages::stage::{Onward, StageContext, TableStage};

/// Checks the rows that were chosen, for those that `where` leaves out need no text.
pub(in crate::stages) struct HasText {
    pub column: String,
}

impl TableStage for HasText {
    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        let len = rows.batch.num_rows();
        if let Some(clash) = rows
            .schema
            .iter()
            .filter(|it| it.name == self.column)
            .find_map(|it| it.clash.as_ref())
        {
            let [ours, theirs] = [&clash.0, &clash.1].map(|seen| format!("{} on line {}", seen.found, seen.place.line));
            return Err(Error::unreadable(format!(
                "column `{}` of `{}` holds {ours} but {theirs}",
                self.column, cx.name
            )));
        }
        if text_of(&rows.batch, &self.column).is_none() {
            let nulls = new_null_array(&DataType::Null, len);
            rows = rows
                .with_column(Column::new(&self.column, "null"), nulls)
                .map_err(|cause| cx.unfit(cause))?;
        }
        if let Some(keep) = rows_with_text(cx, &self.column, &rows.batch, None)? {
            cx.findings.skip(keep.false_count() as u64);
            rows = rows.filtered(&keep).map_err(|cause| cx.unfit(cause))?;
        }
        onward(rows)
    }
}

/// The column of that name, or else the member that a path such as `meta.body` leads to.
pub(super) fn text_of(batch: &RecordBatch, path: &str) -> Option<ArrayRef> {
    fn within(parent: &StructArray, path: &str) -> Option<ArrayRef> {
        let (fields, members) = parent.flatten();
        let named = |name: &str| fields.find(name).map(|(at, _)| members[at].clone());
        let below = |(dot, _)| within(named(&path[..dot])?.as_struct_opt()?, &path[dot + 1..]);
        named(path).or_else(|| path.match_indices('.').find_map(below))
    }
    within(&batch.clone().into(), path)
}

pub(super) fn no_text(cx: &StageContext, path: &str) -> Error {
    Error::unreadable(format!("`{}` has no column `{path}` to tokenise", cx.name))
        .with_hint("name the column with --text-column; `shardfeed inspect SOURCE` lists them")
}

pub(super) fn require_text(cx: &StageContext, name: &str, texts: &ArrayRef) -> Result<()> {
    let kind = match texts.data_type() {
        DataType::Dictionary(_, values) => values,
        kind => kind,
    };
    if kind.is_string() || kind.is_null() {
        return Ok(());
    }
    let message = format!("column `{name}` of `{}` holds {kind}, not text to tokenise", cx.name);
    Err(Error::unreadable(message).with_hint("name the column with --text-column"))
}

/// `None` for all. `before` rows of the file precede them, unless some were left out.
pub(super) fn rows_with_text(
    cx: &StageContext,
    name: &str,
    batch: &RecordBatch,
    before: Option<u64>,
) -> Result<Option<BooleanArray>> {
    let texts = text_of(batch, name).ok_or_else(|| no_text(cx, name))?;
    require_text(cx, name, &texts)?;
    let Some(valid) = texts.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(None);
    };
    if !cx.recipe.skips_bad_rows() {
        let Some(before) = before else {
            return Err(Error::unreadable(format!(
                "`{}`: a row that `where` keeps has no `{name}` to tokenise",
                cx.name
            ))
            .with_hint(format!(
                "add `AND {name} IS NOT NULL`, or leave such rows out with --on-bad-row skip"
            )));
        };
        let row = before + valid.iter().take_while(|valid| *valid).count() as u64 + 1;
        return Err(Error::unreadable(format!(
            "`{}` row {row}: `{name}` is null, so there is nothing to tokenise",
            cx.name
        ))
        .with_hint("leave such rows out with --on-bad-row skip"));
    }
    Ok(Some(BooleanArray::new(valid.into_inner(), None)))
}
