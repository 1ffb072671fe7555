//! The samples of a batch, as a column's op sees them.

use crate::block::{Block, Span};
use crate::crew::Crew;

/// A sample of a batch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pick {
    /// A place in the gatherer's datasets.
    pub source: usize,
    pub shard: usize,
    /// The sample's number in its shard: a row, or a packed sequence.
    pub row: u64,
    /// The sample's number in its split.
    pub sample: u64,
}

/// What decides a batch besides its samples. The default is for samples that are read apart from any epoch.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Occasion<'a> {
    pub epoch: u64,
    pub filler: bool,
    /// Rows that a device has refused to decode.
    pub on_cpu: &'a [usize],
}

pub(crate) struct Picked<'a> {
    pub picks: &'a [Pick],
    pub spans: Vec<Span<'a>>,
    pub occasion: Occasion<'a>,
    pub crew: &'a Crew,
    pub shard_name: &'a (dyn Fn(&Pick) -> String + Sync),
}

impl Picked<'_> {
    pub(crate) fn len(&self) -> usize {
        self.picks.len()
    }

    /// Each sample's block and its row there, where samples are rows.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&Block, usize)> {
        self.spans.iter().flat_map(|span| (span.start..span.start + span.len).map(|row| (span.block, row)))
    }
}
