//! The tables of one split. A table is leased, and a block checked, when a batch first needs it.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::cast::AsArray;
use shardfeed_error::{Error, Kind, Result};
use shardfeed_feed::{Feed, Lease, TableId};
use shardfeed_manifest::{Fitted, Manifest};
use shardfeed_order::ShardSizes;
use shardfeed_table::{Documents, Table};

use crate::block::{Block, Span};
use crate::classes::Renumbering;
use crate::layout::BatchLayout;
use crate::packing::{Packing, Piece, SampleIndex, ShardCounts};
use crate::sync::lock;

const MAX_REPAIRS: usize = 2;

/// Why some samples could not be located.
#[derive(Debug)]
pub(crate) enum Miss {
    /// A block failed its check, so the table must be repaired.
    Damaged(Error),
    Failed(Error),
}

#[derive(Debug)]
struct Shard {
    name: String,
    counts: ShardCounts,
    /// What lies before a slice, and what in it.
    skipped: ShardCounts,
    kept: ShardCounts,
    table: Mutex<Option<Arc<OpenTable>>>,
    /// Held while leasing, so that threads which need the same shard ask once.
    leasing: Mutex<()>,
}

#[derive(Debug)]
pub(crate) struct OpenTable {
    table: Table,
    pub index: SampleIndex,
    blocks: Vec<OnceLock<Box<Result<Block>>>>,
    tokens: Vec<u64>,
    /// How many earlier copies of this table were damaged.
    repairs: usize,
}

pub(crate) struct MappedSplit {
    layout: Arc<BatchLayout>,
    packing: Arc<dyn Packing>,
    renumbering: Option<Renumbering>,
    /// The tables lack some of the files' rows.
    is_filtered: bool,
    shards: Vec<Shard>,
    /// Threads that read a block for the first time.
    checking: AtomicUsize,
}

pub(crate) fn counted<T>(threads: &AtomicUsize, work: impl FnOnce() -> T) -> T {
    threads.fetch_add(1, Relaxed);
    let outcome = work();
    threads.fetch_sub(1, Relaxed);
    outcome
}

impl MappedSplit {
    /// The split must be counted.
    pub(crate) fn new(
        source: &Manifest,
        split: &str,
        layout: Arc<BatchLayout>,
        packing: Arc<dyn Packing>,
        renumbering: Option<Renumbering>,
    ) -> Result<Self> {
        let split = source.split(split)?;
        let is_pinned = source.best_fit.is_some() && source.best_fit == packing.best_fit();
        let files = split.shards().into_iter().map(|shard| &split.files[shard.data]);
        let shards = files.map(|file| {
            let counts = ShardCounts {
                rows: file.rows.unwrap_or(0),
                tokens: file.tokens,
                packed: file.packed.filter(|_| is_pinned),
            };
            let skipped = ShardCounts::default();
            Shard {
                name: file.name.clone(),
                counts,
                skipped,
                kept: counts,
                table: Mutex::default(),
                leasing: Mutex::default(),
            }
        });
        let is_filtered = !source.recipe.choice.is_empty() || split.skipped_rows > Some(0);
        Ok(Self {
            layout,
            packing,
            renumbering,
            is_filtered,
            shards: shards.collect(),
            checking: 0.into(),
        })
    }

    /// Keeps only these rows. Under packing it waits for the tables in which they start and end.
    pub(crate) fn narrow(&mut self, rows: Range<u64>, feed: &dyn Feed, source: usize) -> Result<()> {
        let mut before = 0;
        for shard in 0..self.shards.len() {
            let len = self.shards[shard].counts.rows;
            let up_to =
                |row: u64| self.counts_before(feed, TableId { source, shard }, row.saturating_sub(before).min(len));
            let skipped = up_to(rows.start)?;
            let end = up_to(rows.end)?;
            let tokens = end.tokens.zip(skipped.tokens).map(|(end, skipped)| end - skipped);
            self.shards[shard].skipped = skipped;
            self.shards[shard].kept = ShardCounts {
                rows: end.rows - skipped.rows,
                tokens,
                packed: end.packed.filter(|_| skipped.rows == 0),
            };
            before += len;
        }
        Ok(())
    }

    fn counts_before(&self, feed: &dyn Feed, id: TableId, rows: u64) -> Result<ShardCounts> {
        let all = self.shards[id.shard].counts;
        if rows == all.rows {
            return Ok(all);
        }
        let joins_rows = self.packing.sequence_length().is_some() && self.packing.best_fit().is_none();
        let tokens = match rows {
            1.. if joins_rows => self.read(feed, id, |open| open.table.tokens_before(rows))?,
            _ => 0,
        };
        Ok(ShardCounts {
            rows,
            tokens: Some(tokens),
            packed: None,
        })
    }

    /// Maps a table only for `read`, whose errors mean damage.
    fn read<T>(&self, feed: &dyn Feed, id: TableId, read: impl Fn(&OpenTable) -> Result<T>) -> Result<T> {
        let mut open = self.open(feed, id, None)?;
        loop {
            match read(&open) {
                Err(damage) => open = self.open(feed, id, Some((&open, damage)))?,
                outcome => {
                    self.unmap(id.shard);
                    return outcome;
                }
            }
        }
    }

    pub(crate) fn is_counted(&self) -> bool {
        self.shards.iter().all(|shard| self.packing.count(shard.kept).is_some())
    }

    /// Waits for each table whose samples only it can tell.
    pub(crate) fn count(&mut self, feed: &dyn Feed, source: usize) -> Result<()> {
        for shard in 0..self.shards.len() {
            if self.packing.count(self.shards[shard].kept).is_none() {
                let packed = self.read(feed, TableId { source, shard }, |open| Ok(open.index.packed()))?;
                self.shards[shard].kept.packed = packed;
            }
        }
        Ok(())
    }

    /// The tokens in each row's longest text. It waits for all tables.
    pub(crate) fn lengths(&self, feed: &dyn Feed, source: usize) -> Result<Vec<u32>> {
        let columns = || self.layout.inputs.iter().filter(|input| input.tokens);
        let of_table = |open: &OpenTable| {
            let mut lengths = Vec::new();
            for at in 0..open.blocks.len() {
                let block = open.table.block(at)?;
                let first = lengths.len();
                lengths.resize(first + block.num_rows(), 0);
                for documents in columns().filter_map(|input| Documents::of(&block, &input.name)) {
                    let each = lengths[first..].iter_mut().zip(documents.lengths());
                    each.for_each(|(longest, len)| *longest = (len as u32).max(*longest));
                }
            }
            Ok(lengths)
        };
        let mut lengths = Vec::new();
        for shard in self.filled_shards() {
            let Shard { skipped, kept, .. } = &self.shards[shard];
            let all = self.read(feed, TableId { source, shard }, of_table)?;
            lengths.extend(&all[skipped.rows as usize..][..kept.rows as usize]);
        }
        Ok(lengths)
    }

    pub(crate) fn shards(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn counts(&self) -> Vec<ShardCounts> {
        self.shards.iter().map(|shard| shard.kept).collect()
    }

    pub(crate) fn sizes(&self, source: usize) -> ShardSizes {
        ShardSizes::new(
            source,
            self.shards
                .iter()
                .map(|shard| self.packing.count(shard.kept).unwrap_or(0)),
        )
    }

    /// Those that have samples.
    pub(crate) fn filled_shards(&self) -> impl Iterator<Item = usize> {
        (0..self.shards.len()).filter(|at| self.packing.count(self.shards[*at].kept) > Some(0))
    }

    pub(crate) fn is_checking(&self) -> bool {
        self.checking.load(Relaxed) > 0
    }

    pub(crate) fn held(&self, shard: usize) -> Option<Arc<OpenTable>> {
        lock(&self.shards[shard].table).clone()
    }

    /// Blocks until the shard's table is mapped. `damaged` is a copy that failed a check, and how.
    pub(crate) fn open(
        &self,
        feed: &dyn Feed,
        id: TableId,
        damaged: Option<(&Arc<OpenTable>, Error)>,
    ) -> Result<Arc<OpenTable>> {
        let shard = &self.shards[id.shard];
        let _alone = lock(&shard.leasing);
        let is_damaged = |held: &Arc<_>| damaged.as_ref().is_some_and(|(bad, _)| Arc::ptr_eq(bad, held));
        if let Some(table) = self.held(id.shard).filter(|held| !is_damaged(held)) {
            return Ok(table);
        }
        let mut repairs = damaged.as_ref().map_or(0, |(bad, _)| bad.repairs);
        let mut damage = damaged.map(|(_, how)| how);
        let (table, index) = loop {
            if let Some(damage) = &damage {
                if repairs == MAX_REPAIRS {
                    let context = format!("the table of `{}` is damaged again after {repairs} repairs", shard.name);
                    return Err(damage
                        .clone()
                        .within(context)
                        .with_hint("check this node's disk and memory"));
                }
                repairs += 1;
            }
            let Lease { file, key } = feed.lease(id, damage.as_ref())?;
            let indexed = Table::map(&file, key).and_then(|table| {
                let index = self.packing.index(&table, shard.skipped, shard.kept)?;
                Ok((table, index))
            });
            match indexed {
                Err(error) if error.kind == Kind::Integrity => damage = Some(error),
                mapped => break mapped?,
            }
        };
        self.layout.check_ids(&shard.name, table.counts())?;
        let table = Arc::new(Self::checked(shard, table, index, repairs)?);
        *lock(&shard.table) = Some(table.clone());
        Ok(table)
    }

    fn checked(shard: &Shard, table: Table, index: SampleIndex, repairs: usize) -> Result<OpenTable> {
        let (rows, tokens): (Vec<u64>, Vec<u64>) = table.block_sizes().unzip();
        let sequences = |packed: Option<Fitted>| packed.map(|packed| packed.sequences);
        for (unit, found, stated) in [
            ("rows", rows.iter().sum(), Some(shard.counts.rows)),
            ("tokens", tokens.iter().sum(), shard.counts.tokens),
            (
                "sequences",
                sequences(index.packed()).unwrap_or(0),
                sequences(shard.kept.packed),
            ),
        ] {
            if let Some(stated) = stated.filter(|stated| *stated != found) {
                let message = format!("`{}` has {found} {unit}, but the manifest says {stated}", shard.name);
                return Err(
                    Error::integrity(message).with_hint("write it again with `shardfeed prefetch SOURCE -o FILE`")
                );
            }
        }
        Ok(OpenTable {
            table,
            index,
            blocks: rows.iter().map(|_| OnceLock::new()).collect(),
            tokens,
            repairs,
        })
    }

    /// Appends where a sample of `table` lies. Rows that follow the last span join it.
    #[inline]
    pub(crate) fn push_spans<'a>(&self, table: &'a OpenTable, row: u64, spans: &mut Vec<Span<'a>>) -> Result<(), Miss> {
        table.index.try_each_piece(row, |piece: Piece| {
            let block = self.block(table, piece.block)?;
            match spans.last_mut() {
                Some(last) if std::ptr::eq(last.block, block) && last.start + last.len == piece.start => {
                    last.len += piece.len;
                }
                _ => spans.push(Span {
                    block,
                    start: piece.start,
                    len: piece.len,
                }),
            }
            Ok(())
        })
    }

    /// The block in which a sample of `table` starts, if nothing has read it yet.
    pub(crate) fn unread_block(&self, table: &OpenTable, row: u64) -> Option<usize> {
        let at = table.index.first_piece(row)?.block;
        table.blocks[at].get().is_none().then_some(at)
    }

    #[inline]
    pub(crate) fn block<'a>(&self, table: &'a OpenTable, at: usize) -> Result<&'a Block, Miss> {
        let read = || {
            let mut stored = table.table.block(at)?;
            if let Some(renumbering) = &self.renumbering {
                stored = renumbering.apply(stored)?;
            }
            Block::new(&stored, table.tokens[at] as usize, &self.layout.inputs)
        };
        match &**table.blocks[at].get_or_init(|| Box::new(counted(&self.checking, read))) {
            Ok(block) => Ok(block),
            Err(error) if error.kind == Kind::Integrity => Err(Miss::Damaged(error.clone())),
            Err(error) => Err(Miss::Failed(error.clone())),
        }
    }

    pub(crate) fn shard_name(&self, shard: usize) -> &str {
        &self.shards[shard].name
    }

    /// Says where a sample of a shard is from.
    pub(crate) fn describe(&self, shard: usize, sample: u64) -> String {
        let Shard { name, skipped, .. } = &self.shards[shard];
        if self.packing.sequence_length().is_some() {
            return format!("sequence {sample} of `{name}`");
        }
        let key = self
            .key(shard, sample)
            .map(|key| format!("`{:.200}`, ", key.escape_debug().to_string()));
        let among = if self.is_filtered { "those kept from " } else { "" };
        format!(
            "{}row {} of {among}`{name}`",
            key.unwrap_or_default(),
            skipped.rows + sample
        )
    }

    /// What a row is called, if the format says and its table is still mapped.
    fn key(&self, shard: usize, row: u64) -> Option<String> {
        let table = self.held(shard)?;
        let piece = table.index.first_piece(row)?;
        let keys = self
            .block(&table, piece.block)
            .ok()?
            .keys
            .as_ref()?
            .as_string_opt::<i32>()?;
        Some(keys.value(piece.start).to_owned())
    }

    pub(crate) fn unmap(&self, shard: usize) {
        let _unmapped = lock(&self.shards[shard].table).take();
    }

    /// Lets go of every table. It never waits, so a forked child may call it.
    pub(crate) fn release(&self) {
        for shard in &self.shards {
            drop(shard.table.try_lock().map(|mut table| table.take()));
        }
    }
}
