//! Source files, named by their SHA-256: in the cache, or hashed where they lie.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use shardfeed_error::{Cancel, Error, IoContext, Result};
use shardfeed_manifest::{Checksum, Digest, Hasher, Hashes};

use crate::extents::{Extent, Joined};
use crate::layout::is_same_file;
use crate::record::{STAMP, encode};
use crate::{EntryKind, Store, Temp};

const LOCAL: &str = "local";
const HASH_BUFFER: usize = 256 << 10;
/// File times move in ticks, so a file this young could change again without its time showing it.
const SETTLED: Duration = Duration::from_millis(50);

/// An open source file with the digest that it is believed to have.
#[derive(Debug)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    pub path: PathBuf,
    /// Else it is the user's own file, which is never changed, linked or evicted.
    pub in_cache: bool,
    file: File,
    identity: Identity,
    /// Its content was hashed since it was opened.
    proved: bool,
    /// Where it is not one whole file: its parts, each with the file that it lies in.
    parts: Vec<(Extent, Blob)>,
}

/// How much a file that seems unchanged is trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verify {
    /// It is read only if its size or time has changed.
    IfChanged,
    Rehash,
}

#[derive(Debug)]
pub enum Lookup {
    Found(Blob),
    Missing,
    /// It was there with the wrong content, and has been removed if the cache is writable.
    Damaged(Error),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    size: u64,
    inode: u64,
    modified: (i64, i64),
    /// Cannot be set back, unlike the modification time.
    changed: (i64, i64),
}

impl From<Metadata> for Identity {
    fn from(meta: Metadata) -> Self {
        let modified = (meta.mtime(), meta.mtime_nsec());
        let changed = (meta.ctime(), meta.ctime_nsec());
        Self {
            size: meta.len(),
            inode: meta.ino(),
            modified,
            changed,
        }
    }
}

pub fn hash_reader(mut reader: impl Read, mut hasher: Hasher, cancel: &Cancel) -> io::Result<Hashes> {
    let mut buffer = vec![0; HASH_BUFFER];
    loop {
        cancel.check()?;
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(hasher.finish()),
            Ok(read) => hasher.update(&buffer[..read]),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
}

impl Blob {
    fn new(file: File, path: PathBuf, digest: Digest, in_cache: bool) -> Result<Self> {
        let identity = Identity::from(file.metadata().doing("read", &path)?);
        Ok(Self {
            digest,
            size: identity.size,
            path,
            in_cache,
            file,
            identity,
            proved: false,
            parts: Vec::new(),
        })
    }

    /// Its digest is yet to be found.
    fn of_user(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|cause| {
            Error::source(format!("cannot open `{}`: {cause}", path.display()))
                .with_hint("check the path and its permissions")
        })?;
        Self::new(file, path.to_owned(), Digest([0; 32]), false)
    }

    /// Else it is parts of a user's files, and has only [`Blob::content`].
    pub fn is_one_file(&self) -> bool {
        self.parts.is_empty()
    }

    /// Its bytes, from the start.
    pub fn content(&self) -> impl Read + Send {
        let whole = self.is_one_file().then_some((&self.file, 0..u64::MAX >> 1));
        let parts = self
            .parts
            .iter()
            .map(|(extent, blob)| (&blob.file, extent.bytes.clone()));
        Joined::new(parts.chain(whole))
    }

    /// The file, from its start.
    pub fn reader(&self) -> Result<&File> {
        if !self.is_one_file() {
            return Err(Error::panicked("reading a piece as a file"));
        }
        (&self.file).rewind().doing("read", &self.path)?;
        Ok(&self.file)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader()?.read_to_end(&mut bytes).doing("read", &self.path)?;
        Ok(bytes)
    }

    pub fn hashes(&self, expected: Option<&Checksum>, cancel: &Cancel) -> Result<Hashes> {
        hash_reader(self.content(), Hasher::new(expected, self.size), cancel).doing("read", &self.path)
    }

    /// Fails if the file was written to since it was opened, for then what was read from it is not what was hashed.
    pub fn check_untouched(&self) -> Result<()> {
        self.parts.iter().try_for_each(|(_, blob)| blob.check_untouched())?;
        let now = Identity::from(self.file.metadata().doing("read", &self.path)?);
        if (now.size, now.modified) == (self.identity.size, self.identity.modified) {
            return Ok(());
        }
        Err(
            Error::integrity(format!("`{}` changed while it was being read", self.path.display()))
                .with_hint("run again once nothing writes to it"),
        )
    }
}

impl Store {
    pub fn blob(&self, digest: Digest, verify: Verify, cancel: &Cancel) -> Result<Lookup> {
        let Some(file) = self.lease(EntryKind::Blobs, digest)? else {
            return Ok(Lookup::Missing);
        };
        let mut blob = Blob::new(file, self.path(EntryKind::Blobs, digest), digest, true)?;
        let stamped = self.is_stamped(digest, &blob.file);
        if stamped && verify == Verify::IfChanged {
            return Ok(Lookup::Found(blob));
        }
        let found = blob.hashes(None, cancel)?.sha256;
        if found != digest {
            self.discard(EntryKind::Blobs, digest, &blob.file);
            let path = blob.path.display();
            let message =
                format!("the cached blob `{path}` is damaged: expected sha256:{digest}, found sha256:{found}");
            return Ok(Lookup::Damaged(Error::integrity(message)));
        }
        if !stamped {
            self.stamp(digest, &blob.file);
        }
        blob.proved = true;
        Ok(Lookup::Found(blob))
    }

    /// Admits a file whose content the caller has hashed to `digest`.
    pub fn publish_blob(&self, temp: &Temp, digest: Digest) -> Result<Blob> {
        let file = self.publish(temp, EntryKind::Blobs, digest)?;
        let path = self.path(EntryKind::Blobs, digest);
        if !is_same_file(temp.file(), &path) {
            // The file that had the name already may be the damaged one that we came to replace.
            match self.blob(digest, Verify::Rehash, &Cancel::default())? {
                Lookup::Found(blob) => return Ok(blob),
                _ => return Blob::new(self.publish(temp, EntryKind::Blobs, digest)?, path, digest, true),
            }
        }
        Ok(Blob {
            proved: true,
            ..Blob::new(file, path, digest, true)?
        })
    }

    pub fn put_blob(&self, bytes: &[u8]) -> Result<Blob> {
        let digest = Digest::of(bytes);
        if let Lookup::Found(blob) = self.blob(digest, Verify::Rehash, &Cancel::default())? {
            return Ok(blob);
        }
        let temp = self.temp("blob")?;
        io::Write::write_all(&mut temp.file(), bytes).doing("write", temp.path())?;
        self.publish_blob(&temp, digest)
    }

    /// Removes a damaged file, unless a repaired one has taken its name meanwhile.
    pub fn discard(&self, kind: EntryKind, name: Digest, damaged: &File) {
        let path = self.path(kind, name);
        if is_same_file(damaged, &path) && fs::remove_file(&path).is_ok() {
            self.remove_record(STAMP, name);
        }
    }

    /// Opens a user's file and hashes it in place.
    pub fn local_blob(
        &self,
        path: &Path,
        expected: Option<&Checksum>,
        verify: Verify,
        cancel: &Cancel,
    ) -> Result<(Blob, Hashes)> {
        let key = Digest::of(path.as_os_str().as_bytes());
        self.hashed(Blob::of_user(path)?, key, expected, verify, cancel)
    }

    /// As [`Store::local_blob`], for parts of files. It is known by the last one's path.
    pub fn local_parts(
        &self,
        extents: &[Extent],
        expected: Option<&Checksum>,
        verify: Verify,
        cancel: &Cancel,
    ) -> Result<(Blob, Hashes)> {
        let last = extents.last().ok_or_else(|| Error::panicked("opening a piece"))?;
        let open = |extent: &Extent| {
            let blob = Blob::of_user(&extent.path)?;
            if blob.size < extent.bytes.end {
                let path = extent.path.display();
                let message = format!(
                    "`{path}` is cut short: it has {} of {} bytes or more",
                    blob.size, extent.bytes.end
                );
                return Err(Error::integrity(message).with_hint("restore the file, or write the manifest again"));
            }
            Ok((extent.clone(), blob))
        };
        let parts: Vec<(Extent, Blob)> = extents.iter().map(open).collect::<Result<_>>()?;
        let states: Vec<_> = parts.iter().map(|(extent, blob)| (extent, &blob.identity)).collect();
        let key = Digest::of(&encode(&states));
        let blob = Blob {
            size: extents.iter().map(|extent| extent.bytes.end - extent.bytes.start).sum(),
            parts,
            ..Blob::of_user(&last.path)?
        };
        self.hashed(blob, key, expected, verify, cancel)
    }

    /// `key` names the record of its hashes.
    fn hashed(
        &self,
        mut blob: Blob,
        key: Digest,
        expected: Option<&Checksum>,
        verify: Verify,
        cancel: &Cancel,
    ) -> Result<(Blob, Hashes)> {
        let known = self
            .record::<(Identity, Hashes)>(LOCAL, key)
            .filter(|(identity, hashes)| {
                verify == Verify::IfChanged
                    && *identity == blob.identity
                    && expected.is_none_or(|expected| hashes.satisfy(expected))
            });
        let hashes = match known {
            Some((_, hashes)) => hashes,
            None => {
                let started = SystemTime::now();
                let hashes = blob.hashes(expected, cancel)?;
                blob.check_untouched()?;
                blob.proved = true;
                let of_parts = blob.parts.iter().map(|(_, part)| part.identity.changed);
                let (seconds, nanos) = of_parts.fold(blob.identity.changed, Ord::max);
                let changed = SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
                // No nanoseconds means a file system whose tick is a second or two.
                if changed + if nanos == 0 { SETTLED * 40 } else { SETTLED } < started {
                    self.put_record(LOCAL, key, &(&blob.identity, &hashes))?;
                }
                hashes
            }
        };
        blob.digest = hashes.sha256;
        Ok((blob, hashes))
    }

    /// Makes sure that the content is hashed before anything is made from it.
    pub fn prove(&self, blob: Blob, cancel: &Cancel) -> Result<Lookup> {
        if blob.proved {
            return Ok(Lookup::Found(blob));
        }
        if blob.in_cache {
            return self.blob(blob.digest, Verify::Rehash, cancel);
        }
        let extents: Vec<Extent> = blob.parts.into_iter().map(|(extent, _)| extent).collect();
        let (blob, _) = match extents[..] {
            [] => self.local_blob(&blob.path, None, Verify::Rehash, cancel)?,
            _ => self.local_parts(&extents, None, Verify::Rehash, cancel)?,
        };
        Ok(Lookup::Found(blob))
    }
}
