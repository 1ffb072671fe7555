//! What commands show of a mixture's sources: how large each is, and the text of its ids.

use shardfeed_decode::spell;
use shardfeed_error::Result;
use shardfeed_manifest::Split;

use crate::engine::Dataset;
use crate::shard::{Goal, ShardTask};

/// A source up to this size is counted in full.
const SMALL_SOURCE: u64 = 256 << 20;
const GUESSED_SIZE: u64 = 64 << 20;

pub struct Size {
    pub shards: usize,
    /// The counts of all shards, or of the first alone.
    pub seen: Split,
    /// How many times as large the whole is, going by the files' sizes. `None` if all was seen.
    pub scale: Option<f64>,
}

impl Dataset {
    /// It fetches nothing if a manifest has the counts.
    pub fn size_of(&self, split: &str) -> Result<Size> {
        let state = self.state();
        let resolved = state.resolved()?;
        let name = resolved.find_split(split)?;
        let shards = resolved.shards_of(name)?;
        let bytes = shards.iter().map(|shard| shard.data.size.unwrap_or(GUESSED_SIZE));
        let all = bytes.clone().fold(0, u64::saturating_add);
        let known = resolved.counted(name);
        let is_whole = known.is_some() || all <= SMALL_SOURCE || shards.len() < 2;
        let count = || {
            let wanted = [(name, if is_whole { shards.len() } else { 1 })];
            let counted = state.count_aloud(&wanted, ShardTask::new(Goal::Counts));
            counted.map(|mut splits| splits.remove(name).unwrap_or_default())
        };
        Ok(Size {
            shards: shards.len(),
            seen: known.map_or_else(count, Ok)?,
            scale: (!is_whole).then(|| all as f64 / bytes.take(1).sum::<u64>().max(1) as f64),
        })
    }

    /// The text of each run of ids. `None` without a tokenizer.
    pub fn spell(&self, runs: &[&[u32]]) -> Result<Option<Vec<String>>> {
        let state = self.state();
        let Some(tokenizer) = &state.resolved()?.tokenizer else {
            return Ok(None);
        };
        spell(&tokenizer.json(state.context(), state.spec(), state.cancel())?, runs).map(Some)
    }
}
