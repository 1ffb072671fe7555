//! Which blob a source file turned out to be, and finding it again without the network.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::{Checksum, Digest};
use shardfeed_store::{Blob, Lookup, Verify};

use crate::place::Place;
use crate::validator::Validator;
use crate::{Fetcher, SourceFile};

const PIN: &str = "pin";
/// Hashing a file this large takes long enough for someone to wonder whether we are alive.
const SLOW_TO_HASH: u64 = 256 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub sha256: Digest,
    pub size: u64,
    pub time: SystemTime,
    pub validator: Option<Validator>,
}

impl Fetcher {
    /// The file's SHA-256 and size, if they are published or were pinned earlier. It reads no blob.
    pub fn pinned(&self, file: &SourceFile) -> Option<(Digest, u64)> {
        if !file.from_manifest && file.origin.as_ref().is_some_and(Place::is_local) {
            return None;
        }
        let digest = self.known_digest(file)?;
        let pinned_size = || {
            let mut pins = [file.key(), file.origin_key()]
                .into_iter()
                .filter_map(|key| self.pin_at(key));
            pins.find(|pin| pin.sha256 == digest).map(|pin| pin.size)
        };
        Some((
            digest,
            file.size.filter(|_| file.checksum.is_some()).or_else(pinned_size)?,
        ))
    }

    pub(crate) fn known_digest(&self, file: &SourceFile) -> Option<Digest> {
        (file.checksum.as_ref().and_then(Checksum::sha256)).or_else(|| Some(self.pin_of(file)?.sha256))
    }

    pub(crate) fn pin_of(&self, file: &SourceFile) -> Option<Pin> {
        // An object that was overwritten after an earlier listing may since have been restored.
        let is_outdated =
            |pin: &Pin| pin.time < self.started && !self.net.settings.offline && file.is_contradicted_by(pin);
        self.pin_at(file.key())
            .filter(|pin| Some(pin.time) != file.stale_pin && !is_outdated(pin))
    }

    pub(crate) fn pin_at(&self, key: Digest) -> Option<Pin> {
        self.store.record(PIN, key)
    }

    pub(crate) fn pin(&self, file: &SourceFile, blob: &Blob, validator: Option<Validator>) -> Result<()> {
        let pin = Pin {
            sha256: blob.digest,
            size: blob.size,
            time: SystemTime::now(),
            validator,
        };
        if file
            .checksum
            .as_ref()
            .is_some_and(|checksum| checksum.sha256().is_none())
        {
            self.store.put_record(PIN, file.key(), &pin)?;
        }
        // An old manifest says nothing of what its URLs hold today.
        if file.from_manifest {
            return Ok(());
        }
        self.store.put_record(PIN, file.origin_key(), &pin)
    }

    /// Finds the file's bytes without the network.
    ///
    /// A damaged blob is removed and counts as absent, unless nothing could replace it.
    pub fn cached(&self, file: &SourceFile, verify: Verify, cancel: &Cancel) -> Result<Option<Blob>> {
        self.alive_while(file.size, || match file.path_in_place() {
            Some(path) if !file.from_manifest => self.in_place(file, path, verify, cancel).map(Some),
            Some(path) => match self.in_cache(file, verify, cancel)? {
                None if path.exists() => self.in_place(file, path, verify, cancel).map(Some),
                found => Ok(found),
            },
            None => self.in_cache(file, verify, cancel),
        })
    }

    fn in_place(&self, file: &SourceFile, path: &Path, verify: Verify, cancel: &Cancel) -> Result<Blob> {
        let expected = file.checksum.as_ref();
        let (blob, hashes) = if file.is_cut() {
            self.store.local_parts(&file.extents(path)?, expected, verify, cancel)?
        } else {
            self.store.local_blob(path, expected, verify, cancel)?
        };
        let Some(expected) = expected.filter(|expected| !hashes.satisfy(expected)) else {
            return Ok(blob);
        };
        let path = path.display();
        let piece = file.is_cut().then(|| format!("the piece `{}` of ", file.name));
        let piece = piece.unwrap_or_default();
        let found = hashes.comparable();
        Err(Error::integrity(format!(
            "checksum mismatch for {piece}`{path}`\n  expected {expected}, found {found}"
        ))
        .with_hint("restore the file; if it changed on purpose, write the manifest or the checksums again"))
    }

    fn in_cache(&self, file: &SourceFile, verify: Verify, cancel: &Cancel) -> Result<Option<Blob>> {
        let Some(digest) = self.known_digest(file) else {
            return self.under_new_checksum(file, cancel);
        };
        match self.store.blob(digest, verify, cancel)? {
            Lookup::Found(blob) => Ok(Some(blob)),
            Lookup::Missing => Ok(None),
            Lookup::Damaged(error) => {
                let error = error.within(format_args!("`{}`", file.name));
                let is_out_of_reach = file.places().iter().all(|place| self.forbidden_by(place).is_some());
                if !self.store.is_writable() || is_out_of_reach && file.pack.is_none() {
                    return Err(error.with_hint("prefetch the source again with the network and a writable cache"));
                }
                tracing::warn!("{}; fetching it again", error.message);
                self.net.progress.repairs.fetch_add(1, Ordering::Relaxed);
                Ok(None)
            }
        }
    }

    /// A file that was fetched before its MD5 or git hash was known need not be fetched again.
    fn under_new_checksum(&self, file: &SourceFile, cancel: &Cancel) -> Result<Option<Blob>> {
        let Some(expected) = &file.checksum else {
            return Ok(None);
        };
        let Some(pin) = self.pin_at(file.origin_key()) else {
            return Ok(None);
        };
        let Lookup::Found(blob) = self.store.blob(pin.sha256, Verify::IfChanged, cancel)? else {
            return Ok(None);
        };
        let hashes = blob.hashes(Some(expected), cancel)?;
        if hashes.sha256 != blob.digest || !hashes.satisfy(expected) {
            return Ok(None);
        }
        self.pin(file, &blob, pin.validator)?;
        Ok(Some(blob))
    }

    fn alive_while<T>(&self, size: Option<u64>, work: impl FnOnce() -> T) -> T {
        self.net.progress.tick();
        if size < Some(SLOW_TO_HASH) {
            return work();
        }
        std::thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            let _ = std::thread::Builder::new()
                .name("sf-alive".into())
                .spawn_scoped(scope, move || {
                    while done.recv_timeout(Duration::from_millis(500)) == Err(mpsc::RecvTimeoutError::Timeout) {
                        self.net.progress.tick();
                    }
                });
            work()
        })
    }
}
