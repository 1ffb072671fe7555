//! Counts splits, and collects what was guessed on the way.

use std::collections::BTreeMap;
use std::sync::Arc;

use shardfeed_error::Result;
use shardfeed_fetch::SourceFile;
use shardfeed_manifest::{Decision, Manifest, Split, some_of};
use shardfeed_store::Eviction;

use super::dataset::DatasetState;
use crate::shard::{Goal, Shard, ShardInfo, ShardTask};

#[derive(Default)]
pub(crate) struct Counted {
    pub splits: BTreeMap<String, Split>,
    pub decisions: Vec<Decision>,
}

impl DatasetState {
    /// A manifest of one split, with its counts, under the name that it is `asked` for by.
    pub(super) fn split(&self, asked: &str, eviction: Eviction) -> Result<Arc<Manifest>> {
        let resolved = self.resolved()?;
        let name = resolved.find_split(asked)?;
        let answer = self.splits.lock().entry(asked.to_owned()).or_default().clone();
        let count = || {
            let task = ShardTask {
                eviction,
                ..ShardTask::new(Goal::Counts)
            };
            let split = match resolved.counted(name) {
                Some(split) => split,
                None => self
                    .count_aloud(&[(name, resolved.shard_count(name)?)], task)?
                    .remove(name)
                    .unwrap_or_default(),
            };
            let manifest = resolved.manifest([(asked.to_owned(), split)]);
            self.require_columns(&manifest, self.columns_in_options())?;
            Ok(Arc::new(manifest))
        };
        answer.get_or_init(count).clone()
    }

    /// The same with no counts, unless the source is a manifest that has them.
    pub(super) fn listed_split(&self, asked: &str) -> Result<Arc<Manifest>> {
        let resolved = self.resolved()?;
        let name = resolved.find_split(asked)?;
        self.tell(&resolved.listing.decisions);
        let listed = || Split {
            files: resolved.listing.splits[name]
                .iter()
                .map(SourceFile::listed_entry)
                .collect(),
            ..Split::default()
        };
        let split = resolved.counted(name).unwrap_or_else(listed);
        Ok(Arc::new(resolved.manifest([(asked.to_owned(), split)])))
    }

    /// Prepares the first so many shards of each split.
    pub(crate) fn count(&self, wanted: &[(&str, usize)], task: ShardTask) -> Result<Counted> {
        let resolved = self.resolved()?;
        let first_shards = |split: &str, count| {
            (0..count)
                .map(|index| resolved.shard(split, index))
                .collect::<Result<_>>()
        };
        let groups: Vec<Vec<Shard>> = wanted
            .iter()
            .map(|(split, count)| first_shards(split, *count))
            .collect::<Result<_>>()?;
        let mut all_info = self.prepare_shards(&groups.concat(), task)?.into_iter();
        let mut counted = Counted::default();
        let mut guesses: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for ((name, _), shards) in wanted.iter().zip(&groups) {
            let mut info: Vec<ShardInfo> = all_info.by_ref().take(shards.len()).collect();
            let mut split = resolved.assemble(name, &info);
            // Only all the shards together show that no one type holds a column.
            let mixed = resolved.settle_mixed_columns(name, &split);
            if shards.iter().any(|shard| shard.mixed_columns != mixed) {
                counted.decisions.extend(describe_mixed(&split));
                info = self.prepare_shards(&first_shards(name, shards.len())?, task)?;
                split = resolved.assemble(name, &info);
            }
            for (shard, info) in shards.iter().zip(info) {
                for guess in info.counts.into_iter().flat_map(|counts| counts.guesses) {
                    guesses.entry(guess).or_default().push(&shard.data.name);
                }
            }
            if split.rows == Some(0)
                && !resolved.recipe.choice.is_empty()
                && shards.len() == resolved.shard_count(name)?
            {
                counted.decisions.push(Decision::unexpected(format!(
                    "where or holdout leaves no row in the split `{name}`"
                )));
            }
            counted.splits.insert((*name).to_owned(), split);
        }
        let of_files = |(guess, files): (String, Vec<&str>)| Some(format!("{}: {guess}", some_of(files)?));
        counted
            .decisions
            .extend(guesses.into_iter().filter_map(of_files).map(Decision::unexpected));
        Ok(counted)
    }

    /// As [`DatasetState::count`], and warns of whatever the user may not expect.
    pub(crate) fn count_aloud(&self, wanted: &[(&str, usize)], task: ShardTask) -> Result<BTreeMap<String, Split>> {
        self.tell(&self.resolved()?.listing.decisions);
        let counted = self.count(wanted, task)?;
        self.tell(&counted.decisions);
        Ok(counted.splits)
    }

    pub(crate) fn tell(&self, decisions: &[Decision]) {
        for decision in decisions.iter().filter(|decision| !decision.is_plain) {
            if self.told.lock().insert(decision.text.clone()) {
                tracing::warn!("{}", decision.text);
            }
        }
    }
}

fn describe_mixed(split: &Split) -> impl Iterator<Item = Decision> {
    split.schema.iter().flatten().filter_map(|column| column.describe_clash()).map(|clash| {
        Decision::unexpected(format!(
            "{clash}, so its values come as they are written; --json-columns says so, and saves reading the files twice"
        ))
    })
}
