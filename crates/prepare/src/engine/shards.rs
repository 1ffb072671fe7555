//! Prepares many shards at once.

use std::collections::HashSet;

use parking_lot::Mutex;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Digest;
use shardfeed_store::Verify;

use super::dataset::DatasetState;
use super::unseen::UnseenColumns;
use crate::parallel::map_all;
use crate::shard::{Goal, ResolvedDataset, Shard, ShardInfo, ShardTask};

impl DatasetState {
    pub(crate) fn prepare_shards(&self, shards: &[Shard], task: ShardTask) -> Result<Vec<ShardInfo>> {
        let context = self.context();
        let resolved = self.resolved()?;
        self.require_disk_space(resolved, shards, task.goal)?;
        if let Some(tokenizer) = resolved.tokenizer.as_ref().filter(|_| task.goal.needs_blobs()) {
            map_all(&tokenizer.files, context.width(), self.cancel(), |file, cancel| {
                context.blob(file, Verify::IfChanged, cancel).map(drop)
            })?;
        }
        self.expect(shards);
        let unseen = Mutex::new(UnseenColumns::new(resolved)?);
        let all_info = map_all(shards, context.width(), self.cancel(), |shard, cancel| {
            let _permit = context.shards.take(cancel)?;
            let info = self.residency.run(&self.preparer, *shard, task, cancel)?.info;
            self.finish(*shard, info.blobs.first().map_or(0, |(_, size)| *size));
            if info
                .counts
                .as_ref()
                .is_some_and(|counts| unseen.lock().add(*shard, counts))
            {
                return Err(Error::usage("a column is missing"));
            }
            Ok(info)
        });
        unseen
            .into_inner()
            .missing
            .map_or(all_info, |missing| Err(self.explain(&missing)?))
    }

    /// None until the digests of the shard's files are known.
    pub(crate) fn known_table_keys(&self, resolved: &ResolvedDataset, shard: Shard) -> Vec<Digest> {
        let blobs: Option<Vec<_>> = shard.files().map(|file| self.context().fetcher.pinned(file)).collect();
        blobs
            .map(|blobs| resolved.table_keys(shard, &blobs))
            .unwrap_or_default()
    }

    /// Says before downloading that the files will not fit on the disk, as far as their sizes are known.
    fn require_disk_space(&self, resolved: &ResolvedDataset, shards: &[Shard], goal: Goal) -> Result<()> {
        let context = self.context();
        let keeps_downloads = goal != Goal::CountOnly && context.space.limit().is_none();
        if !keeps_downloads || context.settings.fetch.offline || !context.store.is_writable() {
            return Ok(());
        }
        let has_table = |shard: &Shard| {
            let keys = self.known_table_keys(resolved, *shard);
            keys.into_iter().any(|key| context.tables.exists(key))
        };
        let is_absent = |shard: &&Shard| !context.has_blob(shard.data) && (goal.needs_blobs() || !has_table(shard));
        // Where all would fit, there is no need to look for each.
        let store = &context.store;
        store
            .require_space(download_bytes(shards.iter()))
            .or_else(|_| store.require_space(download_bytes(shards.iter().filter(is_absent))))
    }
}

fn download_bytes<'a>(shards: impl Iterator<Item = &'a Shard<'a>>) -> u64 {
    let downloads = shards
        .flat_map(|shard| shard.files())
        .filter(|file| !file.is_in_place());
    // A holdout puts a file in several splits.
    let sizes: HashSet<_> = downloads.filter_map(|file| Some((&file.name, file.size?))).collect();
    sizes.iter().map(|(_, size)| *size).fold(0, u64::saturating_add)
}
