//! Gives a Loader the tables of a daemon or of the embedded engine.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_loader::{Cause, Stats, TableSource};
use shardfeed_manifest::Digest;
use shardfeed_prepare::{Feed, RankReport, Stage};

pub(crate) struct FeedSource(pub Arc<dyn Feed>);

impl TableSource for FeedSource {
    fn lease(&self, shard: usize, damage: Option<&Error>) -> Result<(File, Digest)> {
        self.0.lease(shard, damage).map(|lease| (lease.file, lease.key))
    }

    fn require_room(&self, first: usize, tables: usize) -> Result<bool> {
        self.0.require_room(first, tables)
    }

    fn announce(&self, shards: &[usize]) {
        self.0.announce(shards);
    }

    fn cause(&self) -> Cause {
        match self.0.stage() {
            Stage::Download => Cause::Download,
            Stage::Decode => Cause::Decode,
            Stage::Disk => Cause::Disk,
        }
    }

    fn report(&self, stats: &Stats) {
        let Stats { rank, world_size, epoch, batches, samples, seconds, waited } = *stats;
        let [wait_download, wait_decode, wait_disk, wait_gather] = waited;
        self.0.report(&RankReport {
            rank,
            world_size,
            epoch,
            batches,
            samples,
            seconds,
            wait_download,
            wait_decode,
            wait_disk,
            wait_gather,
        });
    }

    fn close(&self) {
        self.0.close();
    }
}

impl FeedSource {
    /// In a forked child: lets go of the parent's sockets and locks. Their numbers stay taken, so that nothing else in
    /// the child is mistaken for them.
    pub(crate) fn forsake(&self) {
        let Ok(null) = File::open("/dev/null") else { return };
        for descriptor in self.0.descriptors() {
            // SAFETY: the descriptor is the feed's, and the child never uses or drops the feed again.
            unsafe { libc::dup3(null.as_raw_fd(), descriptor, libc::O_CLOEXEC) };
        }
    }
}
