//! Prepares a dataset before any rank asks for it.

use std::collections::BTreeMap;

use shardfeed_error::{Error, Result};
use shardfeed_feed::Scope;
use shardfeed_manifest::Manifest;
use shardfeed_store::{Eviction, write_atomically};

use super::export::Outputs;
use crate::engine::{Dataset, Datasets};
use crate::residency::{Load, LoadPart, Purpose, Role};
use crate::shard::{Goal, Shard, ShardTask};

/// A share of the shards: every `of`-th one, starting at `index`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub index: usize,
    pub of: usize,
}

impl Datasets {
    /// Prepares them all, and writes the outputs. There is a manifest for each.
    pub fn prepare(&self, goal: Goal, outputs: &Outputs) -> Result<Vec<Manifest>> {
        let own = self.outputs_of_each(outputs)?;
        self.for_each(|_, dataset| dataset.check_outputs(&own))?;
        let manifests = self.for_each(|_, dataset| dataset.prepare(goal))?;
        for (dataset, manifest) in self.members.iter().zip(&manifests) {
            dataset.write_outputs(&own, manifest)?;
        }
        if let Some((mix, path)) = self.mix.as_ref().zip(outputs.manifest.as_ref()) {
            write_atomically(path, mix.to_json(&manifests).as_bytes())?;
        }
        Ok(manifests)
    }

    fn outputs_of_each(&self, outputs: &Outputs) -> Result<Outputs> {
        if self.mix.is_none() {
            return Ok(outputs.clone());
        }
        if outputs.export.is_some() {
            return Err(
                Error::usage("--export lays out one dataset, and other programs know no mix file")
                    .with_hint("export each source by itself"),
            );
        }
        self.members[0].check_outputs(&Outputs {
            hub_cache: None,
            ..outputs.clone()
        })?;
        Ok(Outputs {
            manifest: None,
            ..outputs.clone()
        })
    }

    /// Lists them all and fetches no shard. Returns how many shards each has.
    pub fn list(&self) -> Result<Vec<usize>> {
        self.for_each(|_, dataset| {
            let resolved = dataset.state().resolved()?;
            dataset.state().tell(&resolved.listing.decisions);
            resolved.split_names().map(|split| resolved.shard_count(split)).sum()
        })
    }

    /// Prepares a share of all their shards, and returns how many that was and how many there are.
    pub fn prepare_part(&self, goal: Goal, part: Part) -> Result<(usize, usize)> {
        self.list()?;
        let mut done = 0;
        let mut all = 0;
        for dataset in &self.members {
            let (own_done, own) = dataset.prepare_part(goal, part, all)?;
            done += own_done;
            all += own;
        }
        Ok((done, all))
    }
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

    /// Prepares a share of the shards, which come after so many `earlier` ones. Returns how many that was and how
    /// many there are.
    fn prepare_part(&self, goal: Goal, part: Part, earlier: usize) -> Result<(usize, usize)> {
        let state = self.state();
        let all = state.resolved()?.all_shards();
        let first = (part.index + part.of - earlier % part.of) % part.of;
        let share: Vec<Shard> = all.iter().copied().skip(first).step_by(part.of).collect();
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
                at_once: None,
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
        let done = work(task).map_err(|error| load.explain(error, state.cancel()))?;
        state.context().store.sync_names()?;
        Ok(done)
    }
}
