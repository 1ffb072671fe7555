//! Reads a media folder's files in order: from a disk, from archives, or many at once from a server.

use std::cell::Cell;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shardfeed_error::{Cancel, Error, IoContext, Result};
use shardfeed_manifest::{Digest, Hasher};
use shardfeed_store::{Blob, Verify};

use super::state::Check;
use crate::archive::{Archive, Container, Opened, append, is_plain_tar};
use crate::net::{Class, Fault, Lane};
use crate::pack::{Holder, Member};
use crate::place::Place;
use crate::visit::Visit;
use crate::{Fetcher, SourceFile};

/// The time for such a file is mostly latency.
const SMALL_BYTES: u64 = 1 << 20;
/// Files may arrive this many rounds of connections ahead of a slow one.
const AHEAD: usize = 4;

impl Fetcher {
    /// Hands `take` the bytes of each member, which are of its size.
    pub(crate) fn read_members(
        &self,
        members: &[Member<SourceFile>],
        cancel: &Cancel,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut archives = HashMap::<Digest, Opened>::new();
        for member in members {
            if let Holder::Archive { archive, .. } = &member.holder
                && let Entry::Vacant(slot) = archives.entry(archive.digest)
            {
                slot.insert(self.open_archive(archive, cancel)?);
            }
        }
        let mut deliver = |member: &Member<SourceFile>, fetched: &[u8]| {
            cancel.check()?;
            self.net.progress.tick();
            match &member.holder {
                Holder::Folder(root) => take(&read_file(&root.join(&member.name), member.size)?),
                Holder::Archive { archive, at, size } => {
                    let opened = archives
                        .get_mut(&archive.digest)
                        .ok_or_else(|| Error::panicked("packing"))?;
                    let read = opened.read(&archive.file.name, *at, *size, cancel);
                    take(&read.map_err(|error| error.within(format_args!("`{}`", member.name)))?)
                }
                Holder::File(_) | Holder::Absent => take(fetched),
            }
        };
        if members.iter().any(|member| matches!(member.holder, Holder::File(_))) {
            let fetch = async |member: &Member<SourceFile>| match &member.holder {
                Holder::File(file) => self.fetch_member(file, cancel).await,
                _ => Ok(Bytes::new()),
            };
            self.block_on(cancel, async {
                let ahead = AHEAD * self.net.settings.small_connections.max(self.net.settings.connections);
                let mut fetched = stream::iter(members)
                    .map(fetch)
                    .buffered(ahead)
                    .zip(stream::iter(members));
                while let Some((bytes, member)) = fetched.next().await {
                    deliver(member, &bytes?)?;
                }
                Ok(())
            })?;
        } else {
            members.iter().try_for_each(|member| deliver(member, &[]))?;
        }
        archives.values().try_for_each(Opened::check_untouched)
    }

    /// A whole file's blob. What `check` makes comes too, if it had to be downloaded.
    pub(crate) fn whole_blob<T: Send>(
        &self,
        file: &SourceFile,
        check: Option<Check<'_, T>>,
        cancel: &Cancel,
    ) -> Result<(Blob, Option<T>)> {
        if let Some(blob) = self.cached(file, Verify::IfChanged, cancel)? {
            return Ok((blob, None));
        }
        let _lock = self.store.lock(file.key(), cancel, &|| self.net.progress.tick())?;
        match self.cached(file, Verify::IfChanged, cancel)? {
            Some(blob) => Ok((blob, None)),
            None => self.download(file, check, cancel),
        }
    }

    fn open_archive(&self, archive: &Archive<SourceFile>, cancel: &Cancel) -> Result<Opened> {
        let name = &archive.file.name;
        let mut unpacked = archive.unpacked.lock();
        if let Some(temp) = &*unpacked {
            return Ok(Opened::Unpacked(temp.clone()));
        }
        let (blob, _) = self.whole_blob::<()>(&archive.file, None, cancel)?;
        if blob.digest != archive.digest {
            return Err(changed(name));
        }
        if archive.container == Container::Zip {
            return Opened::zip(name, blob);
        }
        if is_plain_tar(&blob)? {
            return Ok(Opened::Tar(blob));
        }
        let temp = self.store.temp("archive")?;
        let mut take = |bytes: &[u8]| {
            self.net.progress.tick();
            append(&temp, bytes)
        };
        self.readers.decompress(name, &mut blob.content(), &mut take, cancel)?;
        blob.check_untouched()?;
        Ok(Opened::Unpacked(unpacked.insert(Arc::new(temp)).clone()))
    }

    async fn fetch_member(&self, file: &SourceFile, cancel: &Cancel) -> Result<Bytes, Fault> {
        let mut outcome = Err(Error::panicked("fetching a file").into());
        for place in self.allowed_places(file)? {
            let is_small = matches!(place, Place::Object(..)) && file.size <= Some(SMALL_BYTES);
            let lane = if is_small { Lane::Small } else { Lane::Usual };
            let visit = Visit::from(place);
            let doubted = Cell::new(None);
            let fetch = async || self.fetch_once(file, &visit, &doubted, cancel).await;
            let retries = self.net.settings.retries;
            outcome = self.net.retrying_in(lane, &visit.place, retries, fetch).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// `doubted` are the bytes that last did not fit an ETag.
    async fn fetch_once(
        &self,
        file: &SourceFile,
        visit: &Visit,
        doubted: &Cell<Option<Digest>>,
        cancel: &Cancel,
    ) -> Result<Bytes, Fault> {
        let size = file.size.unwrap_or_default();
        let mut reply = self.open(visit, None).await?;
        let is_listed_object = matches!(visit.place, Place::Object(..)) && file.mirrors.is_empty();
        if is_listed_object && reply.validator != file.version {
            return Err(Fault::of(Class::Refused, changed(&file.name)));
        }
        let bytes = reply.read(&self.net, size).await?;
        if !visit.place.is_local() {
            self.net.progress.origin_bytes.fetch_add(bytes.len() as u64, Relaxed);
        }
        let corrupt = |cause: String| {
            let error = Error::integrity(cause).with_hint("try again, or upload the file again if it is damaged");
            Err(Fault::of(Class::Corrupt, error))
        };
        if bytes.len() as u64 != size {
            return corrupt(format!("received {} bytes where {size} were expected", bytes.len()));
        }
        if let Some(expected) = &file.checksum {
            let mut hasher = Hasher::new(Some(expected), size);
            hasher.update(&bytes);
            let hashes = hasher.finish();
            if !hashes.satisfy(expected) {
                return corrupt(format!(
                    "checksum mismatch\n  expected {expected}, received {}",
                    hashes.comparable()
                ));
            }
        } else if let Some(stated) = &reply.stated
            && !stated
                .fits(&bytes[..], cancel)
                .map_err(|cause| Error::io("hash the download", cause))?
        {
            // The same bytes twice show that this ETag is no MD5.
            let digest = Some(Digest::of(&bytes));
            if stated.is_certain || doubted.replace(digest) != digest {
                return corrupt(format!("the bytes do not fit the server's own `{}`", stated.header));
            }
        }
        Ok(bytes)
    }
}

fn changed(name: &str) -> Error {
    Error::integrity(format!("`{name}` has changed since it was listed"))
        .with_hint("restore it, or prefetch the source again to take the new content")
}

fn read_file(path: &Path, size: u64) -> Result<Vec<u8>> {
    let mut content = Vec::with_capacity(size as usize + 1);
    File::open(path)
        .and_then(|file| file.take(size + 1).read_to_end(&mut content))
        .doing("read", path)?;
    if content.len() as u64 != size {
        return Err(
            Error::integrity(format!("`{}` changed while it was being read", path.display()))
                .with_hint("run again once nothing writes to it"),
        );
    }
    Ok(content)
}
