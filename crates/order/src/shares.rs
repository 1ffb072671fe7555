//! Which source each draw is from, under one set of weights.
//!
//! The sources are the leaves of a balanced tree. Of the first `t` draws that reach a node, the nearest whole number
//! to `t` times its left side's share goes left. So any draw is computed directly, and a source's count is never off by
//! more than half a sample for each level.

use std::ops::Range;

use crate::running_totals;

/// A source's `slot` is its place among those that have a weight.
#[derive(Debug, Clone)]
pub(crate) struct Shares {
    pub sources: Vec<usize>,
    /// The sum of the weights before each slot, and then of all.
    totals: Vec<u64>,
}

struct Node {
    middle: usize,
    left: u128,
    all: u128,
}

impl Node {
    fn owed(&self, draws: u128) -> u128 {
        draws * self.left + self.all / 2
    }
}

impl Shares {
    /// At least one of `parts` is above 0.
    pub(crate) fn new(parts: &[u64]) -> Self {
        let sources: Vec<usize> = (0..parts.len()).filter(|source| parts[*source] > 0).collect();
        Self {
            totals: running_totals(sources.iter().map(|source| parts[*source])),
            sources,
        }
    }

    fn node(&self, slots: &Range<usize>) -> Option<Node> {
        let middle = slots.start.midpoint(slots.end);
        let weight_to = |end: usize| u128::from(self.totals[end] - self.totals[slots.start]);
        (slots.len() > 1).then(|| Node {
            middle,
            left: weight_to(middle),
            all: weight_to(slots.end),
        })
    }

    /// How many of the first `draws` each slot gets.
    pub(crate) fn counts(&self, draws: u128) -> Vec<u128> {
        let mut counts = Vec::with_capacity(self.sources.len());
        self.count(0..self.sources.len(), draws, &mut counts);
        counts
    }

    fn count(&self, slots: Range<usize>, draws: u128, counts: &mut Vec<u128>) {
        let Some(node) = self.node(&slots) else {
            return counts.push(draws);
        };
        let went_left = node.owed(draws) / node.all;
        self.count(slots.start..node.middle, went_left, counts);
        self.count(node.middle..slots.end, draws - went_left, counts);
    }

    /// The fewest draws of which a slot gets `count`, which is above 0.
    pub(crate) fn draws_until(&self, slot: usize, count: u128) -> u128 {
        self.until(0..self.sources.len(), slot, count)
    }

    fn until(&self, slots: Range<usize>, slot: usize, count: u128) -> u128 {
        let Some(Node { middle, left, all }) = self.node(&slots) else {
            return count;
        };
        if slot < middle {
            (self.until(slots.start..middle, slot, count) * all - all / 2).div_ceil(left)
        } else {
            ((self.until(middle..slots.end, slot, count) - 1) * all + all / 2) / (all - left) + 1
        }
    }

    /// Shares out `places`, which are consecutive draws from `first` on. `each` gets a slot, its draws before these,
    /// and its places.
    pub(crate) fn deal(&self, first: u128, places: Vec<usize>, each: &mut impl FnMut(usize, u128, Vec<usize>)) {
        self.deal_among(0..self.sources.len(), first, places, each);
    }

    fn deal_among(
        &self,
        slots: Range<usize>,
        first: u128,
        mut places: Vec<usize>,
        each: &mut impl FnMut(usize, u128, Vec<usize>),
    ) {
        if places.is_empty() {
            return;
        }
        let Some(node) = self.node(&slots) else {
            return each(slots.start, first, places);
        };
        let Node { middle, left, all } = node;
        let went_left = node.owed(first) / all;
        let mut rest = node.owed(first) % all;
        let mut to_left = Vec::with_capacity(places.len());
        to_left.extend(places.extract_if(.., |_| {
            let is_due = rest + left >= all;
            rest = rest + left - if is_due { all } else { 0 };
            is_due
        }));
        self.deal_among(slots.start..middle, went_left, to_left, each);
        self.deal_among(middle..slots.end, first - went_left, places, each);
    }
}
