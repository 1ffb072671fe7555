//! What every format does.

use shardfeed_error::Result;
use shardfeed_manifest::Counts;

use crate::job::Job;
use crate::rows::Part;
use crate::shard_file::ShardFile;

pub(crate) trait Format {
    /// Whether these first bytes can be of no other format.
    fn sniff(&self, _head: &[u8]) -> bool {
        false
    }

    /// Hands the rows to `job`.
    fn read(&self, job: &Job, data: ShardFile, companions: Vec<ShardFile>) -> Result<Part>;

    /// Whether a compressor's checksum vouches for a file. A bad row in it is then the publisher's, and not damage.
    fn trusts_checksum(&self) -> bool {
        true
    }

    /// Whether today's rules could read otherwise a file of which release 1's found `counts`.
    fn may_be_revised(&self, _counts: &Counts) -> bool {
        false
    }
}
