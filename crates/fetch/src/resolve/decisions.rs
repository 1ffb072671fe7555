//! Collects what listing a source settles for its user.

use parking_lot::Mutex;
use shardfeed_manifest::{Decision, some_of};

#[derive(Default)]
pub(super) struct Decisions(Mutex<Vec<Decision>>);

impl Decisions {
    /// For what the user may not expect.
    pub(super) fn tell(&self, text: String) {
        self.add(Decision::unexpected(text));
    }

    pub(super) fn mention(&self, text: String) {
        self.add(Decision { text, is_plain: true });
    }

    pub(super) fn tell_left_out<'a>(&self, names: impl IntoIterator<Item = &'a str>, why: &str) {
        if let Some(names) = some_of(names) {
            self.tell(format!("leaving out {names}: {why}"));
        }
    }

    pub(super) fn add(&self, decision: Decision) {
        let mut all = self.0.lock();
        if !all.contains(&decision) {
            all.push(decision);
        }
    }

    pub(super) fn take(&self) -> Vec<Decision> {
        std::mem::take(&mut self.0.lock())
    }
}
