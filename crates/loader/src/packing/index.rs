//! Where the samples of one table lie. It counts in units, which are rows or tokens.

use std::ops::Range;

use shardfeed_manifest::Fitted;
use shardfeed_order::{locate, running_totals};
use shardfeed_table::Sequences;

/// As many as are read at once where they lie in no order.
const LISTED_AT_ONCE: u64 = 256;

#[derive(Debug)]
pub(crate) enum SampleIndex {
    Even(Even),
    Listed(Sequences),
}

/// Samples of one length, one after the other. The last may be short.
#[derive(Debug)]
pub(crate) struct Even {
    /// The first unit of each block, and then the total.
    starts: Vec<u64>,
    units: Range<u64>,
    units_in_a_sample: u64,
}

/// Neighbouring units of one block.
pub(crate) struct Piece {
    pub block: usize,
    pub start: usize,
    pub len: usize,
}

impl Even {
    #[inline]
    fn units_of(&self, sample: u64) -> Range<u64> {
        let first = self.units.start + sample * self.units_in_a_sample;
        first..self.units.end.min(first + self.units_in_a_sample)
    }
}

impl SampleIndex {
    pub(super) fn evenly(blocks: impl Iterator<Item = u64>, units: Range<u64>, units_in_a_sample: usize) -> Self {
        Self::Even(Even {
            starts: running_totals(blocks),
            units,
            units_in_a_sample: units_in_a_sample as u64,
        })
    }

    pub(crate) fn packed(&self) -> Option<Fitted> {
        match self {
            Self::Even(_) => None,
            Self::Listed(sequences) => Some(sequences.counts),
        }
    }

    /// How many samples, from this one on, start in its block.
    pub(crate) fn left_in_block(&self, sample: u64) -> u64 {
        let Self::Even(even) = self else {
            return LISTED_AT_ONCE;
        };
        let unit = even.units_of(sample).start;
        (even.starts[locate(&even.starts, unit).0 + 1] - unit).div_ceil(even.units_in_a_sample)
    }

    pub(crate) fn units_in(&self, sample: u64) -> usize {
        match self {
            Self::Even(even) => even.units_of(sample).count(),
            Self::Listed(sequences) => sequences.get(sample as usize).iter().map(|it| it.len as usize).sum(),
        }
    }

    pub(crate) fn first_piece(&self, sample: u64) -> Option<Piece> {
        self.try_each_piece(sample, Err).err()
    }

    #[inline]
    pub(crate) fn try_each_piece<E>(&self, sample: u64, mut each: impl FnMut(Piece) -> Result<(), E>) -> Result<(), E> {
        let even = match self {
            Self::Even(even) => even,
            Self::Listed(sequences) => {
                return sequences.get(sample as usize).iter().try_for_each(|excerpt| {
                    each(Piece {
                        block: excerpt.block as usize,
                        start: excerpt.start as usize,
                        len: excerpt.len as usize,
                    })
                });
            }
        };
        let units = even.units_of(sample);
        let mut left = units.end - units.start;
        let (mut block, mut start) = locate(&even.starts, units.start);
        while left > 0 {
            let len = left.min(even.starts[block + 1] - even.starts[block] - start);
            each(Piece {
                block,
                start: start as usize,
                len: len as usize,
            })?;
            block += 1;
            start = 0;
            left -= len;
        }
        Ok(())
    }
}
