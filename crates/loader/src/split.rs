//! The tables of one split. A table is leased, and a block checked, when a batch first needs it.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::cast::AsArray;
use shardfeed_error::{Error, Kind, Result};
use shardfeed_feed::{Feed, Lease, TableId};
use shardfeed_manifest::{Digest, Fitted, Manifest, Piece as FilePiece, TokenizerRecipe};
use shardfeed_order::ShardSizes;
use shardfeed_table::{Documents, KEY, Table};

use crate::block::{Block, Input, Span};
use crate::classes::Renumbering;
use crate::packing::{Packing, Piece, SampleIndex, ShardCounts};
use crate::sources::split_of;
use crate::stats::Notice;
use crate::sync::lock;
use crate::vetting::Expected;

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
    piece: Option<FilePiece>,
    /// The bytes that it was when it was first read.
    pin: OnceLock<Digest>,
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
    pub table: Table,
    pub index: SampleIndex,
    pub samples: u64,
    blocks: Vec<OnceLock<Box<Result<Block>>>>,
    unread_blocks: AtomicUsize,
    tokens: Vec<u64>,
    /// How many earlier copies of this table were damaged.
    repairs: usize,
}

impl OpenTable {
    pub(crate) fn counts(&self) -> ShardCounts {
        ShardCounts {
            packed: self.index.packed(),
            ..counts_of(&self.table)
        }
    }
}

/// How a block is read.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub inputs: &'a [Input],
    pub expected: Option<&'a Expected>,
}

pub(crate) struct MappedSplit {
    packing: Arc<dyn Packing>,
    renumbering: Option<Renumbering>,
    /// It may be another source's.
    vocabulary: Option<Arc<TokenizerRecipe>>,
    /// The tables lack some of the files' rows.
    pub is_filtered: bool,
    /// Its source's, where there are several, whose files may be named alike.
    pub name_in_mix: Option<String>,
    /// The manifest has each file's rows and tokens.
    has_counts: bool,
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
    pub(crate) fn new(
        source: &Manifest,
        packing: Arc<dyn Packing>,
        renumbering: Option<Renumbering>,
        vocabulary: Option<Arc<TokenizerRecipe>>,
    ) -> Result<Self> {
        let (_, split) = split_of(source)?;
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
                piece: file.piece.clone(),
                pin: OnceLock::new(),
                counts,
                skipped,
                kept: counts,
                table: Mutex::default(),
                leasing: Mutex::default(),
            }
        });
        let has_counts = split.is_counted(&source.recipe);
        let may_skip = split.skipped_rows > Some(0) || !has_counts && source.recipe.skips_bad_rows();
        let is_filtered = !source.recipe.choice.is_empty() || may_skip;
        Ok(Self {
            has_counts,
            packing,
            renumbering,
            vocabulary,
            is_filtered,
            name_in_mix: None,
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

    /// Maps a table only for `read`, unless it is mapped anyway. An error of integrity from that means damage.
    pub(crate) fn read<T>(&self, feed: &dyn Feed, id: TableId, read: impl Fn(&OpenTable) -> Result<T>) -> Result<T> {
        let mut open = match self.held(id.shard) {
            Some(held) => held,
            None => self.lease(feed, id, None)?,
        };
        loop {
            match read(&open) {
                Err(damage) if damage.kind == Kind::Integrity => open = self.lease(feed, id, Some((&open, damage)))?,
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn is_counted(&self) -> bool {
        self.has_counts && self.shards.iter().all(|shard| self.packing.count(shard.kept).is_some())
    }

    /// Waits for each table whose samples only it can tell.
    pub(crate) fn count(&mut self, feed: &dyn Feed, source: usize) -> Result<()> {
        if !self.has_counts {
            return Err(Error::other("the split has not been counted"));
        }
        for shard in 0..self.shards.len() {
            if self.packing.count(self.shards[shard].kept).is_none() {
                let packed = self.read(feed, TableId { source, shard }, |open| Ok(open.index.packed()))?;
                self.shards[shard].kept.packed = packed;
            }
        }
        Ok(())
    }

    /// The tokens in each row's longest text. It waits for all tables.
    pub(crate) fn lengths(&self, feed: &dyn Feed, source: usize, inputs: &[Input]) -> Result<Vec<u32>> {
        let columns = || inputs.iter().filter(|input| input.tokens);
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

    /// Whether a sample is a sequence of tokens, and not a row.
    pub(crate) fn is_packed(&self) -> bool {
        self.packing.sequence_length().is_some()
    }

    pub(crate) fn shards(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn counts(&self) -> Vec<ShardCounts> {
        self.shards.iter().map(|shard| shard.kept).collect()
    }

    pub(crate) fn sizes(&self, source: usize) -> ShardSizes {
        if !self.is_counted() {
            return ShardSizes::uncounted(source, self.shards.len());
        }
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

    #[inline]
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
        let table = self.lease(feed, id, damaged)?;
        *lock(&shard.table) = Some(table.clone());
        Ok(table)
    }

    fn lease(&self, feed: &dyn Feed, id: TableId, damaged: Option<(&Arc<OpenTable>, Error)>) -> Result<Arc<OpenTable>> {
        let shard = &self.shards[id.shard];
        let mut repairs = damaged.as_ref().map_or(0, |(bad, _)| bad.repairs);
        let mut damage = damaged.map(|(_, how)| how);
        let (table, index, kept) = loop {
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
            let Lease { file, key, content } = feed.lease(id, damage.as_ref()).map_err(|error| self.about(error))?;
            content.map_or(Ok(()), |content| self.pin(id.shard, content))?;
            let indexed = Table::map(&file, key).and_then(|table| {
                let kept = if self.has_counts { shard.kept } else { counts_of(&table) };
                let index = self.packing.index(&table, shard.skipped, kept)?;
                Ok((table, index, kept))
            });
            match indexed {
                Err(error) if error.kind == Kind::Integrity => damage = Some(error),
                mapped => break mapped?,
            }
        };
        if let Some(tokenizer) = &self.vocabulary {
            tokenizer.check_ids(&shard.name, table.counts().largest_id)?;
        }
        if self.has_counts {
            Self::require_counts(shard, &table, &index)?;
        }
        let packed = index.packed();
        let tokens: Vec<u64> = table.block_sizes().map(|(_, tokens)| tokens).collect();
        Ok(Arc::new(OpenTable {
            samples: self.packing.count(ShardCounts { packed, ..kept }).unwrap_or(0),
            table,
            index,
            blocks: tokens.iter().map(|_| OnceLock::new()).collect(),
            unread_blocks: tokens.len().into(),
            tokens,
            repairs,
        }))
    }

    fn about(&self, error: Error) -> Error {
        self.name_in_mix.iter().fold(error, Error::within)
    }

    /// What the packing has to say of some tables that no manifest has counted.
    pub(crate) fn check_packing(&self, tables: &[ShardCounts]) -> Option<String> {
        // A later table may have the samples that these lack.
        match self.packing.check(tables) {
            Ok(Some(Notice::Warning(text))) | Err(Error { message: text, .. }) => Some(text),
            Ok(_) => None,
        }
    }

    /// Refuses other bytes than those that the shard has been before.
    pub(crate) fn pin(&self, shard: usize, content: Digest) -> Result<()> {
        let Shard { name, pin, .. } = &self.shards[shard];
        let pinned = pin.get_or_init(|| content);
        if *pinned == content {
            return Ok(());
        }
        Err(Error::integrity(format!(
            "`{name}` has changed since this run first read it: it was {pinned:?}, and is {content:?}"
        ))
        .with_hint("restore it, or start a new run to take the new content"))
    }

    pub(crate) fn pin_of(&self, shard: usize) -> Option<Digest> {
        self.shards[shard].pin.get().copied()
    }

    fn require_counts(shard: &Shard, table: &Table, index: &SampleIndex) -> Result<()> {
        let ShardCounts { rows, tokens, .. } = counts_of(table);
        let sequences = |packed: Option<Fitted>| packed.map(|packed| packed.sequences);
        for (unit, found, stated) in [
            ("rows", rows, Some(shard.counts.rows)),
            ("tokens", tokens.unwrap_or(0), shard.counts.tokens),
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
        Ok(())
    }

    /// Appends where a sample of `table` lies. Rows that follow the last span join it.
    #[inline]
    pub(crate) fn push_spans<'a>(
        &self,
        table: &'a OpenTable,
        row: u64,
        reader: Reader,
        spans: &mut Vec<Span<'a>>,
    ) -> Result<(), Miss> {
        table.index.try_each_piece(row, |piece: Piece| {
            let block = self.block(table, piece.block, reader)?;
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
    pub(crate) fn block<'a>(&self, table: &'a OpenTable, at: usize, reader: Reader) -> Result<&'a Block, Miss> {
        match table.blocks[at].get().map(|read| &**read) {
            Some(Ok(block)) => Ok(block),
            _ => self.read_block(table, at, reader),
        }
    }

    #[cold]
    fn read_block<'a>(&self, table: &'a OpenTable, at: usize, reader: Reader) -> Result<&'a Block, Miss> {
        let read = || {
            if table.unread_blocks.fetch_sub(1, Relaxed) == 1 {
                table.table.stop_reading_whole_blocks();
            }
            reader
                .expected
                .map_or(Ok(()), |expected| expected.check(table.table.counts()))
                .map_err(|error| self.about(error))?;
            let mut stored = table.table.block(at)?;
            if let Some(renumbering) = &self.renumbering {
                stored = renumbering.apply(stored)?;
            }
            Block::new(&stored, table.tokens[at] as usize, reader.inputs)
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

    /// Set if the shard is a part of a file.
    pub(crate) fn piece(&self, shard: usize) -> Option<&FilePiece> {
        self.shards[shard].piece.as_ref()
    }

    /// A shard's rows before any filter, if the manifest tells.
    pub(crate) fn file_rows(&self, shard: usize) -> Option<u64> {
        (self.has_counts && !self.is_filtered).then_some(self.shards[shard].counts.rows)
    }

    /// The rows before its slice.
    pub(crate) fn skipped_rows(&self, shard: usize) -> u64 {
        self.shards[shard].skipped.rows
    }

    /// Says where a sample of a shard is from.
    pub(crate) fn describe(&self, shard: usize, sample: u64) -> String {
        let Shard { name, skipped, .. } = &self.shards[shard];
        if self.is_packed() {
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
        let block = table.table.block(piece.block).ok()?;
        let keys = block.column_by_name(KEY)?.as_string_opt::<i32>()?;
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

fn counts_of(table: &Table) -> ShardCounts {
    ShardCounts {
        rows: table.block_sizes().map(|(rows, _)| rows).sum(),
        tokens: Some(table.block_sizes().map(|(_, tokens)| tokens).sum()),
        packed: None,
    }
}
