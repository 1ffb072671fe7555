//! What a post-processor puts around one text or two, and how they are cut to fit in with it.

use std::ops::Range;

use shardfeed_manifest::{Side, Truncated, Tuning};

use super::marked::Marked;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::stages) enum Texts {
    One,
    Pair,
}

/// In the order in which they come.
pub(in crate::stages) struct Frame(pub Vec<Slot>);

pub(in crate::stages) struct Slot {
    pub content: Content,
    pub type_id: u8,
}

pub(in crate::stages) enum Content {
    Id(u32),
    /// The first or the second.
    Text(usize),
}

impl Frame {
    pub(super) fn added(&self) -> usize {
        self.0
            .iter()
            .filter(|slot| matches!(slot.content, Content::Id(_)))
            .count()
    }

    /// The marks are type ids.
    pub(super) fn fill(&self, texts: [&[u32]; 2], out: &mut Marked) {
        out.ids.clear();
        out.marks.clear();
        for slot in &self.0 {
            match slot.content {
                Content::Id(id) => out.ids.push(id),
                Content::Text(at) => out.ids.extend(texts[at]),
            }
            out.marks.resize(out.ids.len(), slot.type_id);
        }
    }
}

/// transformers' `truncation=True`.
pub(in crate::stages) struct Truncation {
    most: usize,
    side: Side,
    added: usize,
    pub counts: Truncated,
}

impl Truncation {
    /// It leaves room for the ids that will be `added`.
    pub(in crate::stages) fn new(tuning: &Tuning, added: usize) -> Self {
        Self {
            most: tuning.max_length.map_or(usize::MAX, |most| most as usize) - added,
            side: tuning.truncation_side.unwrap_or_default(),
            added,
            counts: Truncated::default(),
        }
    }

    /// What stays of two texts. The longer is cut first, and the second keeps an odd token unless it is shorter.
    pub(in crate::stages) fn keep(&mut self, lengths: [usize; 2]) -> [Range<usize>; 2] {
        let [first, second] = lengths;
        let shorter = first.min(second).min(self.most / 2);
        let longer = first.max(second).min(self.most - shorter);
        let kept = if first > second {
            [longer, shorter]
        } else {
            [shorter, longer]
        };
        let cut = first + second - shorter - longer;
        self.counts.cut.add(u64::from(cut > 0), cut as u64);
        self.counts.all.add(1, (first + second + self.added) as u64);
        [0, 1].map(|at| match self.side {
            Side::Right => 0..kept[at],
            Side::Left => lengths[at] - kept[at]..lengths[at],
        })
    }
}
