//! Maps a table and checks each block as it is read. An error of the kind `Integrity` means damage.

use std::fs::File;
use std::os::unix::fs::FileExt;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Counts, Digest, Rules};
use xxhash_rust::xxh3::xxh3_64;

use crate::format::{BlockEntry, ENTRY_BYTES, MAGIC, Origin, Summary, TRAILER_BYTES, words};
use crate::memory::{Mapping, Pages};
use crate::names::TOKENS;

/// A table's index and counts, read without mapping it.
#[derive(Debug)]
pub struct Footer {
    pub counts: Counts,
    blocks: Vec<BlockEntry>,
    origins: Vec<Origin>,
}

impl Footer {
    pub fn read(file: &File, key: Digest) -> Result<Self> {
        Self::parse(file, key).ok_or_else(|| Error::integrity("its index is damaged"))
    }

    fn parse(file: &File, key: Digest) -> Option<Self> {
        let trailer_at = file.metadata().ok()?.len().checked_sub(TRAILER_BYTES)?;
        let mut trailer = [0; TRAILER_BYTES as usize];
        file.read_exact_at(&mut trailer, trailer_at).ok()?;
        let [index_len, summary_len, checksum, magic] = words(&trailer);
        let index_at = trailer_at
            .checked_sub(index_len.checked_add(summary_len)?)
            .filter(|_| magic == MAGIC)?;
        let mut bytes = vec![0; (trailer_at - index_at) as usize];
        file.read_exact_at(&mut bytes, index_at)
            .ok()
            .filter(|()| xxh3_64(&bytes) == checksum)?;
        let (index, summary) = bytes.split_at(index_len as usize);
        let summary: Summary = serde_json::from_slice(summary).ok()?;
        let blocks: Vec<BlockEntry> = index
            .as_chunks::<ENTRY_BYTES>()
            .0
            .iter()
            .map(BlockEntry::decode)
            .collect();
        let inside = blocks
            .iter()
            .all(|block| block.offset.saturating_add(block.len) <= index_at);
        (inside && summary.key == key).then_some(Self {
            counts: summary.counts,
            origins: summary.origins,
            blocks,
        })
    }

    /// Checks every block with plain reads, which are safe on any file system.
    pub fn check_blocks(&self, file: &File) -> Result<()> {
        let mut bytes = Vec::new();
        for (at, block) in self.blocks.iter().enumerate() {
            bytes.resize(block.len as usize, 0);
            if file.read_exact_at(&mut bytes, block.offset).is_err() || xxh3_64(&bytes) != block.checksum {
                return Err(bad_block(at));
            }
        }
        Ok(())
    }
}

fn bad_block(at: usize) -> Error {
    Error::integrity(format!("block {at} does not match its checksum"))
}

/// A mapped table. It needs no descriptor, and its record batches keep the mapping alive.
#[derive(Debug)]
pub struct Table {
    mapping: Mapping,
    bytes: Buffer,
    footer: Footer,
}

impl Table {
    pub fn map(file: &File, key: Digest) -> Result<Self> {
        let footer = Footer::read(file, key)?;
        let mapping = Mapping::new(file)?;
        mapping.read_in(Pages::Huge);
        Ok(Self {
            bytes: mapping.buffer(),
            mapping,
            footer,
        })
    }

    pub fn counts(&self) -> &Counts {
        &self.footer.counts
    }

    /// The rows and tokens of each block.
    pub fn block_sizes(&self) -> impl ExactSizeIterator<Item = (u64, u64)> {
        self.footer.blocks.iter().map(|block| (block.rows, block.tokens))
    }

    /// The shard's rows, with those that were left out.
    pub fn source_rows(&self) -> u64 {
        let counts = self.counts();
        counts
            .source_rows
            .unwrap_or(counts.rows + counts.skipped_rows.unwrap_or(0))
    }

    /// The number that a block's row has in its file or piece, from 0, with those that were left out.
    pub fn source_row(&self, block: usize, row: usize) -> Result<u64> {
        let Footer {
            counts,
            blocks,
            origins,
        } = &self.footer;
        if blocks.get(block).is_none_or(|entry| row as u64 >= entry.rows) {
            return Err(Error::usage(format!("the table has no row {row} in block {block}")));
        }
        // Under release 1's rules only bad rows were left out.
        if counts.source_rows.is_none() && (counts.skipped_rows > Some(0) || counts.rules != Rules::First) {
            return Err(
                Error::usage("an earlier release built this table, and did not record which rows it left out")
                    .with_hint("remove it from the cache, so that it is built again"),
            );
        }
        let Some(origin) = origins.get(block) else {
            return Ok(blocks[..block].iter().map(|entry| entry.rows).sum::<u64>() + row as u64);
        };
        if !origin.has_gaps {
            return Ok(origin.first + row as u64);
        }
        let rows = self.block(block)?;
        let distances = rows
            .columns()
            .last()
            .and_then(|last| last.as_primitive_opt::<UInt32Type>());
        Ok(origin.first + u64::from(distances.ok_or_else(|| bad_block(block))?.value(row)))
    }

    /// In so many of the first rows of a tokenised table.
    pub fn tokens_before(&self, mut rows: u64) -> Result<u64> {
        let mut tokens = 0;
        for (at, entry) in self.footer.blocks.iter().enumerate() {
            if rows < entry.rows {
                let block = self.block(at)?;
                let ids = block.column_by_name(TOKENS).and_then(|ids| ids.as_list_opt::<i32>());
                let ends = ids.ok_or_else(|| bad_block(at))?.value_offsets();
                return Ok(tokens + (ends[rows as usize] - ends[0]) as u64);
            }
            rows -= entry.rows;
            tokens += entry.tokens;
        }
        Ok(tokens)
    }

    /// Call it once every block has been checked. From then on, only single rows may have to be read again.
    pub fn stop_reading_whole_blocks(&self) {
        self.mapping.read_in(Pages::Small);
    }

    /// Checks a block and returns a view of it. Callers keep the view, so that each block is checked once.
    pub fn block(&self, at: usize) -> Result<RecordBatch> {
        let entry = self.footer.blocks.get(at).ok_or_else(|| bad_block(at))?;
        let offset = entry.offset as usize;
        let len = entry.len as usize;
        if offset + len > self.bytes.len() || !self.mapping.populate(offset, len) {
            return Err(Error::integrity(format!("block {at} cannot be read")));
        }
        let mut bytes = self.bytes.slice_with_length(offset, len);
        if xxh3_64(&bytes) != entry.checksum {
            return Err(bad_block(at));
        }
        match StreamDecoder::new().decode(&mut bytes) {
            Ok(Some(batch)) if batch.num_rows() as u64 == entry.rows => Ok(batch),
            Ok(_) => Err(bad_block(at)),
            Err(cause) => Err(Error::integrity(format!("block {at} is not valid Arrow: {cause}"))),
        }
    }
}
