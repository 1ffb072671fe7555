//! Room under a cache limit, promised to one writer and seen by all processes.
//!
//! A promise is an empty temporary file with the size in its name, so the kernel ends it with its process.

use std::fs;
use std::os::unix::fs::MetadataExt;

use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::Digest;

use crate::evict::claim;
use crate::layout::{RECORDS, TMP};
use crate::{Store, Sweep, Temp};

const PREFIX: &str = "room-";

#[derive(Debug)]
pub struct Reservation(#[expect(dead_code, reason = "held for its drop")] Temp);

/// What stood in the way of a reservation.
#[derive(Debug, Clone, Copy)]
pub struct Crowd {
    /// Leased files, and records.
    pub pinned: u64,
    /// Promised to writers, who will be done before long.
    pub reserved: u64,
}

impl Store {
    /// Evicts until `bytes` more fit under `limit`, and keeps that room for the caller's temporary files.
    pub fn reserve(&self, bytes: u64, limit: u64, cancel: &Cancel) -> Result<Result<Reservation, Crowd>> {
        let _turn = self.lock(Digest::of(PREFIX.as_bytes()), cancel, &|| ())?;
        let (mut reserved, mut abandoned) = (0u64, 0);
        for (name, path) in self.names_in(TMP) {
            let promised = name.strip_prefix(PREFIX).and_then(|rest| rest.split('.').next()?.parse().ok());
            match claim(&path, false) {
                None => reserved = reserved.saturating_add(promised.unwrap_or(0)),
                Some(file) => abandoned += file.metadata().map_or(0, |meta| meta.len()),
            }
        }
        let sizes = self.names_in(RECORDS).filter_map(|(_, path)| fs::metadata(path).ok());
        let records: u64 = sizes.map(|meta| meta.len().max(meta.blocks() * 512)).sum();
        let Some(room) = limit.checked_sub(bytes.saturating_add(reserved).saturating_add(records)) else {
            return Ok(Err(Crowd { pinned: records, reserved }));
        };
        let kept = self.evict_to(room.saturating_sub(abandoned), &mut Sweep::default())?;
        if kept > room {
            return Ok(Err(Crowd { pinned: kept + records, reserved }));
        }
        if kept + abandoned > room {
            self.sweep_litter(&mut Sweep::default())?;
        }
        Ok(Ok(Reservation(self.temp(&format!("{PREFIX}{bytes}"))?)))
    }

    /// The bytes in blobs and tables.
    pub fn used(&self) -> u64 {
        self.entries().iter().map(|entry| entry.size).sum()
    }
}
