//! What reading a shard turns up besides its rows.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use shardfeed_manifest::Truncated;

/// More would bury each other.
const MOST_GUESSES: usize = 20;

#[derive(Default)]
pub(crate) struct Findings {
    guesses: Mutex<BTreeSet<String>>,
    revised: AtomicBool,
    /// Of the columns that stages expect.
    seen: Mutex<BTreeSet<String>>,
    /// Bad rows that a stage has left out.
    skipped: AtomicU64,
    without_loss: AtomicU64,
    truncated: Mutex<Truncated>,
    /// Of the ids that the file holds.
    largest_id: AtomicU32,
    /// Of the rows that were parsed from text.
    table_bytes: AtomicU64,
}

impl Findings {
    /// Says what was taken for granted, and the option that settles it. It must not name the file.
    pub(crate) fn guess(&self, text: impl Into<String>) {
        let mut guesses = self.guesses.lock();
        guesses.insert(text.into());
        // The last in order goes, so that the threads' timing decides nothing.
        if guesses.len() > MOST_GUESSES {
            guesses.pop_last();
        }
    }

    /// Release 1 would have given other rows.
    pub(crate) fn revise(&self) {
        self.revised.store(true, Relaxed);
    }

    pub(crate) fn is_revised(&self) -> bool {
        self.revised.load(Relaxed)
    }

    pub(crate) fn see(&self, path: &str) {
        self.seen.lock().insert(path.to_owned());
    }

    pub(crate) fn has_seen(&self, path: &str) -> bool {
        self.seen.lock().contains(path)
    }

    pub(crate) fn skip(&self, rows: u64) {
        self.skipped.fetch_add(rows, Relaxed);
    }

    pub(crate) fn skipped(&self) -> u64 {
        self.skipped.load(Relaxed)
    }

    pub(crate) fn skip_without_loss(&self, rows: u64) {
        self.without_loss.fetch_add(rows, Relaxed);
        self.skip(rows);
    }

    pub(crate) fn truncate(&self, Truncated { cut, all }: Truncated) {
        let mut sum = self.truncated.lock();
        sum.cut.add(cut.texts, cut.tokens);
        sum.all.add(all.texts, all.tokens);
    }

    pub(crate) fn truncated(&self) -> Option<Truncated> {
        Some(*self.truncated.lock()).filter(|sum| sum.cut.texts > 0)
    }

    pub(crate) fn see_id(&self, id: u32) {
        self.largest_id.fetch_max(id, Relaxed);
    }

    pub(crate) fn largest_id(&self) -> u32 {
        self.largest_id.load(Relaxed)
    }

    /// Returns the total so far.
    pub(crate) fn add_table_bytes(&self, bytes: usize) -> u64 {
        self.table_bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64
    }

    pub(crate) fn into_guesses(self) -> Vec<String> {
        let without_loss = match self.without_loss.into_inner() {
            0 => None,
            1 => Some("1 row is left out, because none of its tokens carries loss".to_owned()),
            rows => Some(format!(
                "{rows} rows are left out, because none of their tokens carries loss"
            )),
        };
        self.guesses.into_inner().into_iter().chain(without_loss).collect()
    }
}
