//! Cuts an epoch's positions into steps, and each step into the ranks' slices.

use std::ops::Range;

use shardfeed_error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Steps {
    samples: u64,
    batch_size: u64,
    rank: u64,
    world_size: u64,
    drop_last: bool,
}

/// One rank's part of one step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub positions: Range<u64>,
    /// The rank had nothing left, and repeats the step's first position.
    pub filler: bool,
    /// Where the next step starts.
    pub next_offset: u64,
}

impl Steps {
    pub fn new(samples: u64, batch_size: u64, rank: u64, world_size: u64, drop_last: bool) -> Result<Self> {
        if rank >= world_size {
            return Err(Error::usage(format!(
                "rank {rank} is not in a world of size {world_size}"
            )));
        }
        let global = batch_size
            .checked_mul(world_size)
            .filter(|global| *global > 0)
            .ok_or_else(|| {
                Error::usage(format!(
                    "a batch size of {batch_size} on {world_size} ranks is not a usable global batch"
                ))
            })?;
        if drop_last && samples < global {
            let message = format!(
                "drop_last=True leaves no step: {samples} samples are fewer than {batch_size} × {world_size} ranks"
            );
            return Err(Error::usage(message).with_hint("lower batch_size, or set drop_last=False"));
        }
        Ok(Self {
            samples,
            batch_size,
            rank,
            world_size,
            drop_last,
        })
    }

    pub fn global_batch(&self) -> u64 {
        self.batch_size * self.world_size
    }

    /// How many steps are left of an epoch at `offset`. All ranks get the same answer.
    pub fn remaining(&self, offset: u64) -> u64 {
        let left = self.samples.saturating_sub(offset);
        if self.drop_last {
            left / self.global_batch()
        } else {
            left.div_ceil(self.global_batch())
        }
    }

    /// This rank's part of the step that starts at `offset`, or `None` at the end of the epoch.
    pub fn share(&self, offset: u64) -> Option<Share> {
        if self.remaining(offset) == 0 {
            return None;
        }
        let rows = (self.samples - offset).min(self.global_batch());
        let own = spread(rows, self.world_size, self.rank);
        let positions = if own.is_empty() {
            offset..offset + 1
        } else {
            offset + own.start..offset + own.end
        };
        Some(Share {
            positions,
            filler: own.is_empty(),
            next_offset: offset + rows,
        })
    }

    /// The steps of an epoch that has only so many samples.
    #[must_use]
    pub fn of_samples(self, samples: u64) -> Self {
        Self { samples, ..self }
    }

    pub fn world_size(&self) -> u64 {
        self.world_size
    }

    /// The same steps as another rank takes them.
    #[must_use]
    pub fn of_rank(self, rank: u64) -> Self {
        Self {
            rank: rank.min(self.world_size - 1),
            ..self
        }
    }
}

/// One of `parts` contiguous runs of `0..len`. The first ones take the odd rows.
pub(crate) fn spread(len: u64, parts: u64, part: u64) -> Range<u64> {
    let start_of = |part: u64| part * (len / parts) + part.min(len % parts);
    start_of(part)..start_of(part + 1)
}
