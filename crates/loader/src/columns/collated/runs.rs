//! A batch's tokens as one line of documents and padding, from which each column is filled.

use std::ops::Range;

use arrow_array::cast::AsArray;
use bytemuck::cast_slice_mut;
use shardfeed_manifest::Side;

use crate::block::{Block, View};
use crate::columns::convert::Convert;
use crate::picked::Picked;

/// A document or the part of one that a sequence has, or else padding. It is never empty.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub len: usize,
    /// `None` for padding.
    pub ids: Option<&'a [u8]>,
    pub marks: Option<&'a [u8]>,
}

pub(super) struct Runs<'a> {
    pub all: Vec<Run<'a>>,
    /// The tokens of each sample.
    pub lengths: Vec<usize>,
}

impl<'a> Run<'a> {
    fn padding(len: usize) -> Option<Self> {
        (len > 0).then_some(Self {
            len,
            ids: None,
            marks: None,
        })
    }

    fn of(view: &'a View, tokens: Range<usize>) -> Self {
        Self {
            len: tokens.len(),
            ids: Some(&view.memory[tokens.start * view.stride..tokens.end * view.stride]),
            marks: view.marks.as_ref().map(|marks| &marks[tokens]),
        }
    }

    pub(super) fn widen(&self, padding: i64, out: &mut [i64]) {
        match self.ids {
            Some(ids) => Convert::Widen.run(&[ids], ids.len() / self.len, cast_slice_mut(out)),
            None => out.fill(padding),
        }
    }
}

impl<'a> Runs<'a> {
    /// Where samples are rows. An appended EOS is left out.
    pub(super) fn of_rows(rows: &'a Picked, input: usize) -> Self {
        let document = |(block, row): (&'a Block, usize)| {
            let view = &block.views[input];
            let offsets = view.array.as_list::<i32>().value_offsets();
            let appended = block.eos_appended.as_ref().is_some_and(|flags| flags.value(row));
            let [start, end] = [row, row + 1].map(|at| (offsets[at] - offsets[0]) as usize);
            Run::of(view, start..end - usize::from(appended))
        };
        let mut all: Vec<Run> = rows.rows().map(document).collect();
        let lengths = all.iter().map(|run| run.len).collect();
        all.retain(|run| run.len > 0);
        Self { all, lengths }
    }

    /// Where samples are sequences. A run ends with its document, and with its sequence.
    pub(super) fn of_sequences(rows: &'a Picked, input: usize) -> Self {
        let mut all = Vec::new();
        let mut sequences = rows.tokens.iter();
        let mut left = 0;
        for span in &rows.spans {
            let view = &span.block.views[input];
            let offsets = view.array.as_list::<i32>().value_offsets();
            let place = |offset: &i32| (offset - offsets[0]) as usize;
            let mut tokens = span.start..span.start + span.len;
            while !tokens.is_empty() {
                if left == 0 {
                    left = sequences.next().copied().unwrap_or(usize::MAX);
                }
                let next_document = place(&offsets[offsets.partition_point(|offset| place(offset) <= tokens.start)]);
                let end = tokens.end.min(next_document).min(tokens.start.saturating_add(left));
                all.push(Run::of(view, tokens.start..end));
                left -= end - tokens.start;
                tokens.start = end;
            }
        }
        Self {
            all,
            lengths: rows.tokens.clone(),
        }
    }

    pub(super) fn tokens(&self) -> usize {
        self.all.iter().map(|run| run.len).sum()
    }

    /// No sample may be longer than `width`.
    pub(super) fn pad_each(&mut self, width: usize, side: Side) {
        let mut runs = std::mem::take(&mut self.all).into_iter();
        for len in &self.lengths {
            let padding = Run::padding(width - len);
            self.all.extend(padding.filter(|_| side == Side::Left));
            let mut left = *len;
            while left > 0
                && let Some(run) = runs.next()
            {
                left -= run.len;
                self.all.push(run);
            }
            self.all.extend(padding.filter(|_| side == Side::Right));
        }
    }

    pub(super) fn pad_end(&mut self, multiple: usize) {
        let tokens = self.tokens();
        self.all
            .extend(Run::padding(tokens.next_multiple_of(multiple) - tokens));
    }

    /// Has `write` fill each run's part of `out`.
    pub(super) fn fill(&self, mut out: &mut [i64], write: impl Fn(&Run, &mut [i64])) {
        for run in &self.all {
            write(run, out.split_off_mut(..run.len).unwrap_or_default());
        }
    }
}
