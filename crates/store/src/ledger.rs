//! A list of the changes to the cache's size, so that a process with a limit need not count every file again.
//!
//! It is an id and then one signed number a change, appended without a lock. A gain is booked after it happens and a
//! loss before, so a count that races with either errs upwards. Only a process with a limit creates it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use crate::layout::{RECORDS, Store};

pub(crate) const LEDGER: &str = "size.ledger";
/// A longer one is started afresh at the next count.
const LONGEST: u64 = 16 << 10;
const WORD: usize = 8;

/// How far a ledger has been read.
pub(crate) struct Bookmark {
    id: [u8; WORD],
    offset: u64,
}

impl Store {
    fn ledger_path(&self) -> PathBuf {
        self.root().join(RECORDS).join(LEDGER)
    }

    pub(crate) fn book_gain(&self, bytes: u64) {
        self.book(bytes.cast_signed());
    }

    pub(crate) fn book_loss(&self, bytes: u64) {
        self.book(-bytes.cast_signed());
    }

    fn book(&self, change: i64) {
        if change != 0
            && let Ok(mut ledger) = File::options().append(true).open(self.ledger_path())
        {
            // What is lost here is found by the next count.
            let _ = ledger.write_all(&change.to_le_bytes());
        }
    }

    /// The ledger's end. `None` if there can be no ledger.
    pub(crate) fn bookmark(&self) -> Option<Bookmark> {
        if let Some(known) = self.ledger_end().filter(|end| end.offset <= LONGEST) {
            return Some(known);
        }
        let temp = self.temp("ledger").ok()?;
        let id = fastrand::u64(..).to_le_bytes();
        temp.file().write_all(&id).ok()?;
        fs::rename(temp.path(), self.ledger_path()).ok()?;
        Some(Bookmark {
            id,
            offset: WORD as u64,
        })
    }

    fn ledger_end(&self) -> Option<Bookmark> {
        let (ledger, id) = self.open_ledger()?;
        let offset = ledger.metadata().ok()?.len();
        offset.is_multiple_of(WORD as u64).then_some(Bookmark { id, offset })
    }

    fn open_ledger(&self) -> Option<(File, [u8; WORD])> {
        let mut ledger = File::open(self.ledger_path()).ok()?;
        let mut id = [0; WORD];
        ledger.read_exact(&mut id).ok()?;
        Some((ledger, id))
    }

    /// The changes after the bookmark, which moves past them. `None` if its ledger is gone.
    pub(crate) fn changes_since(&self, bookmark: &mut Bookmark) -> Option<Vec<i64>> {
        let (mut ledger, _) = self.open_ledger().filter(|(_, id)| *id == bookmark.id)?;
        let mut bytes = Vec::new();
        ledger.seek(SeekFrom::Start(bookmark.offset)).ok()?;
        ledger.read_to_end(&mut bytes).ok()?;
        let (changes, _) = bytes.as_chunks::<WORD>();
        bookmark.offset += size_of_val(changes) as u64;
        Some(changes.iter().copied().map(i64::from_le_bytes).collect())
    }
}
