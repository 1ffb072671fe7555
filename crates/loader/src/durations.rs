//! How long each row's audio lasts, by its header.

use std::sync::Arc;

use shardfeed_audio::Audio;
use shardfeed_error::Result;
use shardfeed_feed::{Feed, TableId};
use shardfeed_table::{BYTES, cell};

use crate::crew::Crew;
use crate::split::{MappedSplit, OpenTable};
use crate::staffing::Settle;

/// Every rank of a node does this at the same time.
const MAX_THREADS: usize = 8;

/// The milliseconds of each row's longest file among `columns`. It waits for all tables.
///
/// A broken file has none. The batch that holds it reports it.
pub(crate) fn of_rows(split: &MappedSplit, feed: &dyn Feed, source: usize, columns: &[&str]) -> Result<Vec<u32>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let crew = Crew::start(threads.min(MAX_THREADS), &(Arc::new(|| ()) as Settle))?;
    let of_table = |open: &OpenTable| {
        let of_block = |at| {
            let block = open.table.block(at)?;
            let longest = |row| {
                let files = columns
                    .iter()
                    .filter_map(|name| cell(block.column_by_name(name)?, BYTES, row));
                let opened = files.filter_map(|file| Audio::open(file).ok());
                opened.map(|audio| (audio.seconds() * 1000.0) as u32).max().unwrap_or(0)
            };
            Ok((0..block.num_rows()).map(longest).collect())
        };
        let blocks = crew.map((0..open.table.block_sizes().len()).collect(), of_block);
        Ok(blocks.into_iter().collect::<Result<Vec<Vec<u32>>>>()?.concat())
    };
    let counts = split.counts();
    let mut durations = Vec::new();
    for shard in split.filled_shards() {
        let all = split.read(feed, TableId { source, shard }, of_table)?;
        durations.extend(&all[split.skipped_rows(shard) as usize..][..counts[shard].rows as usize]);
    }
    Ok(durations)
}
