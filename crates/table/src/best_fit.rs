//! Packs a shard's documents whole, by best-fit decreasing. Loader states depend on its every choice.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use arrow_array::RecordBatch;
use shardfeed_error::Result;
use shardfeed_manifest::{BestFit, Fitted, Overlong};

use crate::documents::Documents;
use crate::names::TOKENS;
use crate::read::Table;

/// A document, or a part of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Excerpt {
    pub block: u32,
    /// Among the block's tokens.
    pub start: u32,
    pub len: u32,
}

/// What is to be packed.
#[derive(Debug, Default)]
pub struct Excerpts {
    all: Vec<Excerpt>,
    counts: Fitted,
}

/// The excerpts of each sequence.
#[derive(Debug)]
pub struct Sequences {
    excerpts: Vec<Excerpt>,
    /// Each sequence's first, and then their number.
    starts: Vec<usize>,
    pub counts: Fitted,
}

/// Whether a table's marks say which tokens carry loss.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Everywhere,
    Marked,
}

impl Excerpts {
    pub fn of_table(table: &Table, rows: Range<u64>, fit: BestFit, loss: Loss) -> Result<Self> {
        let mut excerpts = Self::default();
        let mut first = 0;
        for (at, (len, _)) in table.block_sizes().enumerate() {
            let within = |row: u64| row.saturating_sub(first).min(len) as usize;
            let own = within(rows.start)..within(rows.end);
            if !own.is_empty() {
                excerpts.add(&table.block(at)?, at, own, fit, loss);
            }
            first += len;
        }
        Ok(excerpts)
    }

    pub fn add(&mut self, block: &RecordBatch, number: usize, rows: Range<usize>, fit: BestFit, loss: Loss) {
        let Some(documents) = Documents::of(block, TOKENS) else {
            return;
        };
        let seq_len = fit.seq_len as usize;
        // Nothing predicts an excerpt's first token.
        let has_loss = |part: &Range<usize>| {
            let marks = documents.marks(part.start + 1..part.end);
            loss == Loss::Everywhere || marks.is_some_and(|marks| marks.contains(&1))
        };
        for row in rows {
            let whole = documents.tokens(row);
            let is_overlong = whole.len() > seq_len;
            let parts = match fit.overlong {
                Overlong::Split => usize::MAX,
                Overlong::Drop if is_overlong => 0,
                Overlong::Drop | Overlong::Truncate => 1,
            };
            let before = self.all.len();
            let starts = whole.clone().step_by(seq_len).take(parts);
            let kept = starts
                .map(|start| start..whole.end.min(start + seq_len))
                .filter(|part| !is_overlong || has_loss(part));
            self.all.extend(kept.map(|part| Excerpt {
                block: number as u32,
                start: part.start as u32,
                len: part.len() as u32,
            }));
            self.counts.overlong += u64::from(is_overlong);
            self.counts.without_loss += u64::from(is_overlong && parts > 0 && self.all.len() == before);
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.all.append(&mut later.all);
        self.counts.overlong += later.counts.overlong;
        self.counts.without_loss += later.counts.without_loss;
    }

    /// Longest first, each goes where it leaves the least room. The sequences are in the order of their longest.
    pub fn pack(mut self, fit: BestFit) -> Sequences {
        self.all.sort_by_key(|excerpt| Reverse(excerpt.len));
        // A sequence is known by where its longest excerpt lies.
        let mut by_room: BTreeMap<u32, VecDeque<(u32, u32)>> = BTreeMap::new();
        let mut placed = Vec::with_capacity(self.all.len());
        let mut sequences = 0;
        for excerpt in self.all {
            let tightest = by_room.range_mut(excerpt.len..).next();
            let open = tightest.and_then(|(room, open)| Some((*room, open.pop_front()?, open.is_empty())));
            let (room, sequence) = match open {
                Some((room, sequence, was_last)) => {
                    if was_last {
                        by_room.remove(&room);
                    }
                    (room, sequence)
                }
                None => {
                    sequences += 1;
                    (fit.seq_len, (excerpt.block, excerpt.start))
                }
            };
            if room > excerpt.len {
                by_room.entry(room - excerpt.len).or_default().push_back(sequence);
            }
            placed.push((sequence, excerpt));
        }
        placed.sort_by_key(|(sequence, _)| *sequence);
        let mut starts = vec![0];
        for members in placed.chunk_by(|a, b| a.0 == b.0) {
            starts.push(starts[starts.len() - 1] + members.len());
        }
        Sequences {
            excerpts: placed.into_iter().map(|(_, excerpt)| excerpt).collect(),
            starts,
            counts: Fitted {
                sequences,
                ..self.counts
            },
        }
    }
}

impl Sequences {
    pub fn get(&self, sequence: usize) -> &[Excerpt] {
        &self.excerpts[self.starts[sequence]..self.starts[sequence + 1]]
    }
}

impl Loss {
    pub fn of(recipe: &shardfeed_manifest::Recipe) -> Self {
        recipe.task().map_or(Self::Everywhere, |_| Self::Marked)
    }
}
