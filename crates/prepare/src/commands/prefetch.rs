//! Prepares a dataset before any rank asks for it.

use std::collections::BTreeMap;

use shardfeed_error::Result;
use shardfeed_feed::Scope;
use shardfeed_manifest::Manifest;
use shardfeed_store::Eviction;

use crate::engine::Dataset;
use crate::residency::{Load, LoadPart, Purpose, Role};
use crate::shard::{Goal, Shard, ShardTask};

/// A share of the shards: every `of`-th one, starting at `index`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub index: usize,
    pub of: usize,
}

impl Dataset {
    pub fn prepare(&self, goal: Goal) -> Result<Manifest> {
        let state = self.state();
        let resolved = state.resolved()?;
        let mut splits = BTreeMap::new();
        let mut uncounted = Vec::new();
        let mut shards = Vec::new();
        for name in resolved.split_names() {
            if let Some(split) = resolved.counted(name).filter(|_| goal == Goal::Counts) {
                splits.insert(name.clone(), split);
            } else {
                uncounted.push((name.as_str(), resolved.shard_count(name)?));
                shards.extend(resolved.shards_of(name)?);
            }
        }
        splits.extend(self.within_limit(goal, shards, |task| state.count_aloud(&uncounted, task))?);
        let manifest = resolved.manifest(splits);
        state.require_columns(
            &manifest,
            state.spec().columns.iter().flatten().chain(state.columns_in_options()),
        )?;
        Ok(manifest)
    }

    /// Prepares a share of the shards, and returns how many that was and how many there are.
    pub fn prepare_part(&self, goal: Goal, part: Part) -> Result<(usize, usize)> {
        let state = self.state();
        let all = state.resolved()?.all_shards();
        let share: Vec<Shard> = all.iter().copied().skip(part.index).step_by(part.of).collect();
        self.within_limit(goal, share.clone(), |task| state.prepare_shards(&share, task))?;
        Ok((share.len(), all.len()))
    }

    /// Does the work unless it cannot fit, and keeps the tables that it is after for as long as the dataset is open.
    fn within_limit<T>(&self, goal: Goal, shards: Vec<Shard>, work: impl FnOnce(ShardTask) -> Result<T>) -> Result<T> {
        let state = self.state();
        let resolved = state.resolved()?;
        state.tell(&resolved.listing.decisions);
        let splits = resolved
            .split_names()
            .map(|name| state.split_of(name))
            .collect::<Result<_>>()?;
        let scope = if goal.needs_tables() {
            Scope::All
        } else {
            Scope::InOrder
        };
        let tenant = state.residency.tenant(Role::Command, scope, splits);
        let load = |goal| {
            let part = LoadPart {
                preparer: &state.preparer,
                shards: shards.clone(),
                witness: None,
            };
            Load::new(state.context(), Purpose::Command(goal), vec![part])
        };
        let mut task = ShardTask::new(goal);
        if goal == Goal::Counts && load(Goal::Tables).is_worth_keeping(tenant.retain(), state.cancel())? {
            task.eviction = Eviction::Allowed;
        }
        self.keep(tenant);
        let mut load = load(goal);
        load.require_room(state.cancel())?;
        work(task).map_err(|error| load.explain(error, state.cancel()))
    }
}
