//! Which of a dataset's shards are wanted and done. Each counts once, however often it is asked for.

use std::collections::HashSet;

use crate::activity::Tally;
use crate::shard::Shard;

#[derive(Default)]
pub(super) struct Checklist {
    wanted: HashSet<(String, usize)>,
    done: HashSet<(String, usize)>,
    pub tally: Tally,
}

impl Checklist {
    pub(super) fn expect(&mut self, shard: Shard) {
        if self.wanted.insert((shard.split.to_owned(), shard.index)) {
            self.tally.wanted += 1;
            shard.data.size.into_iter().for_each(|size| self.learn(size));
        }
    }

    /// `size` is that of its file, as it turned out.
    pub(super) fn finish(&mut self, shard: Shard, size: u64) {
        if self.done.insert((shard.split.to_owned(), shard.index)) {
            self.tally.done += 1;
            self.tally.bytes_done = self.tally.bytes_done.saturating_add(shard.data.size.unwrap_or(size));
            if shard.data.size.is_none() {
                self.learn(size);
            }
        }
    }

    fn learn(&mut self, size: u64) {
        self.tally.sized += 1;
        self.tally.bytes = self.tally.bytes.saturating_add(size);
    }
}
