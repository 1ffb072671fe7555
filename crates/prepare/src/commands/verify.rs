//! Rehashes everything that a manifest names.

use std::collections::HashSet;

use shardfeed_error::{Cancel, Error, IoContext, Kind, Result};
use shardfeed_fetch::SourceFile;
use shardfeed_manifest::Hasher;
use shardfeed_store::{EntryKind, Verify, hash_reader};

use crate::engine::{Dataset, DatasetState};
use crate::parallel::map_all;
use crate::shard::{Goal, ResolvedDataset, Shard, ShardTask};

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
        let state = self.state();
        let resolved = self.state().resolved_manifest()?;
        let threads = state.context().pool.threads();
        let mut findings = map_all(&all_files(resolved), threads, state.cancel(), |file, cancel| {
            Ok(Finding {
                name: file.name.clone(),
                what: "blob",
                verdict: state.judge_blob(file, cancel)?,
            })
        })?;
        let tables = map_all(&resolved.all_shards(), threads, state.cancel(), |shard, _| {
            state.judge_table(resolved, *shard)
        })?;
        let tables: Vec<Finding> = tables.into_iter().flatten().collect();
        // A pack of local files is not kept, and its table stands for it.
        let transient = all_files(resolved).into_iter().filter(|file| file.is_transient());
        let transient: HashSet<&String> = transient.map(|file| &file.name).collect();
        let built: HashSet<&String> = tables.iter().map(|table| &table.name).collect();
        findings
            .retain(|it| it.verdict != Verdict::Missing || !(transient.contains(&it.name) && built.contains(&it.name)));
        findings.extend(tables);
        Ok(findings)
    }

    /// Fetches and builds again whatever `findings` fault.
    pub fn repair(&self, findings: &[Finding]) -> Result<()> {
        let state = self.state();
        let resolved = self.state().resolved_manifest()?;
        let is_bad = |what: &str, name: &str| {
            findings
                .iter()
                .any(|found| found.verdict != Verdict::Sound && found.what == what && found.name == name)
        };
        let mut files = all_files(resolved);
        let mut shards = resolved.all_shards();
        files.retain(|file| is_bad("blob", &file.name));
        shards.retain(|shard| is_bad("table", &shard.data.name));
        map_all(&files, state.context().width(), state.cancel(), |file, cancel| {
            state.context().blob(file, Verify::Rehash, cancel).map(drop)
        })?;
        state
            .prepare_shards(
                &shards,
                ShardTask {
                    verify: Verify::Rehash,
                    ..ShardTask::new(Goal::Tables)
                },
            )
            .map(drop)
    }
}

pub(super) fn all_files(resolved: &ResolvedDataset) -> Vec<&SourceFile> {
    resolved
        .listing
        .splits
        .values()
        .flatten()
        .chain(resolved.tokenizer.iter().flat_map(|tokenizer| &tokenizer.files))
        .collect()
}

impl DatasetState {
    pub(super) fn resolved_manifest(&self) -> Result<&ResolvedDataset> {
        Some(self.resolved()?)
            .filter(|resolved| resolved.listing.manifest.is_some())
            .ok_or_else(|| {
                Error::usage("this is not a manifest").with_hint("write one with `shardfeed prefetch SOURCE -o FILE`")
            })
    }

    fn judge_blob(&self, file: &SourceFile, cancel: &Cancel) -> Result<Verdict> {
        let store = &self.context().store;
        let fetcher = &self.context().fetcher;
        let cached = fetcher
            .pinned(file)
            .map(|(digest, _)| store.lease(EntryKind::Blobs, digest).map(|blob| Some(digest).zip(blob)));
        let Some((expected, blob)) = cached.transpose()?.flatten() else {
            return match file.is_in_place().then(|| fetcher.cached(file, Verify::Rehash, cancel)) {
                Some(Ok(Some(_))) => Ok(Verdict::Sound),
                Some(Err(error)) if error.kind == Kind::Integrity => Ok(Verdict::Damaged(error.message)),
                _ => cancel.check().map(|()| Verdict::Missing),
            };
        };
        let path = store.path(EntryKind::Blobs, expected);
        let found = hash_reader(&blob, Hasher::new(None, 0), cancel)
            .doing("read", &path)?
            .sha256;
        self.context().activity.tick();
        Ok(match found == expected {
            true => Verdict::Sound,
            false => Verdict::Damaged(format!(
                "`{}`: expected sha256:{expected}, found sha256:{found}",
                path.display()
            )),
        })
    }

    fn judge_table(&self, resolved: &ResolvedDataset, shard: Shard) -> Result<Option<Finding>> {
        let tables = &self.context().tables;
        let keys = self.known_table_keys(resolved, shard);
        let Some(key) = keys.into_iter().find(|key| tables.exists(*key)) else {
            return Ok(None);
        };
        let verdict = match tables.damaged_copies(key)?.first() {
            Some((path, damage)) => Verdict::Damaged(format!("`{}`: {}", path.display(), damage.message)),
            None => Verdict::Sound,
        };
        Ok(Some(Finding {
            name: shard.data.name.clone(),
            what: "table",
            verdict,
        }))
    }
}
