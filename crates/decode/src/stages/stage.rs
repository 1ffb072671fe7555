//! What every stage does.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use shardfeed_condition::Condition;
use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::{Recipe, ShardRecipe};

use crate::findings::Findings;
use crate::rows::{Rows, unfit};

/// The shard that some rows are from.
pub(crate) struct StageContext<'a> {
    pub name: &'a str,
    pub recipe: &'a Recipe,
    pub shard: &'a ShardRecipe,
    pub findings: &'a Findings,
    pub cancel: &'a Cancel,
    /// Else the rows are only counted.
    pub is_stored: bool,
}

impl StageContext<'_> {
    pub(super) fn unfit(&self, cause: ArrowError) -> Error {
        unfit(self.name, cause)
    }

    /// Counts a bad row, or fails on it.
    pub(super) fn bad_row(&self, rows: &Rows, row: usize, cause: &str, hint: &str) -> Result<()> {
        if self.recipe.skips_bad_rows() {
            self.findings.skip(1);
            return Ok(());
        }
        let hint = format!("{hint}, or leave such rows out with --on-bad-row skip");
        Err(self.error_in(rows, row, cause).with_hint(hint))
    }

    pub(super) fn error_in(&self, rows: &Rows, row: usize, cause: &str) -> Error {
        Error::unreadable(format!("`{}` {}: {cause}", self.name, rows.places.describe(row)))
    }
}

/// How a format that infers types must read a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Even where it looks like numbers.
    Text,
    /// The same, and in JSON as it is written.
    AsWritten,
}

/// Takes rows to the later stages, and so to the table. Each call makes a block.
pub(crate) type Onward<'a> = &'a mut dyn FnMut(Rows) -> Result<()>;

/// A shard's blocks pass through it on many threads at once, so it knows a row's number only from its places.
pub(crate) trait TableStage: Send + Sync {
    /// The column, or the path to a member of one, in which each row must have text.
    fn needs_text(&self) -> Option<&str> {
        None
    }

    /// Of a column that it turns into stored values, and that rows may lack.
    fn need(&self, _column: &str) -> Option<Need> {
        None
    }

    /// Whether it needs a column that the table may not keep.
    fn reads(&self, _shard: &ShardRecipe, _column: &str) -> bool {
        false
    }

    /// The columns and members that some file of the split must have. It tells [`Findings`] of each that it sees.
    fn expects(&self, _shard: &ShardRecipe) -> Vec<String> {
        Vec::new()
    }

    /// What every row that it passes on meets. A format may leave out the rows that cannot.
    fn condition(&self) -> Option<&Condition> {
        None
    }

    /// Checks what it needs in rows whose format declares their types. `before` rows of the file precede them.
    ///
    /// Says which to keep, unless that is all.
    fn vet(&self, _cx: &StageContext, _batch: &RecordBatch, _before: u64) -> Result<Option<BooleanArray>> {
        Ok(None)
    }

    fn apply(&self, cx: &StageContext, rows: Rows, onward: Onward) -> Result<()>;
}
