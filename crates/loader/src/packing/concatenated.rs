//! A shard's documents are joined, and cut into sequences of `seq_len` tokens. Its tail is left out.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::Recipe;
use shardfeed_table::Table;

use super::scheme::{Packing, SampleIndex, ShardCounts};
use crate::stats::Notice;

pub(super) struct Concatenated {
    seq_len: u64,
}

impl Concatenated {
    pub(super) fn new(seq_len: u64, recipe: &Recipe) -> Result<Self> {
        if !(1..=i32::MAX as u64).contains(&seq_len) {
            return Err(Error::usage(format!(
                "seq_len must be from 1 to {}, not {seq_len}",
                i32::MAX
            )));
        }
        match &recipe.tokenizer {
            None => Err(Error::usage("seq_len packs tokens, and this dataset has no tokenizer")
                .with_hint("pass tokenizer=NAME, or prefetch it with --tokenizer")),
            Some(tokenizer) if tokenizer.eos_id.is_none() => Err(Error::usage(
                "packing ends each document with EOS, and the tokenizer's config names none",
            )
            .with_hint("pass eos_id=N, or prefetch it with --eos-id")),
            Some(_) => Ok(Self { seq_len }),
        }
    }
}

impl Packing for Concatenated {
    fn count(&self, shard: ShardCounts) -> u64 {
        shard.tokens.unwrap_or(0) / self.seq_len
    }

    fn index(&self, table: &Table, skipped: ShardCounts) -> SampleIndex {
        SampleIndex::evenly(
            table.block_sizes().map(|(_, tokens)| tokens),
            skipped.tokens.unwrap_or(0),
            self.seq_len as usize,
        )
    }

    fn sequence_length(&self) -> Option<usize> {
        Some(self.seq_len as usize)
    }

    fn check(&self, shards: &[ShardCounts]) -> Result<Option<Notice>> {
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
