//! Turns spans of a text into spans of its tokens, for an encoder that keeps no offsets.

use std::ops::Range;

/// Learns how many tokens come before each end of a span. That fails where one lies within a token.
pub(super) struct Edges {
    /// In bytes, in order.
    bounds: Vec<usize>,
    /// For the first of them, so far.
    tokens_before: Vec<usize>,
}

impl Edges {
    pub(super) fn new(spans: &[Range<usize>]) -> Self {
        Self {
            bounds: spans.iter().flat_map(|span| [span.start, span.end]).collect(),
            tokens_before: Vec::new(),
        }
    }

    /// The first bound that is not yet placed.
    pub(super) fn wanted(&self) -> Option<usize> {
        self.bounds.get(self.tokens_before.len()).copied()
    }

    /// So many tokens end at `byte`.
    pub(super) fn place(&mut self, byte: usize, tokens: usize) {
        while self.wanted() == Some(byte) {
            self.tokens_before.push(tokens);
        }
    }

    /// `None` unless all bounds are placed.
    pub(super) fn marks(&self, tokens: usize) -> Option<Vec<u8>> {
        let mut marks = vec![0; tokens];
        for [start, end] in self.tokens_before.as_chunks().0 {
            marks[*start..*end].fill(1);
        }
        self.wanted().is_none().then_some(marks)
    }
}
