//! Prepares one shard: finds what is already there, else downloads and decodes it in one overlapped pass.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shardfeed_decode::{Decoded, Decoder, Input};
use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::Arriving;
use shardfeed_manifest::{Counts, Digest};
use shardfeed_store::{Blob, Entry, Lookup, Shelf, Sweep};
use shardfeed_table::TableWriter;

use crate::catalog::Note;
use crate::context::{Context, Follower};
use crate::plan::{Facts, Plan, Shard};
use crate::space::{Patience, Room};
use crate::tables::{Draft, Found};

/// How far to take each shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Verified blobs, and nothing decoded.
    Blobs,
    /// Counts, keeping nothing that was fetched to get them.
    CountOnly,
    /// Counts, keeping the tables that had to be built to get them.
    Counts,
    Tables,
    BlobsAndTables,
}

impl Goal {
    pub(crate) fn needs_blobs(self) -> bool {
        matches!(self, Self::Blobs | Self::BlobsAndTables)
    }

    pub(crate) fn needs_tables(self) -> bool {
        matches!(self, Self::Tables | Self::BlobsAndTables)
    }
}

pub(crate) struct Outcome {
    pub facts: Facts,
    pub table: Option<Found>,
}

pub(crate) struct Work<'a> {
    pub context: &'a Context,
    pub plan: &'a Plan,
    pub shard: Shard<'a>,
    pub goal: Goal,
    /// The bytes that this job has already been told the shard is.
    pub settled: Option<&'a [(Digest, u64)]>,
    /// Only called when there is something to decode, for a tokenizer takes a while to load.
    pub decoder: &'a (dyn Fn() -> Result<Arc<Decoder>> + Sync),
    pub patience: Patience,
    pub cancel: &'a Cancel,
}

/// A decoded shard that is not yet published.
struct Drafted {
    decoded: Decoded,
    table: Option<(Draft, TableWriter)>,
}

impl Work<'_> {
    /// With `recheck`, every block of an existing table is checked first.
    pub(crate) fn run(&self, recheck: bool) -> Result<Outcome> {
        if self.goal == Goal::Blobs {
            let blobs = self.fetch_blobs()?;
            self.note(&blobs, None, None)?;
            return Ok(Outcome { facts: Facts { blobs, counts: None }, table: None });
        }
        let (blobs, hashed) = self.identify()?;
        if let Some(outcome) = self.look(blobs, recheck)?
            && (!self.goal.needs_blobs() || self.fetch_blobs()? == outcome.facts.blobs)
        {
            return Ok(outcome);
        }
        self.build(hashed)
    }

    /// As [`Work::run`], with a table that ranks can map.
    pub(crate) fn run_to_map(&self, recheck: bool) -> Result<Outcome> {
        let mut outcome = self.run(recheck)?;
        for _ in 0..2 {
            let Some(found) = outcome.table.take_if(|found| !found.is_mappable()) else { return Ok(outcome) };
            let size = found.file.metadata().map_or(0, |meta| meta.len());
            let room = self.context.space.reserve(0, size, self.patience, self.cancel)?;
            outcome.table = self.context.tables.stage(found, room.table_in_memory)?;
            drop(room);
            if outcome.table.is_some() {
                return Ok(outcome);
            }
            outcome = self.build_anew(None, self.labels()?.as_ref())?;
        }
        Err(Error::integrity(format!("the table of `{}` is damaged as soon as it is written", self.shard.data.name))
            .with_hint("check the disk, or keep tables elsewhere with --table-dir"))
    }

    fn fetch_blobs(&self) -> Result<Vec<(Digest, u64)>> {
        let fetch = |file| self.context.checked_blob(file, Some(&self.plan.recipe), false, self.cancel);
        self.shard.files().map(|file| fetch(file).map(|blob| (blob.digest, blob.size))).collect()
    }

    fn labels(&self) -> Result<Option<Blob>> {
        let fetch = |file| self.context.checked_blob(file, Some(&self.plan.recipe), true, self.cancel);
        self.shard.labels.map(fetch).transpose()
    }

    /// The shard's digests, if they can be had without the network, and its data file if that had to be opened.
    #[expect(clippy::type_complexity, reason = "two plain answers")]
    fn identify(&self) -> Result<(Option<Vec<(Digest, u64)>>, Option<Blob>)> {
        if let Some(settled) = self.settled {
            return Ok((Some(settled.to_vec()), None));
        }
        let (mut blobs, mut data) = (Vec::new(), None);
        for file in self.shard.files() {
            if let Some(pinned) = self.context.fetcher.pinned(file) {
                blobs.push(pinned);
                continue;
            }
            let Some(blob) = self.context.fetcher.cached(file, false, self.cancel)? else { return Ok((None, data)) };
            blobs.push((blob.digest, blob.size));
            if blobs.len() == 1 {
                data = Some(blob);
            }
        }
        Ok((Some(blobs), data))
    }

    /// Meets the goal with what earlier work left, if that is enough.
    pub(crate) fn look(&self, blobs: Option<Vec<(Digest, u64)>>, recheck: bool) -> Result<Option<Outcome>> {
        let Some(blobs) = blobs else { return Ok(None) };
        let keys = self.plan.table_keys(self.shard, &blobs);
        for key in &keys {
            if let Some(found) = self.context.tables.find(*key, recheck)?
                && let Some(counts) = self.vetted(*key, &blobs, found.counts.clone())?
            {
                return self.outcome(blobs, counts, Some(found)).map(Some);
            }
        }
        for key in keys.iter().filter(|_| !self.goal.needs_tables()) {
            if let Some(noted) = Note::read(&self.context.store, *key).and_then(|note| note.counts)
                && let Some(counts) = self.vetted(*key, &blobs, noted)?
            {
                return self.outcome(blobs, counts, None).map(Some);
            }
        }
        Ok(None)
    }

    /// Reads the data file if it is here, and stores nothing.
    pub(crate) fn count_cached(&self) -> Result<Option<Counts>> {
        let Some(blob) = self.context.fetcher.cached(self.shard.data, true, self.cancel)? else { return Ok(None) };
        let decoded = self.decode_into(None, &mut blob.reader()?, None);
        blob.check_untouched().and(decoded).map(|decoded| Some(decoded.counts))
    }

    fn outcome(&self, blobs: Vec<(Digest, u64)>, counts: Counts, table: Option<Found>) -> Result<Outcome> {
        let (name, promised) = (&self.shard.data.name, self.shard.promised);
        let claims = [
            ("rows", promised.and_then(|file| file.rows), Some(counts.rows)),
            ("tokens", promised.and_then(|file| file.tokens), counts.tokens),
        ];
        for (unit, claimed, found) in claims {
            if let (Some(claimed), Some(found)) = (claimed, found)
                && claimed != found
            {
                return Err(Error::integrity(format!(
                    "the manifest says that `{name}` has {claimed} {unit}, but it has {found}"
                ))
                .with_hint("write the manifest again with `shardfeed prefetch SOURCE -o FILE`"));
            }
        }
        Ok(Outcome { facts: Facts { blobs, counts: Some(counts) }, table })
    }

    fn build(&self, hashed: Option<Blob>) -> Result<Outcome> {
        let labels = self.labels()?;
        let _lock = self.context.lock(self.shard.data, self.cancel)?;
        match self.look(self.identify()?.0, false)? {
            Some(outcome) if !self.goal.needs_blobs() || self.context.has_blob(self.shard.data) => Ok(outcome),
            _ => self.build_anew(hashed, labels.as_ref()),
        }
    }

    fn build_anew(&self, mut hashed: Option<Blob>, labels: Option<&Blob>) -> Result<Outcome> {
        let (space, file) = (&self.context.space, self.shard.data);
        // Loaded first, so that a bad tokenizer is not taken for a bad download.
        (self.decoder)()?;
        let (size, mut least) = (space.blob_bytes(file.size), 0);
        loop {
            let blob = self.proved(hashed.take())?;
            let table_bytes = if self.goal == Goal::CountOnly { 0 } else { space.table_bytes(size).max(least) };
            let room = space.reserve(if blob.is_some() { 0 } else { size }, table_bytes, self.patience, self.cancel)?;
            match (self.decode_and_publish(blob, labels, &room), room.refused()) {
                (Err(_), Some(needed)) => least = needed.max(table_bytes) + needed / 4,
                (outcome, _) => return outcome,
            }
        }
    }

    /// The data file if it is here, hashed just now: nothing is made from bytes that were only trusted.
    fn proved(&self, hashed: Option<Blob>) -> Result<Option<Blob>> {
        if let Some(blob) = hashed
            && let digest = blob.digest
            && let Lookup::Found(blob) = self.context.store.prove(blob, self.cancel)?
            && blob.digest == digest
        {
            return Ok(Some(blob));
        }
        self.context.fetcher.cached(self.shard.data, true, self.cancel)
    }

    fn decode_and_publish(&self, cached: Option<Blob>, labels: Option<&Blob>, room: &Arc<Room>) -> Result<Outcome> {
        let (context, was_cached) = (self.context, cached.is_some());
        let _decoding = context.activity.decoding.raise();
        let decode_blob = |blob: &Blob| {
            let _core = context.cores.take(self.cancel)?;
            let drafted = self.decode(&mut blob.reader()?, labels, room);
            blob.check_untouched().and(drafted)
        };
        let (blob, drafted) = match cached {
            Some(blob) => (blob, None),
            None => {
                let follow = |arriving: Arriving| self.decode(&mut Follower(arriving), labels, room);
                context.fetcher.download(self.shard.data, Some(&follow), self.cancel)?
            }
        };
        let Drafted { decoded, table } = drafted.map_or_else(|| decode_blob(&blob), Ok)?;
        let blobs: Vec<_> = std::iter::once(&blob).chain(labels).map(|blob| (blob.digest, blob.size)).collect();
        if self.settled.is_some_and(|settled| settled != blobs) {
            return Err(Error::integrity(format!(
                "`{}` has changed since this job first read it",
                self.shard.data.name
            ))
            .with_hint("restore it, or start the job again to take the new content"));
        }
        let key = self.plan.table_key(self.shard, &blobs, decoded.counts.rules);
        let mut found = None;
        if let Some((draft, writer)) = table {
            writer.finish(key, &decoded.blocks, &decoded.counts)?;
            context.space.learn(blob.size, draft.file().metadata().map_or(0, |meta| meta.len()));
            found = Some(context.tables.publish(draft, key, decoded.counts.clone())?);
            context.activity.tables_built.fetch_add(1, Relaxed);
        }
        self.note(&blobs, Some(key), Some(&decoded.counts))?;
        if self.goal == Goal::CountOnly && !was_cached && blob.in_cache {
            let entry = Entry { shelf: Shelf::Blobs, name: blob.digest, size: blob.size, used: std::time::UNIX_EPOCH };
            drop(blob);
            context.store.remove(&entry, &mut Sweep::default())?;
        }
        self.outcome(blobs, decoded.counts, found)
    }

    fn decode(&self, data: &mut dyn Input, labels: Option<&Blob>, room: &Arc<Room>) -> Result<Drafted> {
        let mut table = None;
        if self.goal != Goal::CountOnly {
            let (draft, space, room, cancel) = (
                self.context.tables.draft(room.table_in_memory)?,
                self.context.space.clone(),
                room.clone(),
                self.cancel.clone(),
            );
            let writer = TableWriter::new(draft.file(), draft.path())?;
            table = Some((draft, writer.with_allowance(move |bytes| space.allow(&room, bytes, &cancel))));
        }
        let decoded = self.decode_into(table.as_ref().map(|(_, writer)| writer), data, labels)?;
        Ok(Drafted { decoded, table })
    }

    fn decode_into(
        &self,
        writer: Option<&TableWriter>,
        data: &mut dyn Input,
        labels: Option<&Blob>,
    ) -> Result<Decoded> {
        let mut labels = labels.map(Blob::reader).transpose()?;
        let labels =
            self.shard.labels.zip(labels.as_mut()).map(|(file, input)| (file.name.as_str(), input as &mut dyn Input));
        let recipe = &self.plan.shard_recipe(self.shard);
        let shard = shardfeed_decode::Shard { name: &self.shard.data.name, data, labels, recipe };
        (self.decoder)()?.decode(shard, writer, &self.context.activity.decoded_bytes, self.cancel)
    }

    pub(crate) fn note(&self, blobs: &[(Digest, u64)], table: Option<Digest>, counts: Option<&Counts>) -> Result<()> {
        let (store, digests) = (&self.context.store, blobs.iter().map(|(digest, _)| *digest));
        let note = |name: &str, counts: Option<&Counts>| Note {
            source: self.plan.listing.source.clone(),
            name: name.to_owned(),
            blobs: digests.clone().collect(),
            counts: counts.cloned(),
        };
        for (file, digest) in self.shard.files().zip(digests.clone()) {
            if !file.is_in_place() && self.goal != Goal::CountOnly && Note::read(store, digest).is_none() {
                note(&file.name, None).write(store, digest)?;
            }
        }
        table.map_or(Ok(()), |key| note(&self.shard.data.name, counts).write(store, key))
    }
}
