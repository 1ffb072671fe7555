//! The tables of one split. A table is leased, and a block checked, when a batch first needs it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use shardfeed_error::{Error, Kind, Result};
use shardfeed_manifest::Split;
use shardfeed_order::{locate, running_totals};
use shardfeed_table::Table;

use crate::block::{Block, Span};
use crate::classes::Renumbering;
use crate::plan::Plan;
use crate::{Cause, TableSource, lock};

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
    rows: u64,
    tokens: Option<u64>,
    table: Mutex<Option<Arc<OpenTable>>>,
    /// Held while leasing, so that threads which need the same shard ask once.
    leasing: Mutex<()>,
}

#[derive(Debug)]
pub(crate) struct OpenTable {
    table: Table,
    /// The first row of each block, or its first token when packing; and then the total.
    starts: Vec<u64>,
    blocks: Vec<OnceLock<Box<Result<Block>>>>,
    tokens: Vec<u64>,
    /// How many earlier copies of this table were damaged.
    repairs: usize,
}

pub(crate) struct Dataset {
    pub source: Arc<dyn TableSource>,
    plan: Arc<Plan>,
    renumbering: Option<Renumbering>,
    shards: Vec<Shard>,
    /// The number of each shard's first sample, and then the total.
    starts: Vec<u64>,
    tables_at_once: AtomicUsize,
    /// Whether a cache limit applies, once the source has said that there is room enough.
    limited: OnceLock<bool>,
    /// Threads that wait for a table.
    leasing: AtomicUsize,
    /// Threads that read a block for the first time.
    checking: AtomicUsize,
}

fn counted<T>(threads: &AtomicUsize, work: impl FnOnce() -> T) -> T {
    threads.fetch_add(1, Relaxed);
    let outcome = work();
    threads.fetch_sub(1, Relaxed);
    outcome
}

impl Dataset {
    /// The split must be counted.
    pub(crate) fn new(
        source: Arc<dyn TableSource>,
        split: &Split,
        plan: Arc<Plan>,
        renumbering: Option<Renumbering>,
    ) -> Self {
        let shards: Vec<Shard> = (split.shards().iter().map(|shard| &split.files[shard.data]))
            .map(|file| Shard {
                name: file.name.clone(),
                rows: file.rows.unwrap_or(0),
                tokens: file.tokens,
                table: Mutex::default(),
                leasing: Mutex::default(),
            })
            .collect();
        let starts = running_totals(shards.iter().map(|shard| match plan.seq_len {
            Some(seq_len) => shard.tokens.unwrap_or(0) / seq_len as u64,
            None => shard.rows,
        }));
        let [tables_at_once, leasing, checking] = [shards.len(), 0, 0].map(AtomicUsize::new);
        Self { source, plan, renumbering, shards, starts, tables_at_once, limited: OnceLock::new(), leasing, checking }
    }

    pub(crate) fn samples(&self) -> u64 {
        self.starts[self.shards.len()]
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.shards.iter().filter_map(|shard| shard.tokens).sum()
    }

    /// The samples in each shard.
    pub(crate) fn sizes(&self) -> Vec<u64> {
        self.starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    pub(crate) fn first_sample(&self, shard: usize) -> u64 {
        self.starts[shard]
    }

    /// The shard of a sample, and the sample's number within it.
    pub(crate) fn locate(&self, sample: u64) -> (usize, u64) {
        locate(&self.starts, sample)
    }

    /// What this dataset's threads are waiting for, if anything.
    pub(crate) fn cause(&self) -> Option<Cause> {
        if self.leasing.load(Relaxed) > 0 {
            return Some(self.source.cause());
        }
        (self.checking.load(Relaxed) > 0).then_some(Cause::Disk)
    }

    pub(crate) fn held(&self, shard: usize) -> Option<Arc<OpenTable>> {
        lock(&self.shards[shard].table).clone()
    }

    /// Blocks until the shard's table is mapped. `damaged` is a copy that failed a check, and how.
    pub(crate) fn open(&self, at: usize, damaged: Option<(&Arc<OpenTable>, Error)>) -> Result<Arc<OpenTable>> {
        let shard = &self.shards[at];
        counted(&self.leasing, || {
            let _alone = lock(&shard.leasing);
            let is_damaged = |held: &Arc<_>| damaged.as_ref().is_some_and(|(bad, _)| Arc::ptr_eq(bad, held));
            if let Some(table) = self.held(at).filter(|held| !is_damaged(held)) {
                return Ok(table);
            }
            if self.limited.get().is_none() {
                let _ = self.limited.set(self.source.require_room(at, self.tables_at_once.load(Relaxed))?);
            }
            let (mut repairs, mut damage) = damaged.map_or((0, None), |(bad, how)| (bad.repairs, Some(how)));
            let table = loop {
                if let Some(damage) = &damage {
                    if repairs == MAX_REPAIRS {
                        let context = format!("the table of `{}` is damaged again after {repairs} repairs", shard.name);
                        return Err(damage.clone().within(context).with_hint("check this node's disk and memory"));
                    }
                    repairs += 1;
                }
                let (file, key) = self.source.lease(at, damage.as_ref())?;
                match Table::map(&file, key) {
                    Err(error) if error.kind == Kind::Integrity => damage = Some(error),
                    mapped => break mapped?,
                }
            };
            let table = Arc::new(self.index(shard, table, repairs)?);
            *lock(&shard.table) = Some(table.clone());
            Ok(table)
        })
    }

    fn index(&self, shard: &Shard, table: Table, repairs: usize) -> Result<OpenTable> {
        let (rows, tokens): (Vec<u64>, Vec<u64>) = table.block_sizes().unzip();
        for (unit, sizes, stated) in [("rows", &rows, Some(shard.rows)), ("tokens", &tokens, shard.tokens)] {
            let found: u64 = sizes.iter().sum();
            if let Some(stated) = stated.filter(|stated| *stated != found) {
                let message = format!("`{}` has {found} {unit}, but the manifest says {stated}", shard.name);
                return Err(
                    Error::integrity(message).with_hint("write it again with `shardfeed prefetch SOURCE -o FILE`")
                );
            }
        }
        let starts = running_totals(if self.plan.seq_len.is_some() { &tokens } else { &rows }.iter().copied());
        Ok(OpenTable { table, starts, blocks: rows.iter().map(|_| OnceLock::new()).collect(), tokens, repairs })
    }

    /// Appends where a sample of `table` lies. Rows that follow the last span join it.
    #[inline]
    pub(crate) fn push_spans<'a>(&self, table: &'a OpenTable, row: u64, spans: &mut Vec<Span<'a>>) -> Result<(), Miss> {
        let mut left = self.plan.seq_len.unwrap_or(1);
        let (mut at, mut start) = locate(&table.starts, row * left as u64);
        while left > 0 {
            let len = left.min((table.starts[at + 1] - table.starts[at] - start) as usize);
            let block = self.block(table, at)?;
            match spans.last_mut() {
                Some(last) if std::ptr::eq(last.block, block) && last.start + last.len == start as usize => {
                    last.len += len;
                }
                _ => spans.push(Span { block, start: start as usize, len }),
            }
            (at, start, left) = (at + 1, 0, left - len);
        }
        Ok(())
    }

    /// The block in which a sample of `table` starts, if nothing has read it yet.
    pub(crate) fn unread_block(&self, table: &OpenTable, row: u64) -> Option<usize> {
        let (at, _) = locate(&table.starts, row * self.plan.seq_len.unwrap_or(1) as u64);
        table.blocks[at].get().is_none().then_some(at)
    }

    #[inline]
    pub(crate) fn block<'a>(&self, table: &'a OpenTable, at: usize) -> Result<&'a Block, Miss> {
        let read = || {
            let mut stored = table.table.block(at)?;
            if let Some(renumbering) = &self.renumbering {
                stored = renumbering.apply(stored)?;
            }
            Block::new(&stored, table.tokens[at] as usize, &self.plan.inputs)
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

    /// Says how many tables will be needed at once, if that is not all.
    pub(crate) fn plan_for(&self, tables: usize) {
        self.tables_at_once.store(tables, Relaxed);
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.limited.get() == Some(&true)
    }

    /// Unmaps the other tables, which makes room under a cache limit.
    pub(crate) fn keep_only(&self, shards: &HashSet<usize>) {
        for passed in (0..self.shards.len()).filter(|shard| !shards.contains(shard)) {
            let _unmapped = lock(&self.shards[passed].table).take();
        }
    }

    /// Tells the source which of `shards` are still to be leased.
    pub(crate) fn announce(&self, shards: impl Iterator<Item = usize>) {
        let mut seen = HashSet::new();
        let missing: Vec<usize> = shards.filter(|shard| seen.insert(*shard) && self.held(*shard).is_none()).collect();
        if !missing.is_empty() {
            self.source.announce(&missing);
        }
    }

    /// Lets go of every table. It never waits, so a forked child may call it.
    pub(crate) fn release(&self) {
        for shard in &self.shards {
            drop(shard.table.try_lock().map(|mut table| table.take()));
        }
    }
}
