//! Rehashes everything that a manifest names.

use shardfeed_error::{Cancel, Error, IoContext, Kind, Result};
use shardfeed_fetch::SourceFile;
use shardfeed_manifest::Hasher;
use shardfeed_store::{Shelf, hash_reader};

use crate::dataset::{Errand, Shared};
use crate::parallel::map_all;
use crate::plan::{Plan, Shard};
use crate::{Dataset, Goal};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Sound,
    Missing,
    Damaged(String),
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub name: String,
    /// `blob` or `table`.
    pub what: &'static str,
    pub verdict: Verdict,
}

impl Dataset {
    /// Changes nothing, and uses no network. A table that is not there is no fault, for it can be built offline.
    pub fn verify(&self) -> Result<Vec<Finding>> {
        let (shared, plan) = (self.shared(), self.shared().manifest_plan()?);
        let threads = shared.context.pool.threads();
        let mut findings = map_all(&all_files(plan), threads, &shared.cancel, |file, cancel| {
            Ok(Finding { name: file.name.clone(), what: "blob", verdict: shared.judge_blob(file, cancel)? })
        })?;
        let tables = map_all(&plan.all_shards(), threads, &shared.cancel, |shard, _| shared.judge_table(plan, *shard))?;
        findings.extend(tables.into_iter().flatten());
        Ok(findings)
    }

    /// Fetches and builds again whatever `findings` fault.
    pub fn repair(&self, findings: &[Finding]) -> Result<()> {
        let (shared, plan) = (self.shared(), self.shared().manifest_plan()?);
        let is_bad = |what: &str, name: &str| {
            findings.iter().any(|found| found.verdict != Verdict::Sound && found.what == what && found.name == name)
        };
        let (mut files, mut shards) = (all_files(plan), plan.all_shards());
        files.retain(|file| is_bad("blob", &file.name));
        shards.retain(|shard| is_bad("table", &shard.data.name));
        map_all(&files, shared.context.width(), &shared.cancel, |file, cancel| {
            shared.context.blob(file, true, cancel).map(drop)
        })?;
        shared.prepare_shards(&shards, Errand { recheck: true, ..Errand::new(Goal::Tables) }).map(drop)
    }
}

fn all_files(plan: &Plan) -> Vec<&SourceFile> {
    plan.listing.splits.values().flatten().chain(plan.tokenizer.iter().flat_map(|tokenizer| &tokenizer.files)).collect()
}

impl Shared {
    fn manifest_plan(&self) -> Result<&Plan> {
        Some(self.plan()?).filter(|plan| plan.listing.manifest.is_some()).ok_or_else(|| {
            Error::usage("this is not a manifest").with_hint("write one with `shardfeed prefetch SOURCE -o FILE`")
        })
    }

    fn judge_blob(&self, file: &SourceFile, cancel: &Cancel) -> Result<Verdict> {
        let (store, fetcher) = (&self.context.store, &self.context.fetcher);
        let cached = fetcher
            .pinned(file)
            .map(|(digest, _)| store.lease(Shelf::Blobs, digest).map(|blob| Some(digest).zip(blob)));
        let Some((expected, blob)) = cached.transpose()?.flatten() else {
            return match file.is_in_place().then(|| fetcher.cached(file, true, cancel)) {
                Some(Ok(Some(_))) => Ok(Verdict::Sound),
                Some(Err(error)) if error.kind == Kind::Integrity => Ok(Verdict::Damaged(error.message)),
                _ => cancel.check().map(|()| Verdict::Missing),
            };
        };
        let path = store.path(Shelf::Blobs, expected);
        let found = hash_reader(&blob, Hasher::new(None, 0), cancel).doing("read", &path)?.sha256;
        self.context.activity.tick();
        Ok(match found == expected {
            true => Verdict::Sound,
            false => {
                Verdict::Damaged(format!("`{}`: expected sha256:{expected}, found sha256:{found}", path.display()))
            }
        })
    }

    fn judge_table(&self, plan: &Plan, shard: Shard) -> Result<Option<Finding>> {
        let tables = &self.context.tables;
        let blobs: Option<Vec<_>> = shard.files().map(|file| self.context.fetcher.pinned(file)).collect();
        let keys = blobs.map(|blobs| plan.table_keys(shard, &blobs)).unwrap_or_default();
        let Some(key) = keys.into_iter().find(|key| tables.exists(*key)) else { return Ok(None) };
        let verdict = match tables.damaged_copies(key)?.first() {
            Some((path, damage)) => Verdict::Damaged(format!("`{}`: {}", path.display(), damage.message)),
            None => Verdict::Sound,
        };
        Ok(Some(Finding { name: shard.data.name.clone(), what: "table", verdict }))
    }
}
