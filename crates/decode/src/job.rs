//! What all formats share: running chunks on the pool in order, and turning parsed rows into stored blocks.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, mpsc};

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Field, Schema};
use shardfeed_error::{Cancel, Error, Kind, Result, catch_panic};
use shardfeed_manifest::{Column, Recipe, ShardRecipe, merge_schemas};
use shardfeed_table::{Block, TableWriter, describe, measure};

use crate::Pool;
use crate::findings::Findings;
use crate::input::Meter;
use crate::limits::{BLOCK_BYTES, check_expansion};
use crate::stages::{Pixels, add_partitions, mark_json_text};
use crate::tokens::Tokens;

/// One thread's decompression cannot keep more chunks than this busy.
const MAX_IN_FLIGHT: usize = 96;

/// What a run of rows came to.
#[derive(Default)]
pub(crate) struct Part {
    pub blocks: Vec<Block>,
    pub rows: u64,
    pub tokens: u64,
    pub skipped: u64,
    pub schema: Vec<Column>,
}

impl Part {
    pub(crate) fn extend(&mut self, next: Self) {
        if self.rows == 0 {
            self.schema = next.schema;
        } else if next.rows > 0 {
            merge_schemas(&mut self.schema, &next.schema);
        }
        self.blocks.extend(next.blocks);
        self.rows += next.rows;
        self.tokens += next.tokens;
        self.skipped += next.skipped;
    }
}

/// Parsed rows, with a description of each column.
pub(crate) struct Rows {
    pub batch: RecordBatch,
    pub schema: Vec<Column>,
    /// Bad rows that were left out.
    pub skipped: u64,
}

impl Rows {
    /// For formats whose types are inferred, and so always allow nulls.
    pub(crate) fn new(columns: Vec<(Column, ArrayRef)>, len: usize, skipped: u64) -> Result<Self, ArrowError> {
        let (schema, arrays): (Vec<Column>, Vec<ArrayRef>) = columns.into_iter().unzip();
        let fields =
            schema.iter().zip(&arrays).map(|(column, array)| Field::new(&column.name, array.data_type().clone(), true));
        Ok(Self { batch: batch_of(fields.collect(), arrays, len)?, schema, skipped })
    }

    /// In place of the column of that name, or else last.
    pub(crate) fn with_column(mut self, column: Column, array: ArrayRef) -> Result<Self, ArrowError> {
        let field = Field::new(&column.name, array.data_type().clone(), true);
        let fields = self.batch.schema_ref().fields().iter().map(|field| field.as_ref().clone());
        let mut columns: Vec<(Field, ArrayRef)> = fields.zip(self.batch.columns().to_vec()).collect();
        if let Some(at) = self.schema.iter().position(|other| other.name == column.name) {
            self.schema[at] = column;
            columns[at] = (field, array);
        } else {
            self.schema.push(column);
            columns.push((field, array));
        }
        let (fields, arrays) = columns.into_iter().unzip();
        Ok(Self { batch: batch_of(fields, arrays, self.batch.num_rows())?, ..self })
    }
}

pub(crate) fn batch_of(fields: Vec<Field>, arrays: Vec<ArrayRef>, len: usize) -> Result<RecordBatch, ArrowError> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
}

/// The decoding of one shard.
pub(crate) struct Job<'a> {
    pub name: &'a str,
    pub recipe: &'a Recipe,
    pub shard: &'a ShardRecipe,
    pub tokens: Option<&'a Tokens>,
    pub pixels: Option<&'a Pixels>,
    pub pool: &'a Pool,
    pub writer: Option<&'a TableWriter>,
    pub meter: &'a Meter<'a>,
    pub findings: &'a Findings,
    pub cancel: &'a Cancel,
}

impl Job<'_> {
    pub(crate) fn text_column(&self) -> Option<&str> {
        self.recipe.tokenizer.as_ref().map(|tokenizer| tokenizer.text_column.as_str())
    }

    /// Whether the text is this column, or a member of it, as `meta.body` is of `meta`.
    fn holds_text(&self, column: &str) -> bool {
        let rest = self.text_column().and_then(|text| text.strip_prefix(column));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether the column must be read.
    pub(crate) fn wants(&self, column: &str) -> bool {
        self.recipe.keeps(column) || self.holds_text(column)
    }

    pub(crate) fn error_at(&self, line: u64, cause: impl Display) -> Error {
        Error::unreadable(format!("`{}` line {line}: {cause}", self.name))
    }

    /// Counts a bad row, or fails on it. `place` says where it is.
    pub(crate) fn bad_row(&self, place: impl Display, cause: impl Display, skipped: &mut u64) -> Result<()> {
        if !self.recipe.skips_bad_rows() {
            return Err(Error::unreadable(format!("`{}` {place}: {cause}", self.name))
                .with_hint("fix the row, or leave such rows out with --on-bad-row skip"));
        }
        *skipped += 1;
        Ok(())
    }

    pub(crate) fn bad_line(&self, line: u64, cause: impl Display, skipped: &mut u64) -> Result<()> {
        self.bad_row(format_args!("line {line}"), cause, skipped)
    }

    pub(crate) fn unfit(&self, cause: ArrowError) -> Error {
        Error::unreadable(format!("the rows of `{}` do not fit an Arrow table: {cause}", self.name))
    }

    /// Fails unless the column to tokenise is among `names`.
    pub(crate) fn require_text<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<()> {
        let names: Vec<&str> = names.collect();
        let Some(text) = self.text_column().filter(|_| !names.iter().any(|name| self.holds_text(name))) else {
            return Ok(());
        };
        let message = format!("`{}` has no column `{text}` to tokenise; it has: {:.300}", self.name, names.join(", "));
        Err(Error::unreadable(message).with_hint("name the column with --text-column"))
    }

    /// Runs `work` on the pool for each item, which comes with its size in bytes, and adds up the parts.
    pub(crate) fn run<T: Send>(
        &self,
        next: impl FnMut() -> Result<Option<(T, usize)>>,
        work: impl Fn(T) -> Result<Part> + Sync,
    ) -> Result<Part> {
        let mut all = Part::default();
        self.for_each(next, work, |part| all.extend(part))?;
        Ok(all)
    }

    /// Hands the results to `gather` in order. Of several errors, that of the earliest item is returned.
    pub(crate) fn for_each<T: Send, R: Send>(
        &self,
        mut next: impl FnMut() -> Result<Option<(T, usize)>>,
        work: impl Fn(T) -> Result<R> + Sync,
        mut gather: impl FnMut(R),
    ) -> Result<()> {
        let budget = (2 * self.pool.threads() + 1).min(MAX_IN_FLIGHT) * BLOCK_BYTES;
        let (what, work, abandoned) = (&format!("decoding `{}`", self.name), &work, &Cancel::default());
        self.pool.started()?.in_place_scope(|scope| {
            let mut pending: VecDeque<(mpsc::Receiver<Result<R>>, usize)> = VecDeque::new();
            let mut settle = |pending: &mut VecDeque<(mpsc::Receiver<Result<R>>, usize)>, allowed: usize| {
                while pending.iter().map(|(_, size)| size).sum::<usize>() > allowed
                    && let Some((result, _)) = pending.pop_front()
                {
                    let result = result.recv().unwrap_or_else(|_| Err(Error::panicked(what)));
                    gather(result.inspect_err(|_| abandoned.cancel())?);
                }
                self.cancel.check()
            };
            loop {
                match next() {
                    Ok(Some((item, size))) => {
                        let (sender, result) = mpsc::sync_channel(1);
                        scope.spawn(move |_| {
                            let go = || self.cancel.check().and(abandoned.check()).and_then(|()| work(item));
                            // Nobody listens once an earlier item has failed.
                            let _ = sender.send(catch_panic(what, go));
                        });
                        pending.push_back((result, size.max(BLOCK_BYTES)));
                        settle(&mut pending, budget)?;
                    }
                    Ok(None) => return settle(&mut pending, 0),
                    Err(error) if error.kind == Kind::Unreadable => return settle(&mut pending, 0).and(Err(error)),
                    Err(error) => {
                        abandoned.cancel();
                        return Err(error);
                    }
                }
            }
        })
    }

    /// Stores rows of a format that declares its types. `before` rows of the file precede them.
    pub(crate) fn store_typed(&self, batch: &RecordBatch, before: u64) -> Result<Part> {
        let fields = batch.schema_ref().fields();
        self.require_text(fields.iter().map(|field| field.name().as_str()))?;
        let wanted: Vec<usize> = (0..fields.len()).filter(|at| self.wants(fields[*at].name())).collect();
        let batch = batch.project(&wanted).map_err(|cause| self.unfit(cause))?;
        let len = batch.num_rows();
        let batch = if self.tokens.is_some() { crate::tokens::rows_with_text(self, batch, before)? } else { batch };
        self.finish(Rows { schema: describe(&batch), skipped: (len - batch.num_rows()) as u64, batch })
    }

    /// Stores rows that were parsed. Where there is a tokenizer, every row must have its text.
    pub(crate) fn store(&self, rows: Rows) -> Result<Part> {
        // Empty rows take more room in a table than in their file.
        let table_bytes = self.findings.add_table_bytes(crate::arrow::size_of_rows(&rows.batch));
        check_expansion(self.name, self.meter.reached(), table_bytes)?;
        self.finish(rows)
    }

    fn finish(&self, rows: Rows) -> Result<Part> {
        let Rows { batch, mut schema, skipped } = add_partitions(self, mark_json_text(self, rows)?)?;
        let mut part = Part { rows: batch.num_rows() as u64, skipped, ..Part::default() };
        if part.rows == 0 {
            return Ok(part);
        }
        schema.iter_mut().zip(batch.columns()).for_each(|(column, array)| measure(column, array));
        let mut store_block = |mut block: RecordBatch| {
            let mut tokens = 0;
            if let Some(tokenizer) = self.tokens {
                (block, tokens) = tokenizer.tokenise(self, &block, &mut schema)?;
            }
            part.blocks.extend(self.writer.map(|writer| writer.write(&block, tokens)).transpose()?);
            part.tokens += tokens;
            Ok(())
        };
        match self.pixels.filter(|_| self.writer.is_some()) {
            Some(pixels) => pixels.decode(self.name, &batch, self.cancel, store_block)?,
            None => store_block(batch)?,
        }
        Ok(Part { schema, ..part })
    }
}
