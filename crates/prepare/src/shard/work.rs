//! Prepares one shard: finds what is already there, else downloads and decodes it in one overlapped pass.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use shardfeed_decode::{Decoded, Decoder, Input};
use shardfeed_error::{Cancel, Error, Kind, Result};
use shardfeed_fetch::Arriving;
use shardfeed_manifest::{Counts, Digest};
use shardfeed_store::{Blob, Entry, EntryKind, Lookup, Sweep, Verify};
use shardfeed_table::TableWriter;

use super::context::Context;
use super::guess::Guess;
use super::info::ShardInfo;
use super::inputs::{BlobInput, Follower};
use super::note::Note;
use super::resolved::{ResolvedDataset, Shard};
use super::space::{Need, Room};
use super::tables::{Destination, Draft, Found};
use super::task::{Goal, Outcome, RoomWait, ShardTask};

#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub context: &'a Context,
    pub resolved: &'a ResolvedDataset,
    pub shard: Shard<'a>,
    pub task: ShardTask,
    /// The bytes that this job has already been told the shard is.
    pub settled: Option<&'a [(Digest, u64)]>,
    /// Only called when there is something to decode, for a tokenizer takes a while to load.
    pub decoder: &'a (dyn Fn() -> Result<Arc<Decoder>> + Sync),
    pub guess: &'a Mutex<Guess>,
    pub cancel: &'a Cancel,
}

/// A decoded shard that is not yet published.
struct Drafted {
    decoded: Decoded,
    writer: Option<TableWriter>,
    draft: Option<Draft>,
}

impl Work<'_> {
    pub(super) fn run(&self) -> Result<Outcome> {
        if self.task.goal == Goal::Blobs {
            let info = ShardInfo::of_blobs(self.fetch_blobs()?);
            self.note(&info)?;
            return Ok(Outcome { info, table: None });
        }
        let (blobs, hashed) = self.identify()?;
        if let Some(outcome) = self.look(blobs, self.task.verify)?
            && (!self.needs_blobs() || self.fetch_blobs()? == outcome.info.blobs)
        {
            return Ok(outcome);
        }
        self.build(hashed)
    }

    /// A pack of local files would only double what its table takes.
    fn needs_blobs(&self) -> bool {
        self.task.goal.needs_blobs() && !self.shard.data.is_transient()
    }

    pub(super) fn look_only(&self) -> Result<Option<Outcome>> {
        self.look(self.identify()?.0, Verify::IfChanged)
    }

    /// As [`Work::run`], with a table that ranks can map.
    pub(super) fn run_to_map(&self) -> Result<Outcome> {
        let Context { space, tables, .. } = self.context;
        let mut outcome = self.run()?;
        for _ in 0..2 {
            let Some(found) = outcome.table.take_if(|found| !found.is_mappable()) else {
                return Ok(outcome);
            };
            let need = Need {
                blob_bytes: 0,
                table_bytes: found.size(),
            };
            let room = tables
                .has_local_home()
                .then(|| space.reserve(need, self.task, self.cancel))
                .transpose()?;
            outcome.table = tables.stage(
                found,
                room.as_ref().map_or(Destination::Memory, |room| room.destination),
            )?;
            drop(room);
            if outcome.table.is_some() {
                return Ok(outcome);
            }
            outcome = self.build_anew(None, &self.companions()?)?;
        }
        Err(Error::integrity(format!(
            "the table of `{}` is damaged as soon as it is written",
            self.shard.data.name
        ))
        .with_hint("check the disk, or keep tables elsewhere with --table-dir"))
    }

    fn fetch_blobs(&self) -> Result<Vec<(Digest, u64)>> {
        let fetch = |file| {
            self.context
                .checked_blob(file, Some(&self.resolved.recipe), Verify::IfChanged, self.cancel)
        };
        self.shard
            .files()
            .map(|file| fetch(file).map(|blob| (blob.digest, blob.size)))
            .collect()
    }

    fn companions(&self) -> Result<Vec<Blob>> {
        let fetch = |file| {
            self.context
                .checked_blob(file, Some(&self.resolved.recipe), Verify::Rehash, self.cancel)
        };
        self.shard.companions().map(fetch).collect()
    }

    /// The shard's digests, if they can be had without the network, and its data file if that had to be opened.
    #[expect(clippy::type_complexity, reason = "two plain answers")]
    fn identify(&self) -> Result<(Option<Vec<(Digest, u64)>>, Option<Blob>)> {
        if let Some(settled) = self.settled {
            return Ok((Some(settled.to_vec()), None));
        }
        let mut blobs = Vec::new();
        let mut data = None;
        for file in self.shard.files() {
            if let Some(pinned) = self.context.fetcher.pinned(file) {
                blobs.push(pinned);
                continue;
            }
            let Some(blob) = self.context.fetcher.cached(file, Verify::IfChanged, self.cancel)? else {
                return Ok((None, data));
            };
            blobs.push((blob.digest, blob.size));
            if blobs.len() == 1 {
                data = Some(blob);
            }
        }
        Ok((Some(blobs), data))
    }

    /// Meets the goal with what earlier work left, if that is enough.
    fn look(&self, blobs: Option<Vec<(Digest, u64)>>, verify: Verify) -> Result<Option<Outcome>> {
        let Some(blobs) = blobs else { return Ok(None) };
        let keys = self.resolved.table_keys(self.shard, &blobs);
        for key in keys.iter().copied() {
            if let Some(found) = self.context.tables.find(key, verify)?
                && let Some(counts) = self.vetted(key, &blobs, found.counts.clone())?
                && let counts @ Some(_) = self.with_sequences(counts, Some(&found))
            {
                let info = ShardInfo {
                    blobs,
                    counts,
                    key: Some(key),
                    table_bytes: Some(found.size()),
                };
                return self.outcome(info, Some(found)).map(Some);
            }
        }
        for key in keys.into_iter().filter(|_| !self.task.goal.needs_tables()) {
            if let Some(Note {
                counts: Some(noted),
                table_bytes,
                ..
            }) = Note::read(&self.context.store, key)
                && (table_bytes.is_some() || !self.task.goal.needs_size())
                && let Some(counts) = self.vetted(key, &blobs, noted)?
                && let counts @ Some(_) = self.with_sequences(counts, None)
            {
                return self
                    .outcome(
                        ShardInfo {
                            blobs,
                            counts,
                            key: Some(key),
                            table_bytes,
                        },
                        None,
                    )
                    .map(Some);
            }
        }
        Ok(None)
    }

    /// Reads the data file if it is here, and stores nothing.
    pub(crate) fn count_cached(&self) -> Result<Option<Counts>> {
        let Some(blob) = self
            .context
            .fetcher
            .cached(self.shard.data, Verify::Rehash, self.cancel)?
        else {
            return Ok(None);
        };
        let decoded = self.decode_into(None, &mut BlobInput::new(&blob, &self.context.activity), &[]);
        blob.check_untouched().and(decoded).map(|decoded| Some(decoded.counts))
    }

    fn outcome(&self, info: ShardInfo, table: Option<Found>) -> Result<Outcome> {
        let name = &self.shard.data.name;
        let promised = self.shard.promised;
        let counts = info.counts.as_ref();
        if let Some(tokenizer) = &self.resolved.recipe.tokenizer {
            tokenizer.check_ids(name, counts.and_then(|counts| counts.largest_id))?;
        }
        let claims = [
            (
                "rows",
                promised.and_then(|file| file.rows),
                counts.map(|counts| counts.rows),
            ),
            (
                "tokens",
                promised.and_then(|file| file.tokens),
                counts.and_then(|counts| counts.tokens),
            ),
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
        Ok(Outcome { info, table })
    }

    fn build(&self, hashed: Option<Blob>) -> Result<Outcome> {
        let companions = self.companions()?;
        let _lock = self.context.lock(self.shard.data, self.cancel)?;
        match self.look_only()? {
            Some(outcome) if !self.needs_blobs() || self.context.has_blob(self.shard.data) => Ok(outcome),
            _ => self.build_anew(hashed, &companions),
        }
    }

    fn build_anew(&self, mut hashed: Option<Blob>, companions: &[Blob]) -> Result<Outcome> {
        let Context { space, .. } = self.context;
        // Loaded first, so that a bad tokenizer is not taken for a bad download.
        (self.decoder)()?;
        let guess = *self.guess.lock();
        let size = self
            .shard
            .data
            .size
            .or(guess.blob_bytes())
            .unwrap_or(self.context.unknown_size());
        let mut exact = self.noted_size()?;
        let mut table_bytes = exact.unwrap_or(guess.table_bytes(size));
        loop {
            let blob = self.proved(hashed.take())?;
            let need = Need {
                blob_bytes: if blob.is_some() { 0 } else { size },
                table_bytes,
            };
            let room = match space.reserve(need, self.task, self.cancel) {
                // A command has no way out, so it must not fail by a guess.
                Err(error) if error.kind == Kind::NoSpace && exact.is_none() && self.is_command_for_table() => {
                    let measuring = Work {
                        task: ShardTask::new(Goal::Size),
                        ..*self
                    };
                    table_bytes = measuring.build_anew(blob, companions)?.info.table_bytes.ok_or(error)?;
                    exact = Some(table_bytes);
                    match self.look_only()? {
                        Some(outcome) => return Ok(outcome),
                        None => continue,
                    }
                }
                room => room?,
            };
            match (self.decode_and_publish(blob, companions, &room), room.refused()) {
                (Err(_), Some(needed)) => table_bytes = needed.max(table_bytes) + needed / 4,
                (Ok(outcome), _) if outcome.info.blobs.first().is_some_and(|(_, got)| *got > size) => {
                    drop(room);
                    return space.trim(self.cancel).map(|()| outcome);
                }
                (outcome, _) => return outcome,
            }
        }
    }

    fn is_command_for_table(&self) -> bool {
        self.task.wait == RoomWait::Command && self.task.goal.needs_tables()
    }

    /// The size that the table had when it was last built or measured. Only a limit cares.
    fn noted_size(&self) -> Result<Option<u64>> {
        if !self.context.space.limits_tables() {
            return Ok(None);
        }
        let Some(blobs) = self.identify()?.0 else {
            return Ok(None);
        };
        let keys = self.resolved.table_keys(self.shard, &blobs);
        Ok(keys
            .into_iter()
            .find_map(|key| Note::read(&self.context.store, key)?.table_bytes))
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
        self.context
            .fetcher
            .cached(self.shard.data, Verify::Rehash, self.cancel)
    }

    fn decode_and_publish(&self, cached: Option<Blob>, companions: &[Blob], room: &Arc<Room>) -> Result<Outcome> {
        let context = self.context;
        let was_cached = cached.is_some();
        let _decoding = context.activity.decoding.raise();
        let decode_blob = |blob: &Blob| {
            let _core = context.cores.take(self.cancel)?;
            let drafted = self.decode(&mut BlobInput::new(blob, &context.activity), companions, room);
            blob.check_untouched().and(drafted)
        };
        let (blob, drafted) = match cached {
            Some(blob) => (blob, None),
            None => {
                let follow =
                    |arriving: Arriving| self.decode(&mut Follower::new(arriving, &context.activity), companions, room);
                context.fetcher.download(self.shard.data, Some(&follow), self.cancel)?
            }
        };
        let Drafted { decoded, writer, draft } = drafted.map_or_else(|| decode_blob(&blob), Ok)?;
        let blobs: Vec<_> = std::iter::once(&blob)
            .chain(companions)
            .map(|blob| (blob.digest, blob.size))
            .collect();
        if self.settled.is_some_and(|settled| settled != blobs) {
            return Err(Error::integrity(format!(
                "`{}` has changed since this job first read it",
                self.shard.data.name
            ))
            .with_hint("restore it, or start the job again to take the new content"));
        }
        let key = self.resolved.table_key(self.shard, &blobs, decoded.counts.rules);
        let table_bytes = writer
            .map(|writer| writer.finish(key, &decoded.blocks, &decoded.counts))
            .transpose()?;
        if let Some(table_bytes) = table_bytes {
            self.guess.lock().learn(blob.size, table_bytes);
        }
        let found = draft
            .map(|draft| context.tables.publish(draft, key, decoded.counts.clone()))
            .transpose()?;
        context
            .activity
            .tables_built
            .fetch_add(u64::from(found.is_some()), Relaxed);
        let info = ShardInfo {
            blobs,
            counts: Some(decoded.counts),
            key: Some(key),
            table_bytes,
        };
        self.note(&info)?;
        let keeps_nothing = matches!(self.task.goal, Goal::CountOnly | Goal::SizeOnly) && found.is_none();
        if (keeps_nothing || self.shard.data.is_transient()) && !was_cached && blob.in_cache {
            let entry = Entry {
                kind: EntryKind::Blobs,
                name: blob.digest,
                size: blob.size,
                used: std::time::UNIX_EPOCH,
            };
            drop(blob);
            context.store.remove(&entry, &mut Sweep::default())?;
        }
        self.outcome(info, found)
    }

    fn decode(&self, data: &mut dyn Input, companions: &[Blob], room: &Arc<Room>) -> Result<Drafted> {
        let is_stored = room.destination != Destination::Nowhere;
        let draft = is_stored
            .then(|| self.context.tables.draft(room.destination))
            .transpose()?;
        let writer = match &draft {
            Some(draft) => {
                let space = self.context.space.clone();
                let room = room.clone();
                let cancel = self.cancel.clone();
                let writer = TableWriter::new(draft.file(), draft.path())?;
                Some(writer.with_allowance(move |bytes| space.allow(&room, bytes, &cancel)))
            }
            None => (self.task.goal != Goal::CountOnly).then(TableWriter::measuring),
        };
        let decoded = self.decode_into(writer.as_ref(), data, companions)?;
        Ok(Drafted { decoded, writer, draft })
    }

    fn decode_into(&self, writer: Option<&TableWriter>, data: &mut dyn Input, companions: &[Blob]) -> Result<Decoded> {
        let mut readers = companions.iter().map(Blob::reader).collect::<Result<Vec<_>>>()?;
        let named = self.shard.companions().zip(&mut readers);
        let companions = named
            .map(|(file, input)| (file.name.as_str(), input as &mut dyn Input))
            .collect();
        let recipe = &self.resolved.shard_recipe(self.shard);
        let shard = shardfeed_decode::Shard {
            name: &self.shard.data.name,
            data,
            companions,
            recipe,
        };
        (self.decoder)()?.decode(shard, writer, &self.context.activity.decoded_bytes, self.cancel)
    }

    pub(super) fn note(&self, info: &ShardInfo) -> Result<()> {
        let Context {
            store,
            exposure,
            fetcher,
            ..
        } = self.context;
        if self.task.goal != Goal::CountOnly {
            exposure.announce(&self.resolved.listing.source, self.shard.data, fetcher);
        }
        let digests: Vec<Digest> = info.blobs.iter().map(|(digest, _)| *digest).collect();
        let note = |name: &str| Note {
            source: self.resolved.listing.source.clone(),
            name: name.to_owned(),
            blobs: digests.clone(),
            counts: None,
            table_bytes: None,
        };
        for (file, digest) in self.shard.files().zip(&digests) {
            if !file.is_in_place() && self.task.goal != Goal::CountOnly && Note::read(store, *digest).is_none() {
                note(&file.name).write(store, *digest)?;
            }
        }
        for (name, digest) in self.shard.data.archives() {
            if Note::read(store, digest).is_none() {
                let blobs = vec![digest];
                Note { blobs, ..note(name) }.write(store, digest)?;
            }
        }
        let Some(key) = info.key else { return Ok(()) };
        Note {
            counts: info.counts.clone(),
            table_bytes: info.table_bytes,
            ..note(&self.shard.data.name)
        }
        .write(store, key)
    }
}
