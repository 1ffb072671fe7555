//! A shard's documents stay whole, and fill sequences of `seq_len` tokens as tightly as they can.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{BestFit, Fitted, Overlong, Recipe};
use shardfeed_table::{Excerpts, Loss, Table};

use super::index::SampleIndex;
use super::scheme::{Packing, ShardCounts};
use crate::stats::Notice;

pub(super) struct WholeDocuments {
    fit: BestFit,
    loss: Loss,
}

impl WholeDocuments {
    pub(super) fn new(fit: BestFit, recipe: &Recipe) -> Self {
        Self {
            fit,
            loss: Loss::of(recipe),
        }
    }
}

impl Packing for WholeDocuments {
    fn count(&self, shard: ShardCounts) -> Option<u64> {
        shard
            .packed
            .map(|packed| packed.sequences)
            .or((shard.rows == 0).then_some(0))
    }

    fn index(&self, table: &Table, skipped: ShardCounts, kept: ShardCounts) -> Result<SampleIndex> {
        let excerpts = Excerpts::of_table(table, skipped.rows..skipped.rows + kept.rows, self.fit, self.loss)?;
        Ok(SampleIndex::Listed(excerpts.pack(self.fit)))
    }

    fn best_fit(&self) -> Option<BestFit> {
        Some(self.fit)
    }

    fn describe(&self) -> String {
        format!("best_fit, overlong={}", self.fit.overlong.name())
    }

    fn sequence_length(&self) -> Option<usize> {
        Some(self.fit.seq_len as usize)
    }

    fn check(&self, shards: &[ShardCounts]) -> Result<Option<Notice>> {
        let total = |count: fn(Fitted) -> u64| shards.iter().filter_map(|shard| shard.packed).map(count).sum::<u64>();
        let overlong = total(|packed| packed.overlong);
        if overlong == 0 {
            return Ok(None);
        }
        let fate = match self.fit.overlong {
            Overlong::Truncate => "truncated",
            Overlong::Split => "split",
            Overlong::Drop => "dropped",
        };
        let documents: u64 = shards.iter().map(|shard| shard.rows).sum();
        let mut message = format!(
            "{overlong} of {documents} documents are longer than seq_len={}, and are {fate}",
            self.fit.seq_len
        );
        if let without_loss @ 1.. = total(|packed| packed.without_loss) {
            message += &format!("; {without_loss} of them then have no token with loss, and are left out");
        }
        if total(|packed| packed.sequences) == 0 {
            return Err(Error::usage(message).with_hint("raise seq_len, for nothing is left"));
        }
        Ok(Some(Notice::Warning(message)))
    }
}
