//! All that the rules look at: what each client claims, and how the cache stands.

use std::collections::BTreeSet;
use std::ops::Range;

use shardfeed_feed::Scope;

use crate::shard::Stuck;

/// Tables are numbered through all the splits that are open in an engine.
pub(super) type Table = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// `prefetch` or `serve`, which prepares its tables itself.
    Command,
    /// A rank that has made no demand yet.
    Counting,
    Reading,
}

/// One client's demand, in the engine's numbers.
#[derive(Debug, Clone)]
pub(super) struct Claim {
    pub role: Role,
    pub scope: Scope,
    /// All that it may ever read.
    pub tables: Vec<Range<Table>>,
    pub now: Vec<Table>,
    pub next: Vec<Table>,
    /// The lowest that it has needed. A resume in file order never needs those before.
    pub earliest: Option<Table>,
    pub largest_download: u64,
}

impl Claim {
    pub(super) fn new(role: Role, scope: Scope, tables: Vec<Range<Table>>) -> Self {
        Self {
            role,
            scope,
            tables,
            now: Vec::new(),
            next: Vec::new(),
            earliest: None,
            largest_download: 0,
        }
    }

    pub(super) fn reads(&mut self, tables: &[Table]) {
        self.role = Role::Reading;
        self.earliest = tables.iter().copied().chain(self.earliest).min();
    }
}

/// Why a table could not be prepared ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Setback {
    NoRoom,
    Failure,
}

/// A table of an open split is in one of the sets, or is being prepared ahead.
#[derive(Debug, Default)]
pub(super) struct CacheState {
    pub is_limited: bool,
    /// The cache is read-only or on a network, so a table may have to be in memory to be mapped.
    pub needs_copies: bool,
    /// How many more tables may be prepared ahead at once.
    pub idle_workers: usize,
    pub absent: BTreeSet<Table>,
    pub held: BTreeSet<Table>,
    pub crowded_out: BTreeSet<Table>,
    pub failed: BTreeSet<Table>,
    pub failures_in_a_row: usize,
    /// A task that waits for a remedy.
    pub stuck: Option<Stuck>,
}

impl CacheState {
    pub(super) fn open(&mut self, tables: Range<Table>) {
        self.absent.extend(tables);
    }

    pub(super) fn close(&mut self, tables: Range<Table>) {
        for table in tables {
            self.unlist(table);
        }
        self.room_may_have_come();
    }

    fn unlist(&mut self, table: Table) {
        for set in [
            &mut self.absent,
            &mut self.held,
            &mut self.crowded_out,
            &mut self.failed,
        ] {
            set.remove(&table);
        }
    }

    pub(super) fn start(&mut self, table: Table) {
        self.absent.remove(&table);
        self.idle_workers -= 1;
    }

    pub(super) fn release(&mut self, table: Table) {
        self.held.remove(&table);
        self.absent.insert(table);
    }

    pub(super) fn ready(&mut self, table: Table) {
        self.unlist(table);
        self.held.insert(table);
        self.failures_in_a_row = 0;
        self.room_may_have_come();
    }

    /// A rank had to wait for the table, and got it. So whatever failed earlier may work now.
    pub(super) fn ready_on_demand(&mut self, table: Table) {
        if !self.held.contains(&table) {
            self.absent.extend(std::mem::take(&mut self.failed));
        }
        self.ready(table);
    }

    pub(super) fn set_back(&mut self, table: Table, setback: Setback) {
        if self.held.contains(&table) {
            return;
        }
        self.unlist(table);
        match setback {
            Setback::NoRoom => {
                self.crowded_out.insert(table);
            }
            Setback::Failure => {
                self.failed.insert(table);
                self.failures_in_a_row += 1;
            }
        }
    }

    pub(super) fn room_may_have_come(&mut self) {
        self.absent.extend(std::mem::take(&mut self.crowded_out));
    }
}
