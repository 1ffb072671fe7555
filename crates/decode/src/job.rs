//! What all formats share: running chunks on the pool in order, and turning parsed rows into stored blocks.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::mpsc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use shardfeed_condition::Condition;
use shardfeed_error::{Cancel, Error, Kind, Result, catch_panic};
use shardfeed_manifest::{Column, FileFormat, Layout, Recipe, ShardRecipe, TokenizerRecipe};
use shardfeed_table::{Loss, TableWriter, describe};

use crate::findings::Findings;
use crate::limits::{BLOCK_BYTES, check_expansion};
use crate::meter::Meter;
use crate::pool::Pool;
use crate::rows::{Part, Places, Rows, retain, size_of_rows, unfit};
use crate::stages::{Need, StageContext, TableStage, lies_in};

/// One thread's decompression cannot keep more chunks than this busy.
const MAX_IN_FLIGHT: usize = 96;

/// How much of a file to read when nothing is stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// Enough for its counts and schema.
    Counts,
    Everything,
}

/// The decoding of one shard.
pub(crate) struct Job<'a> {
    pub name: &'a str,
    pub recipe: &'a Recipe,
    pub shard: &'a ShardRecipe,
    pub stages: &'a [Box<dyn TableStage>],
    pub depth: Depth,
    pub pool: &'a Pool,
    pub writer: Option<&'a TableWriter>,
    pub meter: &'a Meter<'a>,
    pub findings: &'a Findings,
    pub cancel: &'a Cancel,
}

impl Job<'_> {
    /// The column in which a stage needs every row to have text.
    pub(crate) fn text_column(&self) -> Option<&str> {
        self.stages.iter().find_map(|stage| stage.needs_text())
    }

    /// The same, unless rows are yet to be chosen by a condition. Then only those are checked.
    pub(crate) fn required_text(&self) -> Option<&str> {
        self.text_column().filter(|_| self.recipe.choice.condition.is_none())
    }

    fn holds_text(&self, column: &str) -> bool {
        self.text_column().is_some_and(|text| lies_in(text, column))
    }

    /// How a stage needs the column, besides the one of [`Self::text_column`].
    pub(crate) fn need(&self, column: &str) -> Option<Need> {
        self.stages.iter().find_map(|stage| stage.need(column))
    }

    /// Whether rows must come with their [`Places`].
    pub(crate) fn names_rows(&self) -> bool {
        let is_tuned = |tokenizer: &TokenizerRecipe| !tokenizer.tuning.is_empty();
        self.recipe.is_pretokenised() || self.recipe.tokenizer.iter().any(is_tuned)
    }

    fn holds_ids(&self, column: &str) -> bool {
        let path = self.recipe.reading.token_column.as_ref();
        path.is_some_and(|path| lies_in(path, column))
    }

    /// What the listing says of a piece.
    pub(crate) fn layout(&self) -> Result<&Layout> {
        self.shard.layout.as_ref().ok_or_else(|| self.not_listed_so())
    }

    pub(crate) fn not_listed_so(&self) -> Error {
        let format = self.recipe.file_format.map_or("", FileFormat::name);
        Error::usage(format!("`{}` was not listed as {format}", self.name))
            .with_hint("name the source itself, and not a manifest that was made with another --file-format")
    }

    pub(crate) fn condition(&self) -> Option<&Condition> {
        self.stages.iter().find_map(|stage| stage.condition())
    }

    pub(crate) fn chooses_by(&self, column: &str) -> bool {
        !self.recipe.choice.is_empty() && self.stages.iter().any(|stage| stage.reads(self.shard, column))
    }

    /// Whether the column must be read.
    pub(crate) fn wants(&self, column: &str) -> bool {
        let makes_ids = self.holds_text(column) || self.holds_ids(column) || self.need(column).is_some();
        self.recipe.keeps(column) || makes_ids || self.chooses_by(column)
    }

    pub(crate) fn error_at(&self, line: u64, cause: impl Display) -> Error {
        Error::unreadable(format!("`{}` line {line}: {cause}", self.name))
    }

    /// Fails on a bad row, unless such are left out. `place` says where it is.
    pub(crate) fn bad_row(&self, place: impl Display, cause: impl Display) -> Result<()> {
        if self.recipe.skips_bad_rows() {
            return Ok(());
        }
        Err(Error::unreadable(format!("`{}` {place}: {cause}", self.name))
            .with_hint("fix the row, or leave such rows out with --on-bad-row skip"))
    }

    pub(crate) fn bad_line(&self, line: u64, cause: impl Display) -> Result<()> {
        self.bad_row(format_args!("line {line}"), cause)
    }

    pub(crate) fn unfit(&self, cause: ArrowError) -> Error {
        unfit(self.name, cause)
    }

    /// Fails unless the column to tokenise, or that of the ids, is among `names`.
    pub(crate) fn require_text<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<()> {
        let names: Vec<&str> = names.collect();
        if let Some(ids) = &self.recipe.reading.token_column
            && !names.iter().any(|name| self.holds_ids(name))
        {
            let message = format!(
                "`{}` has no column `{ids}` of ids; it has: {:.300}",
                self.name,
                names.join(", ")
            );
            return Err(Error::unreadable(message).with_hint("name the column with --token-column"));
        }
        let Some(text) = self
            .text_column()
            .filter(|_| !names.iter().any(|name| self.holds_text(name)))
        else {
            return Ok(());
        };
        let message = format!(
            "`{}` has no column `{text}` to tokenise; it has: {:.300}",
            self.name,
            names.join(", ")
        );
        Err(Error::unreadable(message).with_hint("name the column with --text-column"))
    }

    fn blocks_in_flight(&self) -> usize {
        (2 * self.pool.threads() + 1).min(MAX_IN_FLIGHT)
    }

    /// What a block of `scale` times the usual size counts as. It is less than its bytes, so that more threads get one,
    /// but no more bytes are in flight than [`MAX_IN_FLIGHT`] usual blocks have.
    pub(crate) fn counted_size(&self, bytes: usize, scale: usize) -> usize {
        bytes / scale.min(MAX_IN_FLIGHT / self.blocks_in_flight())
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
        let budget = self.blocks_in_flight() * BLOCK_BYTES;
        let what = &format!("decoding `{}`", self.name);
        let work = &work;
        let abandoned = &Cancel::default();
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
        self.store_described(batch, before, describe)
    }

    /// The same, for a format that knows more of its columns than their Arrow types say.
    pub(crate) fn store_described(
        &self,
        batch: &RecordBatch,
        before: u64,
        describe: impl Fn(&RecordBatch) -> Vec<Column>,
    ) -> Result<Part> {
        let fields = batch.schema_ref().fields();
        self.require_text(fields.iter().map(|field| field.name().as_str()))?;
        let wanted: Vec<usize> = (0..fields.len()).filter(|at| self.wants(fields[*at].name())).collect();
        let mut batch = batch.project(&wanted).map_err(|cause| self.unfit(cause))?;
        let len = batch.num_rows();
        let mut origins = (0..len as u32).collect();
        for stage in self.stages.iter().filter(|_| self.required_text().is_some()) {
            if let Some(keep) = stage.vet(&self.stage_context(), &batch, before)? {
                batch = filter_record_batch(&batch, &keep).map_err(|cause| self.unfit(cause))?;
                retain(&mut origins, &keep);
            }
        }
        let skipped = (len - batch.num_rows()) as u64;
        let has_places = self.names_rows() && skipped == 0;
        self.finish(Rows {
            places: Places {
                unit: "row",
                numbers: (before + 1..).take(if has_places { len } else { 0 }).collect(),
            },
            schema: describe(&batch),
            skipped,
            origins,
            tokens: 0,
            batch,
            as_written: Vec::new(),
        })
    }

    /// Stores rows that were parsed. Each must have what the stages need.
    pub(crate) fn store(&self, rows: Rows) -> Result<Part> {
        // Empty rows take more room in a table than in their file.
        let table_bytes = self.findings.add_table_bytes(size_of_rows(&rows.batch));
        check_expansion(self.name, self.meter.reached(), table_bytes)?;
        self.finish(rows)
    }

    fn finish(&self, rows: Rows) -> Result<Part> {
        let mut part = Part {
            skipped: rows.skipped,
            source_rows: rows.batch.num_rows() as u64 + rows.skipped,
            ..Part::default()
        };
        self.pass(rows, self.stages, &mut part)?;
        Ok(part)
    }

    fn pass(&self, rows: Rows, stages: &[Box<dyn TableStage>], part: &mut Part) -> Result<()> {
        if let [stage, later @ ..] = stages {
            return stage.apply(&self.stage_context(), rows, &mut |rows| self.pass(rows, later, part));
        }
        let writer = self.writer.filter(|_| rows.batch.num_rows() > 0);
        part.blocks.extend(
            writer
                .map(|writer| writer.write_numbered(&rows.batch, rows.tokens, &rows.origins))
                .transpose()?,
        );
        if let Some(fit) = self.shard.best_fit {
            // Only the number of sequences is wanted, in which the block's plays no part.
            let all = 0..rows.batch.num_rows();
            part.excerpts.add(&rows.batch, 0, all, fit, Loss::of(self.recipe));
        }
        part.rows += rows.batch.num_rows() as u64;
        part.tokens += rows.tokens;
        part.schema = rows.schema;
        Ok(())
    }

    fn stage_context(&self) -> StageContext<'_> {
        let Self {
            name,
            recipe,
            shard,
            findings,
            cancel,
            ..
        } = *self;
        StageContext {
            name,
            recipe,
            shard,
            findings,
            cancel,
            is_stored: self.writer.is_some(),
        }
    }
}
