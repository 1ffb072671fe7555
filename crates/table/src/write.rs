//! Writes a table from many threads at once. Blocks land in any order; the index puts them right.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::{RecordBatch, UInt32Array};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Field, Schema};
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::{Counts, Digest};
use xxhash_rust::xxh3::xxh3_64;

use crate::format::{ALIGNMENT, BlockEntry, MAGIC, Origin, Summary, put_words};
use crate::names::SOURCE_ROW;

const KEPT_SCRATCH: usize = 8 << 20;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A written block, to be listed in [`TableWriter::finish`].
#[derive(Debug, Clone, Copy)]
pub struct Block {
    entry: BlockEntry,
    origin: Origin,
}

impl Block {
    /// The number of its first row, among those of the shard that it was told of.
    pub fn first_row(&self) -> u64 {
        self.origin.first
    }

    /// Says that so many more rows of the shard lie before it.
    pub fn follow(&mut self, rows: u64) {
        self.origin.first += rows;
    }
}

/// Told the size that a table is about to reach, before it does.
type Allowance = Box<dyn Fn(u64) -> Result<()> + Send + Sync>;

pub struct TableWriter {
    /// With none, the table is only measured.
    file: Option<File>,
    /// For messages.
    path: PathBuf,
    end: AtomicU64,
    allowance: Allowance,
}

impl TableWriter {
    pub fn new(file: &File, path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let file = Some(file.try_clone().doing("open", &path)?);
        Ok(Self {
            file,
            path,
            ..Self::measuring()
        })
    }

    /// Writes nothing, and still finds the table's size.
    pub fn measuring() -> Self {
        Self {
            file: None,
            path: PathBuf::new(),
            end: AtomicU64::new(0),
            allowance: Box::new(|_| Ok(())),
        }
    }

    #[must_use]
    pub fn with_allowance(self, allowance: impl Fn(u64) -> Result<()> + Send + Sync + 'static) -> Self {
        Self {
            allowance: Box::new(allowance),
            ..self
        }
    }

    fn put(&self, bytes: &[u8], offset: u64) -> Result<()> {
        (self.allowance)(offset + bytes.len() as u64)?;
        let Some(file) = &self.file else { return Ok(()) };
        file.write_all_at(bytes, offset).doing("write", &self.path)
    }

    pub fn write(&self, batch: &RecordBatch, tokens: u64) -> Result<Block> {
        SCRATCH.with_borrow_mut(|bytes| {
            bytes.clear();
            bytes.shrink_to(KEPT_SCRATCH);
            // The writer's default alignment is 64, and it pads each message to that.
            StreamWriter::try_new(&mut *bytes, batch.schema_ref())
                .and_then(|mut stream| stream.write(batch).and_then(|()| stream.finish()))
                .map_err(unfit)?;
            let len = bytes.len() as u64;
            let checksum = xxh3_64(bytes);
            bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
            let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            self.put(bytes, offset)?;
            let entry = BlockEntry {
                offset,
                len,
                rows: batch.num_rows() as u64,
                tokens,
                checksum,
            };
            let origin = Origin::default();
            Ok(Block { entry, origin })
        })
    }

    /// As [`TableWriter::write`], for rows that had these rising `numbers` before others were left out.
    pub fn write_numbered(&self, batch: &RecordBatch, tokens: u64, numbers: &[u32]) -> Result<Block> {
        let first = numbers.first().copied().unwrap_or(0);
        let has_gaps = numbers
            .last()
            .is_some_and(|last| (last - first) as usize >= numbers.len());
        let mut block = if has_gaps {
            let distances = UInt32Array::from_iter_values(numbers.iter().map(|number| number - first));
            let mut fields = batch.schema_ref().fields().to_vec();
            fields.push(Field::new(SOURCE_ROW, DataType::UInt32, false).into());
            let columns = [batch.columns(), &[Arc::new(distances)]].concat();
            let numbered = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(unfit)?;
            self.write(&numbered, tokens)?
        } else {
            self.write(batch, tokens)?
        };
        let first = first.into();
        block.origin = Origin { first, has_gaps };
        Ok(block)
    }

    /// `blocks` are in row order. Returns the table's size.
    pub fn finish(&self, key: Digest, blocks: &[Block], counts: &Counts) -> Result<u64> {
        let mut bytes = Vec::new();
        blocks.iter().for_each(|block| block.entry.encode(&mut bytes));
        let lacks_rows = counts.source_rows > Some(counts.rows);
        let origins = blocks.iter().filter(|_| lacks_rows).map(|block| block.origin);
        let index_len = bytes.len();
        serde_json::to_writer(
            &mut bytes,
            &Summary {
                key,
                counts: counts.clone(),
                origins: origins.collect(),
            },
        )
        .doing("write", &self.path)?;
        let trailer = [
            index_len as u64,
            (bytes.len() - index_len) as u64,
            xxh3_64(&bytes),
            MAGIC,
        ];
        put_words(&mut bytes, &trailer);
        let offset = self.end.load(Ordering::Relaxed);
        self.put(&bytes, offset)?;
        Ok(offset + bytes.len() as u64)
    }
}

fn unfit(cause: ArrowError) -> Error {
    Error::unreadable(format!("cannot store these rows as Arrow: {cause}"))
}
