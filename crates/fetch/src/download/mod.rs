//! Gets a file into the cache, whatever its servers do.
//!
//! A *try* asks one place for what is missing. An *attempt* is one temporary file, filled by as many tries as it takes
//! while one thread hashes it and another checks it. Nothing is published until the digest, or else the check, agrees.

mod members;
mod mirrors;
mod pack;
mod peer;
mod sink;
mod state;
mod transfer;

use std::thread::{Builder, Scope, ScopedJoinHandle};

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, IoContext, Kind, Result, catch_panic};
use shardfeed_manifest::{Checksum, Digest, Hasher, Hashes, is_compressed_name};
use shardfeed_store::{Blob, Journal, hash_reader};

use self::mirrors::Mirrors;
pub use self::sink::Arriving;
use self::sink::{End, Sink};
pub use self::state::Check;
use self::state::{Attempt, Download, Filled};
use self::transfer::Try;
use crate::net::{Class, Fault};
use crate::place::Place;
use crate::validator::Validator;
use crate::{Fetcher, SourceFile};

/// A body of the wrong size is fetched all the same, so that its digest can be shown, unless it is this much too long.
const SURPLUS: u64 = 64 << 20;
/// A file this large is not fetched a third time to see the same unreadable bytes.
const LARGE: u64 = 32 << 20;
/// A file up to this size is not worth resuming, nor a thread that hashes it as it arrives.
const TINY: u64 = 256 << 10;

impl Fetcher {
    /// Fetches a file that is not in the cache. Hold the lock for [`SourceFile::key`] to do it once for all processes.
    ///
    /// `check` runs on a thread of its own, once an attempt. If it finds a file with no digest unreadable, the file is
    /// fetched again. If the digest matches, the blob is published whatever `check` says, and its error is returned.
    pub fn download<T: Send>(
        &self,
        file: &SourceFile,
        check: Option<Check<'_, T>>,
        cancel: &Cancel,
    ) -> Result<(Blob, Option<T>)> {
        if let Some(pack) = file
            .pack
            .as_ref()
            .filter(|pack| file.mirrors.is_empty() || !pack.is_local())
        {
            return self.pack(file, pack, cancel).map(|blob| (blob, None));
        }
        let places = self.allowed_places(file);
        let peers = (*self.peers)
            .as_ref()
            .map_err(Error::clone)?
            .as_ref()
            .filter(|_| !self.net.settings.offline);
        let peers = peers.filter(|_| !places.as_ref().is_ok_and(|places| places.iter().all(Place::is_local)));
        if let (Err(error), None) = (&places, peers) {
            return Err(error.clone());
        }
        self.store
            .require_writable()
            .map_err(|error| error.within(format_args!("`{}` is not cached", file.name)))?;
        let pin = self.pin_of(file);
        let expected = file
            .checksum
            .clone()
            .or(pin.as_ref().map(|pin| Checksum::Sha256(pin.sha256)));
        let size = pin.map(|pin| pin.size).or(file.size);
        let shown = self.net.progress.begin(&file.name, size);
        let download = Download {
            fetcher: self,
            file,
            cancel,
            expected,
            size,
            checked: check.is_some(),
            doubted: Mutex::default(),
            shown,
        };
        match peers
            .map(|peers| download.ask_peers(peers, check))
            .transpose()?
            .flatten()
        {
            Some(fetched) => Ok(fetched),
            None => download.pursue(places?, check),
        }
    }

    fn allowed_places(&self, file: &SourceFile) -> Result<Vec<Place>> {
        let name = &file.name;
        let mut places = file.places();
        let setting = places.iter().find_map(|place| self.forbidden_by(place));
        let setting = setting.or(self.net.settings.offline.then_some("--offline"));
        let is_absent = |place: &Place| matches!(place, Place::Path(path) if setting.is_some() && !path.exists());
        places.retain(|place| self.forbidden_by(place).is_none() && !is_absent(place));
        match setting {
            _ if !places.is_empty() => Ok(places),
            Some(setting) => Err(self.not_cached(format_args!("`{name}`"), setting)),
            None => Err(Error::source(format!(
                "`{name}` is not in the cache, and the manifest does not say where it is"
            ))
            .with_hint("name a URL or folder that has it with --mirror")),
        }
    }
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &'static str,
    work: impl FnOnce() -> Result<T> + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, Result<T>>> {
    let spawned = Builder::new()
        .name(name.into())
        .spawn_scoped(scope, move || catch_panic("reading a download", work));
    spawned.map_err(|cause| Error::io("start a thread", cause))
}

fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread
        .join()
        .unwrap_or_else(|_| Err(Error::panicked("reading a download")))
}

/// Wakes the followers on every way out of an attempt, so that they can be joined.
struct AbandonOnDrop<'a>(&'a Sink);

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end(End::Abandoned);
    }
}

impl Download<'_> {
    fn pursue<T: Send>(&self, places: Vec<Place>, check: Option<Check<'_, T>>) -> Result<(Blob, Option<T>)> {
        let store = &self.fetcher.store;
        let key = self.file.key();
        let mut mirrors = Mirrors::new(&self.fetcher.net, places);
        let usable = |journal: &Journal| {
            let trusted = self.expected.is_some() || journal.is_from_this_boot();
            trusted && self.can_join(journal.validator.as_ref())
        };
        let mut resumed = if self.is_tiny() {
            None
        } else {
            store.resume(key, usable)?
        };
        let mut last_unreadable: Option<Digest> = None;
        while mirrors.next().is_some() {
            let (partial, journal) = match resumed.take() {
                Some(resumed) => resumed,
                None if self.is_tiny() => (store.partial_without_journal(key)?, Journal::new(None, None)),
                None => (store.partial(key)?, Journal::new(None, None)),
            };
            let sink = Sink::new(partial, journal, self.shown.clone())?;
            match self.attempt(&sink, self.fill(&sink, &mut mirrors), check) {
                Ok(Attempt::Done(blob, made)) => return Ok((blob, made)),
                Ok(Attempt::Again) => {}
                Ok(Attempt::Rejected { mirror, fault, hashes }) => {
                    let is_unreadable = fault.error.kind == Kind::Unreadable;
                    mirrors.blame(mirror, fault, hashes.size);
                    if is_unreadable && last_unreadable.replace(hashes.sha256) == Some(hashes.sha256) {
                        mirrors.lose_hope(mirror, hashes.size > LARGE);
                    }
                }
                Err(Fault { error, .. }) => {
                    let is_resumable = self.can_join(sink.journal().validator.as_ref());
                    if is_resumable && (error.kind == Kind::Source || self.cancel.is_cancelled()) {
                        sink.keep();
                    }
                    return Err(error);
                }
            }
        }
        Err(mirrors.verdict())
    }

    fn attempt<T: Send>(
        &self,
        sink: &Sink,
        fill: impl Future<Output = Result<Option<Filled>, Fault>>,
        check: Option<Check<'_, T>>,
    ) -> Result<Attempt<T>, Fault> {
        std::thread::scope(|scope| {
            let _abandon = AbandonOnDrop(sink);
            let to_check = sink.follower();
            let hash = || {
                let hasher = Hasher::new(self.expected.as_ref(), self.size.unwrap_or_default());
                hash_reader(sink.follower(), hasher, self.cancel).map_err(|cause| Error::io("hash the download", cause))
            };
            let hashing = (!self.is_tiny()).then(|| spawn(scope, "sf-hash", hash)).transpose()?;
            // The check may tie up a core's worth of memory, so it does not start before there is something to read.
            let start = |check: Check<'_, T>| to_check.wait_beyond(0).and_then(|_| check(to_check));
            let checking = check
                .map(|check| spawn(scope, "sf-check", move || start(check)))
                .transpose()?;
            let compare = || spawn(scope, "sf-compare", || sink.contradiction(self.cancel));
            let comparing = self.expected.is_none().then(compare).transpose()?;

            let Some(filled) = self.fetcher.block_on(self.cancel, fill)? else {
                return Ok(Attempt::Again);
            };
            sink.end(End::Complete);
            let data = &sink.partial.data;
            if hashing.as_ref().is_some_and(|hashing| !hashing.is_finished()) {
                data.file().sync_data().doing("write", data.path())?;
            }
            let hashes = hashing.map_or_else(hash, join)?;
            let reject = |error: Error| {
                let fault = Fault::of(Class::Corrupt, error);
                let hashes = hashes.clone();
                Ok(filled
                    .mirror
                    .map_or(Attempt::Again, |mirror| Attempt::Rejected { mirror, fault, hashes }))
            };
            let publish = || {
                let blob = self.fetcher.store.publish_blob(data, hashes.sha256)?;
                self.fetcher
                    .pin(self.file, &blob, filled.validator.clone())
                    .map(|()| blob)
            };
            if let Some(mismatch) = self.mismatch(&hashes, &filled) {
                return reject(mismatch);
            }
            if self.expected.is_some() {
                let blob = publish()?;
                return Ok(Attempt::Done(blob, checking.map(join).transpose()?));
            }
            if let Some(stated) = comparing.map(join).transpose()?.flatten() {
                let earlier = self.doubted.lock().replace(hashes.sha256);
                if !stated.is_certain && earlier.is_none() {
                    return Ok(Attempt::Again);
                }
                // The same bytes twice show that this ETag is no MD5.
                if stated.is_certain || earlier != Some(hashes.sha256) {
                    let cause = format!(
                        "the bytes do not fit the server's own `{}`; nothing was cached",
                        stated.header
                    );
                    return reject(
                        Error::integrity(format!("checksum mismatch\n  {cause}"))
                            .with_hint("try again, or upload the file again if it is damaged at the source"),
                    );
                }
            }
            match checking.map(join).transpose() {
                Ok(made) => Ok(Attempt::Done(publish()?, made)),
                Err(error) if error.kind == Kind::Unreadable => reject(error),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// Tries until the sink is full. `None` means that what it holds is of no use.
    async fn fill(&self, sink: &Sink, mirrors: &mut Mirrors<'_>) -> Result<Option<Filled>, Fault> {
        let mut first_source = None;
        loop {
            let at = mirrors.next().ok_or_else(|| mirrors.verdict())?;
            let known = sink.journal().clone();
            let can_go_on = known.size.is_some() && self.can_join(known.validator.as_ref());
            if known.bytes_done() == 0 {
                first_source = Some(at);
            } else if !(can_go_on && mirrors.all[at].serves_ranges) {
                return Ok(None);
            }
            first_source = first_source.filter(|first| *first == at);
            mirrors.back_off(at).await;
            let fault = match (Try {
                download: self,
                mirror: &mirrors.all[at],
                sink,
            })
            .run()
            .await
            {
                Ok(()) => {
                    let validator = sink
                        .journal()
                        .validator
                        .clone()
                        .map(|value| Validator::new(&mirrors.all[at].visit.place, value));
                    return Ok(Some(Filled {
                        mirror: first_source,
                        validator,
                        vouched: None,
                    }));
                }
                Err(fault) if fault.class == Class::Fatal => return Err(fault),
                // The part that we had was of another version or mirror, which is no fault of this place.
                Err(fault) if fault.class == Class::Changed && first_source.is_none() => return Ok(None),
                Err(fault) => fault,
            };
            let class = fault.class;
            let done = sink.journal().bytes_done();
            mirrors.blame(at, fault, done);
            if matches!(class, Class::Changed | Class::Corrupt | Class::NoRanges) {
                return Ok(None);
            }
        }
    }

    fn is_tiny(&self) -> bool {
        self.size.is_some_and(|size| size <= TINY)
    }

    /// Whether parts from several replies can be joined, because a mix of two versions would be noticed.
    fn can_join(&self, validator: Option<&String>) -> bool {
        self.expected.is_some() || validator.is_some() || (self.checked && is_compressed_name(&self.file.name))
    }

    fn check_bound(&self, len: u64) -> Result<(), Fault> {
        match (&self.expected, self.size) {
            (Some(expected), Some(size)) if len > size.saturating_add(SURPLUS) => {
                let message =
                    format!("size mismatch\n  expected {size} bytes with {expected}, and the server has {len} or more");
                Err(Fault::of(Class::Corrupt, Error::integrity(message)))
            }
            _ => Ok(()),
        }
    }

    fn mismatch(&self, hashes: &Hashes, filled: &Filled) -> Option<Error> {
        let wrong_size = self.size.filter(|size| *size != hashes.size);
        let sizes = wrong_size.map(|size| format!("{} bytes where {size} were expected", hashes.size));
        let Some(expected) = &self.expected.clone().or(filled.vouched.map(Checksum::Sha256)) else {
            let is_listed_version = filled
                .validator
                .as_ref()
                .is_some_and(|got| Some(&got.value) == self.file.version.as_ref());
            return sizes
                .filter(|_| is_listed_version)
                .map(|sizes| Error::integrity(format!("received {sizes}")));
        };
        let sizes = sizes.map(|sizes| format!(" ({sizes})")).unwrap_or_default();
        (!hashes.satisfy(expected)).then(|| {
            let received = hashes.comparable();
            Error::integrity(format!("checksum mismatch\n  expected {expected}, received {received}{sizes}; nothing was cached"))
                .with_hint(if self.file.checksum.is_some() && !self.file.from_manifest {
                    "try another place with --mirror; if the file changed on purpose, give its new digest with --checksums"
                } else {
                    "try another place with --mirror; if the file changed on purpose, prefetch its source again to pin the new bytes"
                })
        })
    }
}
