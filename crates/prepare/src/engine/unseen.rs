//! Notices, while shards are prepared, a column that `where` or `holdout_key` names and no file has.

use std::collections::HashMap;

use shardfeed_error::Result;
use shardfeed_manifest::Counts;

use crate::request::choice::condition_of;
use crate::shard::{ResolvedDataset, Shard};

/// A slip of the pen is refused after this many files, and not after the whole download.
pub(super) const FIRST_FILES: usize = 8;

pub(super) struct UnseenColumns<'a> {
    resolved: &'a ResolvedDataset,
    /// The condition asks whether they are null, so all files are waited for.
    may_be_late: Vec<String>,
    /// By split, and by how many of its first files are looked at.
    tallies: HashMap<(String, usize), Tally>,
    pub missing: Option<Missing>,
}

struct Tally {
    files: usize,
    unseen: Vec<String>,
}

pub(super) struct Missing {
    pub split: String,
    pub path: String,
    /// Later files were not looked at.
    pub is_early: bool,
}

impl<'a> UnseenColumns<'a> {
    pub(super) fn new(resolved: &'a ResolvedDataset) -> Result<Self> {
        let condition = condition_of(&resolved.recipe.choice)?;
        let tested = condition
            .iter()
            .flat_map(|condition| condition.columns())
            .filter(|column| column.may_be_absent);
        let may_be_late = tested.map(|column| column.path.clone()).collect();
        Ok(Self {
            resolved,
            may_be_late,
            tallies: HashMap::new(),
            missing: None,
        })
    }

    /// Returns whether a column is now known to be missing.
    pub(super) fn add(&mut self, shard: Shard, counts: &Counts) -> bool {
        let all = self.resolved.shard_count(shard.split).unwrap_or(0);
        let spans = [FIRST_FILES]
            .into_iter()
            .filter(|first| (shard.index + 1..all).contains(first))
            .chain([all]);
        for files in spans {
            let first = || Tally {
                files: 0,
                unseen: counts.unseen.clone(),
            };
            let tally = self
                .tallies
                .entry((shard.split.to_owned(), files))
                .or_insert_with(first);
            tally.files += 1;
            tally.unseen.retain(|path| counts.unseen.contains(path));
            let is_early = files < all;
            let path = tally
                .unseen
                .iter()
                .find(|path| !(is_early && self.may_be_late.contains(path)));
            if let Some(path) = path.filter(|_| tally.files == files) {
                self.missing.get_or_insert(Missing {
                    split: shard.split.to_owned(),
                    path: path.clone(),
                    is_early,
                });
            }
        }
        self.missing.is_some()
    }
}
