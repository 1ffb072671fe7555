//! Counts splits, and collects what was guessed on the way.

use std::collections::BTreeMap;

use shardfeed_error::Result;
use shardfeed_manifest::{Decision, Split, some_of};

use crate::dataset::{Errand, Shared};
use crate::plan::{Facts, Shard};

#[derive(Default)]
pub(crate) struct Counted {
    pub splits: BTreeMap<String, Split>,
    pub decisions: Vec<Decision>,
}

impl Shared {
    /// Prepares the first so many shards of each split.
    pub(crate) fn count(&self, wanted: &[(&str, usize)], errand: Errand) -> Result<Counted> {
        let plan = self.plan()?;
        let first_shards = |split: &str, count| (0..count).map(|index| plan.shard(split, index)).collect::<Result<_>>();
        let groups: Vec<Vec<Shard>> =
            wanted.iter().map(|(split, count)| first_shards(split, *count)).collect::<Result<_>>()?;
        let mut all_facts = self.prepare_shards(&groups.concat(), errand)?.into_iter();
        let mut counted = Counted::default();
        let mut guesses: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for ((name, _), shards) in wanted.iter().zip(&groups) {
            let mut facts: Vec<Facts> = all_facts.by_ref().take(shards.len()).collect();
            let mut split = plan.assemble(name, &facts);
            // Only all the shards together show that no one type holds a column.
            let mixed = plan.settle_mixed_columns(name, &split);
            if shards.iter().any(|shard| shard.mixed_columns != mixed) {
                counted.decisions.extend(describe_mixed(&split));
                facts = self.prepare_shards(&first_shards(name, shards.len())?, errand)?;
                split = plan.assemble(name, &facts);
            }
            for (shard, facts) in shards.iter().zip(facts) {
                for guess in facts.counts.into_iter().flat_map(|counts| counts.guesses) {
                    guesses.entry(guess).or_default().push(&shard.data.name);
                }
            }
            counted.splits.insert((*name).to_owned(), split);
        }
        let of_files = |(guess, files): (String, Vec<&str>)| Some(format!("{}: {guess}", some_of(files)?));
        counted.decisions.extend(guesses.into_iter().filter_map(of_files).map(Decision::unexpected));
        Ok(counted)
    }

    /// As [`Shared::count`], and warns of whatever the user may not expect.
    pub(crate) fn count_aloud(&self, wanted: &[(&str, usize)], errand: Errand) -> Result<BTreeMap<String, Split>> {
        self.tell(&self.plan()?.listing.decisions);
        let counted = self.count(wanted, errand)?;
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
