//! A shard's documents are joined, and cut into sequences of `seq_len` tokens. Its tail is left out, or padded.

use shardfeed_error::{Error, Result};
use shardfeed_table::Table;

use super::index::SampleIndex;
use super::scheme::{Packing, ShardCounts};
use crate::stats::Notice;

pub(super) struct Concatenated {
    pub seq_len: u64,
    pub pads_tail: bool,
}

impl Packing for Concatenated {
    fn count(&self, shard: ShardCounts) -> Option<u64> {
        let tokens = shard.tokens.unwrap_or(0);
        Some(if self.pads_tail {
            tokens.div_ceil(self.seq_len)
        } else {
            tokens / self.seq_len
        })
    }

    fn index(&self, table: &Table, skipped: ShardCounts, kept: ShardCounts) -> Result<SampleIndex> {
        let first = skipped.tokens.unwrap_or(0);
        let blocks = table.block_sizes().map(|(_, tokens)| tokens);
        Ok(SampleIndex::evenly(
            blocks,
            first..first + kept.tokens.unwrap_or(0),
            self.seq_len as usize,
        ))
    }

    fn describe(&self) -> String {
        if self.pads_tail { "tail=pad" } else { "" }.to_owned()
    }

    fn sequence_length(&self) -> Option<usize> {
        Some(self.seq_len as usize)
    }

    fn check(&self, shards: &[ShardCounts]) -> Result<Option<Notice>> {
        if self.pads_tail {
            return Ok(None);
        }
        let seq_len = self.seq_len;
        let each = || shards.iter().filter_map(|shard| shard.tokens);
        let tokens: u64 = each().sum();
        let lost: u64 = each().map(|tokens| tokens % seq_len).sum();
        if tokens > 0 && lost == tokens {
            return Err(Error::usage(format!(
                "no shard has {seq_len} tokens, and a sequence never spans shards"
            ))
            .with_hint("lower seq_len, or join the shards into larger files"));
        }
        Ok((lost > tokens / 100).then(|| {
            Notice::Warning(format!(
                "packing leaves out {:.1}% of the tokens, in the tails of shards that are shorter than \
                 seq_len={seq_len}; larger shards or a smaller seq_len lose less",
                100.0 * lost as f64 / tokens as f64
            ))
        }))
    }
}
