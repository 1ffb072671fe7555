//! A look at a dataset that prepares no more of it than is cheap.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Decision, Manifest, Split};
use shardfeed_store::Verify;
use shardfeed_table::Table;

use super::token_preview::TokenPreview;
use crate::engine::{Dataset, DatasetState};
use crate::shard::{Goal, RoomWait, Shard, ShardTask};

/// A split up to this size is counted in full.
const SMALL_SPLIT: u64 = 1 << 30;
const GUESSED_SIZE: u64 = 64 << 20;

pub struct Preview {
    pub name: String,
    pub shards: usize,
    /// Where the source says it.
    pub bytes: Option<u64>,
    /// The counts and schema of all shards, or of the first alone.
    pub seen: Split,
    /// The first table that has rows.
    pub table: Option<Table>,
    /// What that table's tokens are like.
    pub tokens: Option<TokenPreview>,
}

pub struct Inspection {
    /// It has no splits.
    pub manifest: Manifest,
    pub previews: Vec<Preview>,
    pub decisions: Vec<Decision>,
}

impl Dataset {
    pub fn preview(&self) -> Result<Inspection> {
        let state = self.state();
        let resolved = self.state().resolved()?;
        let mut decisions = resolved.listing.decisions.clone();
        let previews = resolved.split_names().map(|name| {
            let shards = resolved.shards_of(name)?;
            let files = &resolved.listing.splits[name];
            let guessed = files
                .iter()
                .map(|file| file.size.unwrap_or(GUESSED_SIZE))
                .fold(0, u64::saturating_add);
            let to_count = if guessed <= SMALL_SPLIT { shards.len() } else { 1 };
            let seen = match resolved.counted(name) {
                Some(split) => split,
                None => {
                    let mut counted = state.count(&[(name, to_count)], ShardTask::new(Goal::Counts))?;
                    decisions.append(&mut counted.decisions);
                    counted.splits.remove(name).unwrap_or_default()
                }
            };
            let sizes = if seen.files.len() == files.len() {
                seen.files.iter().map(|file| Some(file.size)).collect()
            } else {
                files.iter().map(|file| file.size).collect::<Vec<_>>()
            };
            let first = seen
                .shards()
                .iter()
                .position(|shard| seen.files[shard.data].rows > Some(0));
            let table = first
                .map(|index| state.map_first_block(resolved.shard(name, index)?))
                .transpose()?;
            Ok(Preview {
                name: name.clone(),
                shards: shards.len(),
                bytes: sizes.into_iter().sum(),
                seen,
                tokens: table.as_ref().map_or(Ok(None), |table| state.preview_tokens(table))?,
                table,
            })
        });
        let previews = previews.collect::<Result<_>>();
        // What was left out or guessed may be the very cause of an error.
        state.tell(&decisions);
        Ok(Inspection {
            manifest: resolved.manifest([]),
            previews: previews?,
            decisions,
        })
    }
}

impl DatasetState {
    fn map_first_block(&self, shard: Shard) -> Result<Table> {
        let map = |verify| -> Result<Result<Table>> {
            let outcome = self
                .preparer
                .run(shard, ShardTask::to_map(RoomWait::Rank, verify), self.cancel())?;
            let found = outcome.table.ok_or_else(|| Error::panicked("mapping a table"))?;
            Ok(Table::map(&found.file, found.key).and_then(|table| table.block(0).map(|_| table)))
        };
        map(Verify::IfChanged)?.or_else(|_| map(Verify::Rehash)?)
    }
}
