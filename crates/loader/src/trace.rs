//! Says which documents a step's rows hold, on all ranks. Nothing here moves the position or the window of tables.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::RecordBatch;
use shardfeed_error::{Error, Result};
use shardfeed_feed::TableId;
use shardfeed_order::{Pick, Position, Step, Uncounted};
use shardfeed_table::{Documents, token_columns};

use crate::loader::Loader;
use crate::packing::Piece;
use crate::split::{MappedSplit, OpenTable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Places,
    Contents,
}

pub struct TracedRow {
    pub rank: u64,
    pub source: usize,
    /// `None` for filler, and where samples have no numbers.
    pub index: Option<u64>,
    pub documents: Vec<Document>,
}

pub struct Document {
    pub file: String,
    /// In the file, before any filter.
    pub row: u64,
    /// The tokens of it that the row holds, if it is tokenised.
    pub tokens: Option<Range<usize>>,
    pub content: Option<Content>,
}

pub enum Content {
    Ids(Vec<u32>),
    Row(RecordBatch),
}

/// Finds the documents of some samples of one table.
struct Tracer<'a> {
    split: &'a MappedSplit,
    /// The table's first column of ids.
    column: Option<String>,
    detail: Detail,
    shard: usize,
    file: &'a str,
    /// The rows of its file before the shard.
    first_row: u64,
}

impl Loader {
    /// The rows of a step of an epoch, which by default is the current one. It waits for their tables.
    pub fn trace(&self, step: u64, epoch: Option<u64>, world_size: u64, detail: Detail) -> Result<Vec<TracedRow>> {
        let epoch = epoch.unwrap_or_else(|| self.epoch());
        let offset = step.saturating_mul(self.steps_of(0, world_size)?.global_batch());
        self.trace_at(Position { epoch, offset }, world_size, detail)
    }

    /// The same for the next step.
    pub fn trace_next(&self, world_size: u64, detail: Detail) -> Result<Vec<TracedRow>> {
        self.trace_at(self.next_position(), world_size, detail)
    }

    fn trace_at(&self, position: Position, world_size: u64, detail: Detail) -> Result<Vec<TracedRow>> {
        let steps = self.steps_of(0, world_size)?;
        let mut rows = Vec::new();
        let mut by_table: BTreeMap<TableId, Vec<(usize, u64)>> = BTreeMap::new();
        for rank in 0..world_size {
            let step = self.course.step(steps.of_rank(rank), position).ok_or_else(|| {
                Error::usage(format!(
                    "there is no step {} in epoch {}, which has {}",
                    position.offset / steps.global_batch(),
                    position.epoch,
                    self.course.steps_in(steps, position.epoch).remaining(0)
                ))
            })?;
            for pick in self.picks_apart(&step)? {
                by_table.entry(pick.table).or_default().push((rows.len(), pick.row));
                rows.push(TracedRow {
                    rank,
                    source: pick.table.source,
                    index: pick.number().filter(|_| !step.share.filler),
                    documents: Vec::new(),
                });
            }
        }
        for (id, samples) in by_table {
            let found = self.documents(id, &samples.iter().map(|(_, row)| *row).collect::<Vec<_>>(), detail)?;
            for ((at, _), documents) in samples.into_iter().zip(found) {
                rows[at].documents = documents;
            }
        }
        Ok(rows)
    }

    fn picks_apart(&self, step: &Step) -> Result<Vec<Pick>> {
        let supply = &self.course.supply;
        loop {
            let tables = match self.course.order.picks(step) {
                Ok(picks) => return Ok(picks),
                Err(Uncounted(tables)) => tables,
            };
            for id in tables {
                let samples = |table: &OpenTable| supply.samples_in(id, table);
                self.course
                    .count(id, || supply.splits[id.source].read(&*supply.feed, id, samples))?;
            }
        }
    }

    fn documents(&self, id: TableId, samples: &[u64], detail: Detail) -> Result<Vec<Vec<Document>>> {
        let supply = &self.course.supply;
        let split = &supply.splits[id.source];
        let tracer = Tracer {
            split,
            column: token_columns(&self.sources[id.source].recipe).next(),
            detail,
            shard: id.shard,
            file: split
                .piece(id.shard)
                .map_or(split.shard_name(id.shard), |piece| &piece.file),
            first_row: self.rows_before(id)?,
        };
        if tracer.column.is_none() && !split.is_filtered && detail == Detail::Places {
            return Ok(samples.iter().map(|sample| vec![tracer.unfiltered(*sample)]).collect());
        }
        let of_table = |table: &OpenTable| samples.iter().map(|sample| tracer.of_sample(table, *sample)).collect();
        split.read(&*supply.feed, id, of_table)
    }

    /// The rows in the earlier pieces of a shard's file.
    fn rows_before(&self, id: TableId) -> Result<u64> {
        let supply = &self.course.supply;
        let split = &supply.splits[id.source];
        let Some(piece) = split.piece(id.shard) else {
            return Ok(0);
        };
        if let Some(first_row) = piece.first_row {
            return Ok(first_row);
        }
        let is_of_file = |shard: &usize| split.piece(*shard).is_some_and(|other| other.file == piece.file);
        let rows = |shard| match split.file_rows(shard) {
            Some(rows) => Ok(rows),
            None => split.read(&*supply.feed, TableId { shard, ..id }, |open| {
                Ok(open.table.source_rows())
            }),
        };
        (0..id.shard).filter(is_of_file).map(rows).sum()
    }
}

impl Tracer<'_> {
    fn document(&self, row: u64) -> Document {
        Document {
            file: self.file.to_owned(),
            row: self.first_row + row,
            tokens: None,
            content: None,
        }
    }

    fn unfiltered(&self, sample: u64) -> Document {
        self.document(self.split.skipped_rows(self.shard) + sample)
    }

    fn of_sample(&self, open: &OpenTable, sample: u64) -> Result<Vec<Document>> {
        let mut found = Vec::new();
        open.index.try_each_piece(sample, |piece: Piece| -> Result<()> {
            let block = open.table.block(piece.block)?;
            let documents = self.column.as_ref().and_then(|column| Documents::of(&block, column));
            let rows = match &documents {
                Some(documents) if self.split.is_packed() => cut_by(&piece, documents, block.num_rows()),
                Some(documents) => vec![(piece.start, documents.lengths().nth(piece.start).map(|len| 0..len))],
                None => vec![(piece.start, None)],
            };
            for (row, tokens) in rows {
                let content = || match documents.as_ref().zip(tokens.clone()) {
                    Some((documents, tokens)) => Content::Ids(documents.ids(row)[tokens].to_vec()),
                    None => Content::Row(block.slice(row, 1)),
                };
                found.push(Document {
                    content: (self.detail == Detail::Contents).then(content),
                    tokens,
                    ..self.document(open.table.source_row(piece.block, row)?)
                });
            }
            Ok(())
        })?;
        Ok(found)
    }
}

/// The rows that a run of a block's tokens lies in, each with its own part of them.
fn cut_by(piece: &Piece, documents: &Documents, rows: usize) -> Vec<(usize, Option<Range<usize>>)> {
    let end = piece.start + piece.len;
    let whole = (0..rows).map(|row| (row, documents.tokens(row)));
    let touched = whole.take_while(|(_, tokens)| tokens.start < end);
    let parts = touched.filter_map(|(row, tokens)| {
        let part = tokens.start.max(piece.start) - tokens.start..tokens.end.min(end) - tokens.start;
        (!part.is_empty()).then_some((row, Some(part)))
    });
    parts.collect()
}
