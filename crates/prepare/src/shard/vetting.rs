//! Decides whether a table that release 1's rules made is what today's would make.

use shardfeed_decode::may_be_revised;
use shardfeed_error::Result;
use shardfeed_manifest::{Counts, Digest, FileFormat, Rules};

use super::info::ShardInfo;
use super::note::Note;
use super::work::Work;

impl Work<'_> {
    /// The counts of the table `key`, if it will do. A table is never written again, so its note keeps the verdict.
    pub(crate) fn vetted(&self, key: Digest, blobs: &[(Digest, u64)], counts: Counts) -> Result<Option<Counts>> {
        let format = self
            .resolved
            .recipe
            .file_format
            .or_else(|| FileFormat::from_name(&self.shard.data.name));
        if self.shard.by_first_rules || counts.rules != Rules::First || !may_be_revised(format, &counts) {
            return Ok(Some(counts));
        }
        let noted = Note::read(&self.context.store, key).and_then(|note| note.counts);
        if let Some(noted) = noted.filter(|noted| noted.rules == Rules::Either) {
            return Ok(Some(noted));
        }
        if !self.context.has_blob(self.shard.data) {
            // Offline, the table is all that there is of the file.
            return Ok(self.context.settings.fetch.offline.then_some(counts));
        }
        let Some(today) = self.count_cached()?.filter(|today| today.rules == Rules::Either) else {
            return Ok(None);
        };
        let counts = Counts {
            rules: today.rules,
            guesses: today.guesses,
            ..counts
        };
        self.note(&ShardInfo {
            key: Some(key),
            counts: Some(counts.clone()),
            ..ShardInfo::of_blobs(blobs.to_vec())
        })?;
        Ok(Some(counts))
    }
}
