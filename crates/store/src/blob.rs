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

use crate::layout::is_same_file;
use crate::record::STAMP;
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
        })
    }

    /// The file, from its start.
    pub fn reader(&self) -> Result<&File> {
        (&self.file).rewind().doing("read", &self.path)?;
        Ok(&self.file)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader()?.read_to_end(&mut bytes).doing("read", &self.path)?;
        Ok(bytes)
    }

    pub fn hashes(&self, expected: Option<&Checksum>, cancel: &Cancel) -> Result<Hashes> {
        hash_reader(self.reader()?, Hasher::new(expected, self.size), cancel).doing("read", &self.path)
    }

    /// Fails if the file was written to since it was opened, for then what was read from it is not what was hashed.
    pub fn check_untouched(&self) -> Result<()> {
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
        let file = File::open(path).map_err(|cause| {
            Error::source(format!("cannot open `{}`: {cause}", path.display()))
                .with_hint("check the path and its permissions")
        })?;
        let mut blob = Blob::new(file, path.to_owned(), Digest([0; 32]), false)?;
        let key = Digest::of(path.as_os_str().as_bytes());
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
                let (seconds, nanos) = blob.identity.changed;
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
        Ok(Lookup::Found(
            self.local_blob(&blob.path, None, Verify::Rehash, cancel)?.0,
        ))
    }
}
