//! The samples of a batch, as a column's op sees them.

use shardfeed_order::{Pick, Step};

use crate::block::{Block, Span};
use crate::crew::Crew;

/// What decides a batch besides its samples. The default is for samples that are read apart from any epoch.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Occasion<'a> {
    pub epoch: u64,
    pub filler: bool,
    /// Rows that a device has refused to decode.
    pub on_cpu: &'a [usize],
}

impl Occasion<'_> {
    pub(crate) fn of(step: &Step) -> Self {
        Self {
            epoch: step.position.epoch,
            filler: step.share.filler,
            on_cpu: &[],
        }
    }
}

pub(crate) struct Picked<'a> {
    pub picks: &'a [Pick],
    pub spans: Vec<Span<'a>>,
    /// Of each sample, where some op has to know where a sequence ends.
    pub tokens: Vec<usize>,
    pub occasion: Occasion<'a>,
    pub crew: &'a Crew,
    pub names: &'a dyn Names,
}

/// What a message calls a sample's file, and its row there.
pub(crate) trait Names: Sync {
    fn file(&self, pick: &Pick) -> &str;
    fn row(&self, pick: &Pick) -> String;
}

/// What keys a sample's random draws, besides the seed and the epoch.
#[derive(Debug, Clone, Copy)]
pub struct SampleKey {
    pub source: usize,
    pub sample: u64,
    pub repeat: u64,
}

impl From<&Pick> for SampleKey {
    fn from(pick: &Pick) -> Self {
        Self {
            source: pick.table.source,
            sample: pick.sample,
            repeat: pick.repeat,
        }
    }
}

impl Picked<'_> {
    pub(crate) fn len(&self) -> usize {
        self.picks.len()
    }

    /// Each sample's block and its row there, where samples are rows.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&Block, usize)> {
        self.spans
            .iter()
            .flat_map(|span| (span.start..span.start + span.len).map(|row| (span.block, row)))
    }
}
