//! Small facts kept beside the data: pins, listings, counts and stamps.
//!
//! A record can be worked out again, so one that is damaged or cannot be written counts as absent.

use std::fs::{self, File, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardfeed_error::{IoContext, Result};
use shardfeed_manifest::Digest;
use xxhash_rust::xxh3::xxh3_64;

use crate::Store;
use crate::layout::RECORDS;

pub(crate) const STAMP: &str = "stamp";
/// More than any stamp takes.
const STAMP_BYTES: usize = 256;
/// What a small record takes on disk.
pub const RECORD_BYTES: u64 = 4 << 10;

pub(crate) fn size_on_disk(len: u64) -> u64 {
    len.next_multiple_of(RECORD_BYTES)
}

fn size_at(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |meta| size_on_disk(meta.len()))
}

/// A published file's size and time when its content was last proved. The record's own time is its last use.
#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    size: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(meta: Metadata) -> Self {
        Self {
            size: meta.len(),
            modified: (meta.mtime(), meta.mtime_nsec()),
        }
    }
}

/// One line of JSON after its checksum.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(value).unwrap_or_default();
    format!("{:016x} {json}\n", xxh3_64(json.as_bytes())).into_bytes()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let line = str::from_utf8(bytes.split(|byte| *byte == b'\n').next()?).ok()?;
    let (checksum, json) = line.split_once(' ')?;
    (u64::from_str_radix(checksum, 16).ok()? == xxh3_64(json.as_bytes())).then(|| serde_json::from_str(json).ok())?
}

impl Store {
    pub(crate) fn record_path(&self, kind: &str, key: Digest) -> PathBuf {
        self.root().join(RECORDS).join(format!("{key}.{kind}"))
    }

    pub fn record<T: DeserializeOwned>(&self, kind: &str, key: Digest) -> Option<T> {
        decode(&fs::read(self.record_path(kind, key)).ok()?)
    }

    pub(crate) fn record_time(&self, kind: &str, key: Digest) -> Option<SystemTime> {
        fs::metadata(self.record_path(kind, key)).ok()?.modified().ok()
    }

    /// Does nothing in a read-only cache.
    pub fn put_record(&self, kind: &str, key: Digest, value: &impl Serialize) -> Result<()> {
        if !self.is_writable() {
            return Ok(());
        }
        let temp = self.temp("record")?;
        let bytes = encode(value);
        temp.file().write_all(&bytes).doing("write", temp.path())?;
        let path = self.record_path(kind, key);
        let replaced = size_at(&path);
        match self.with_folders(|| fs::rename(temp.path(), &path)) {
            Ok(()) => self.book_gain(size_on_disk(bytes.len() as u64).saturating_sub(replaced)),
            Err(cause) => tracing::debug!("the {kind} record {key} was not kept: {cause}"),
        }
        Ok(())
    }

    pub fn remove_record(&self, kind: &str, key: Digest) {
        self.remove_record_at(&self.record_path(kind, key));
    }

    pub(crate) fn remove_record_at(&self, path: &Path) {
        let size = size_at(path);
        self.book_loss(size);
        if fs::remove_file(path).is_err() {
            self.book_gain(size);
        }
    }

    /// Notes that the content of a published file has just been proved.
    pub fn stamp(&self, name: Digest, file: &File) {
        if let Ok(meta) = file.metadata() {
            // Without a stamp the file is merely checked again.
            let _ = self.put_record(STAMP, name, &Stamp::from(meta));
        }
    }

    /// Whether the file's size and time are what they were when it was last proved.
    pub fn is_stamped(&self, name: Digest, file: &File) -> bool {
        file.metadata()
            .is_ok_and(|meta| self.read_stamp(name) == Some(Stamp::from(meta)))
    }

    /// Every use of a file comes by here, so it takes one read and does not ask for the size.
    fn read_stamp(&self, name: Digest) -> Option<Stamp> {
        let mut bytes = [0; STAMP_BYTES];
        let len = File::open(self.record_path(STAMP, name)).ok()?.read(&mut bytes).ok()?;
        decode(&bytes[..len])
    }

    pub(crate) fn mark_used(&self, name: Digest) {
        // Setting both times to now needs only write permission, which the group has; anything else needs ownership.
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        let times = Timestamps {
            last_access: now,
            last_modification: now,
        };
        let _ = rustix::fs::utimensat(CWD, self.record_path(STAMP, name), &times, AtFlags::empty());
    }
}
