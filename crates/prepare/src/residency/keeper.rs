//! Carries out the policy: it holds tables, and prepares them on threads that come and go with the work.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use shardfeed_error::{Cancel, Error, Kind, Result};
use shardfeed_feed::{Demand, Retain, Scope, TableId};
use shardfeed_store::Verify;

use super::policy::decide;
use super::state::{CacheState, Claim, Role, Setback, Table};
use crate::shard::{Arbiter, Context, Hold, Outcome, Remedy, RoomWait, Shard, ShardPreparer, ShardTask, Stuck};

/// One split of one dataset.
#[derive(Clone)]
pub(crate) struct SplitOf {
    pub preparer: Arc<ShardPreparer>,
    pub name: String,
    pub shards: usize,
}

/// Who keeps a leased table from being evicted or freed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Engine,
    /// The one rank of this process, whose own mapping does it.
    Rank,
}

#[derive(Default)]
pub(crate) struct Residency(Mutex<Book>);

#[derive(Default)]
struct Book {
    state: CacheState,
    claims: Vec<Claim>,
    /// For each claim.
    tenants: Vec<u64>,
    retain: Vec<Retain>,
    headroom: u64,
    /// `None` for a table that the rank holds.
    holds: HashMap<Table, Option<Hold>>,
    /// By their first tables.
    splits: BTreeMap<Table, OpenSplit>,
    first_tables: HashMap<SplitKey, Table>,
    next_table: Table,
    next_tenant: u64,
}

/// The address of a dataset's preparer, which the split keeps alive, and the split's name.
type SplitKey = (usize, String);

fn key_of(preparer: &ShardPreparer, split: &str) -> SplitKey {
    (std::ptr::from_ref(preparer).addr(), split.to_owned())
}

struct OpenSplit {
    split: SplitOf,
    users: usize,
}

struct Job {
    table: Table,
    split: SplitOf,
    index: usize,
}

impl Book {
    fn open(&mut self, split: &SplitOf) -> Range<Table> {
        let first = *self
            .first_tables
            .entry(key_of(&split.preparer, &split.name))
            .or_insert(self.next_table);
        let tables = first..first + split.shards as u64;
        let open = self.splits.entry(first).or_insert_with(|| OpenSplit {
            split: split.clone(),
            users: 0,
        });
        open.users += 1;
        if open.users == 1 {
            self.state.open(tables.clone());
            self.next_table = tables.end.max(first + 1);
        }
        tables
    }

    fn close(&mut self, tables: &Range<Table>) {
        let Some(open) = self.splits.get_mut(&tables.start) else {
            return;
        };
        open.users -= 1;
        if open.users == 0 {
            self.first_tables
                .remove(&key_of(&open.split.preparer, &open.split.name));
            self.splits.remove(&tables.start);
            self.state.close(tables.clone());
            for table in tables.clone() {
                self.holds.remove(&table);
            }
        }
    }

    /// `None` once the table's split is closed.
    fn job(&self, table: Table) -> Option<Job> {
        let (first, open) = self.splits.range(..=table).next_back()?;
        let index = (table - first) as usize;
        (index < open.split.shards).then(|| Job {
            table,
            split: open.split.clone(),
            index,
        })
    }

    fn place_of(&self, tenant: u64) -> Option<usize> {
        self.tenants.iter().position(|id| *id == tenant)
    }

    /// A rank may have had its turn first, and may even have read the table and passed on.
    fn still_awaits(&mut self, table: Table) -> bool {
        if self.holds.contains_key(&table) {
            return false;
        }
        let wants = |(claim, retain): (&Claim, &Retain)| match retain {
            Retain::All => claim.tables.iter().any(|tables| tables.contains(&table)),
            Retain::Window => claim.now.contains(&table) || claim.next.contains(&table),
        };
        let is_wanted = self.claims.iter().zip(&self.retain).any(wants);
        if !is_wanted && self.job(table).is_some() {
            self.state.release(table);
        }
        is_wanted
    }

    fn hold(&mut self, table: Table, hold: Option<Hold>) {
        self.state.ready(table);
        self.holds.insert(table, hold);
    }
}

impl Arbiter for Residency {
    fn remedy(&self, stuck: Stuck) -> Remedy {
        let mut book = self.0.lock();
        book.state.stuck = Some(stuck);
        let remedy = decide(&book.claims, &book.state).remedy;
        book.state.stuck = None;
        remedy.unwrap_or(Remedy::GiveUp)
    }
}

impl Residency {
    /// Comes before all else.
    pub(crate) fn fit_to(&self, context: &Context) {
        let state = &mut self.0.lock().state;
        state.is_limited = context.space.limit().is_some();
        state.needs_copies = context.tables.needs_copies();
        state.idle_workers = context.width();
    }

    /// A tenant's sources are numbered as `splits` are.
    pub(crate) fn tenant(self: &Arc<Self>, role: Role, scope: Scope, splits: Vec<SplitOf>) -> Tenant {
        let (id, sources) = self.change(|book| {
            let sources: Vec<Range<Table>> = splits.iter().map(|split| book.open(split)).collect();
            let mut joined = sources.clone();
            joined.dedup_by(|later, earlier| {
                let touches = later.start == earlier.end;
                if touches {
                    earlier.end = later.end;
                }
                touches
            });
            book.next_tenant += 1;
            book.tenants.push(book.next_tenant);
            book.claims.push(Claim::new(role, scope, joined));
            (book.next_tenant, sources)
        });
        Tenant {
            residency: self.clone(),
            id,
            splits,
            sources,
        }
    }

    /// Does the task on this thread, and holds its table if a tenant's claim is to keep it.
    pub(crate) fn run(
        self: &Arc<Self>,
        preparer: &ShardPreparer,
        shard: Shard,
        task: ShardTask,
        cancel: &Cancel,
    ) -> Result<Outcome> {
        preparer.in_turn(shard, cancel, |turn| {
            let outcome = turn.run(task)?;
            if let Some(hold) = outcome
                .table
                .as_ref()
                .and_then(|table| preparer.context.tables.hold(table))
            {
                self.change(|book| {
                    if let Some(first) = book.first_tables.get(&key_of(preparer, shard.split)) {
                        book.hold(first + shard.index as u64, Some(hold));
                    }
                });
            }
            Ok(outcome)
        })
    }

    fn headroom(&self) -> u64 {
        self.0.lock().headroom
    }

    fn change<T>(self: &Arc<Self>, event: impl FnOnce(&mut Book) -> T) -> T {
        let (outcome, jobs) = self.decide_after(event);
        self.start(jobs);
        outcome
    }

    fn decide_after<T>(&self, event: impl FnOnce(&mut Book) -> T) -> (T, Vec<Job>) {
        let mut book = self.0.lock();
        let outcome = event(&mut book);
        let decision = decide(&book.claims, &book.state);
        book.retain = decision.retain;
        book.headroom = decision.headroom;
        let mut released = Vec::new();
        for table in decision.release {
            book.state.release(table);
            released.extend(book.holds.remove(&table));
        }
        let jobs: Vec<Job> = decision
            .prepare
            .into_iter()
            .filter_map(|table| book.job(table))
            .collect();
        for job in &jobs {
            book.state.start(job.table);
        }
        // Unmapping can be slow.
        drop(book);
        drop(released);
        (outcome, jobs)
    }

    fn start(self: &Arc<Self>, jobs: Vec<Job>) {
        for job in jobs {
            let table = job.table;
            let residency = self.clone();
            if std::thread::Builder::new()
                .name("sf-ahead".into())
                .spawn(move || residency.work(job))
                .is_err()
            {
                let state = &mut self.0.lock().state;
                state.idle_workers += 1;
                state.set_back(table, Setback::Failure);
            }
        }
    }

    fn work(self: &Arc<Self>, first: Job) {
        let mut next = Some(first);
        while let Some(job) = next {
            // The rank that needs this shard will meet the error itself.
            let failure = self.prepare_ahead(&job).err();
            if let Some(error) = &failure {
                tracing::debug!("a shard was not prepared ahead: {}", error.message);
            }
            let ((), mut jobs) = self.decide_after(|book| {
                book.state.idle_workers += 1;
                if let Some(error) = failure.filter(|_| book.job(job.table).is_some()) {
                    let setback = if error.kind == Kind::NoSpace {
                        Setback::NoRoom
                    } else {
                        Setback::Failure
                    };
                    book.state.set_back(job.table, setback);
                }
            });
            next = jobs.pop();
            self.start(jobs);
        }
    }

    fn prepare_ahead(&self, job: &Job) -> Result<()> {
        let preparer = &job.split.preparer;
        let shard = preparer.resolved()?.shard(&job.split.name, job.index)?;
        preparer.in_turn(shard, &preparer.cancel, |turn| {
            if !self.0.lock().still_awaits(job.table) {
                return Ok(());
            }
            let task = ShardTask::to_map(RoomWait::Ahead(job.table), Verify::IfChanged);
            let table = turn
                .run(ShardTask {
                    headroom: self.headroom(),
                    ..task
                })?
                .table;
            let hold = table.and_then(|table| preparer.context.tables.hold(&table));
            let hold = hold.ok_or_else(|| Error::other("the table cannot be mapped"))?;
            let mut book = self.0.lock();
            if book.job(job.table).is_some() {
                book.hold(job.table, Some(hold));
            }
            Ok(())
        })
    }
}

/// A client's claim, which ends when it leaves or is dropped.
pub(crate) struct Tenant {
    residency: Arc<Residency>,
    id: u64,
    pub splits: Vec<SplitOf>,
    sources: Vec<Range<Table>>,
}

impl Tenant {
    fn number(&self, table: TableId) -> Option<Table> {
        self.sources.get(table.source)?.clone().nth(table.shard)
    }

    /// `edit` is not called once the tenant has left.
    fn revise(&self, edit: impl FnOnce(&mut Book, usize)) {
        self.residency.change(|book| {
            if let Some(place) = book.place_of(self.id) {
                edit(book, place);
            }
        });
    }

    pub(crate) fn retain(&self) -> Retain {
        let book = self.residency.0.lock();
        book.place_of(self.id)
            .map_or(Retain::Window, |place| book.retain[place])
    }

    pub(crate) fn widen_to_all(&self) {
        self.revise(|book, place| book.claims[place].scope = Scope::All);
    }

    pub(crate) fn expect_download(&self, bytes: u64) {
        self.revise(|book, place| book.claims[place].largest_download = bytes);
    }

    /// Tables that do not exist are passed over.
    pub(crate) fn demand(&self, demand: &Demand) {
        let numbers = |tables: &[TableId]| {
            tables
                .iter()
                .filter_map(|table| self.number(*table))
                .collect::<Vec<_>>()
        };
        let now = numbers(&demand.now);
        let next = numbers(&demand.next);
        self.revise(|book, place| {
            let claim = &mut book.claims[place];
            claim.reads(&now);
            claim.now = now;
            claim.next = next;
            book.state.room_may_have_come();
        });
    }

    pub(crate) fn shard(&self, table: TableId) -> Result<(&ShardPreparer, Shard<'_>)> {
        let split = self.splits.get(table.source);
        let split = split.ok_or_else(|| Error::usage(format!("there is no source {}", table.source)))?;
        Ok((
            &split.preparer,
            split.preparer.resolved()?.shard(&split.name, table.shard)?,
        ))
    }

    /// Prepares a table that the rank waits for.
    pub(crate) fn lease(&self, id: TableId, verify: Verify, holder: Holder, cancel: &Cancel) -> Result<Outcome> {
        let (preparer, shard) = self.shard(id)?;
        let table = self.sources[id.source].start + id.shard as u64;
        preparer.in_turn(shard, cancel, |turn| {
            self.revise(|book, place| book.claims[place].reads(&[table]));
            let task = ShardTask {
                headroom: self.residency.headroom(),
                ..ShardTask::to_map(RoomWait::Rank, verify)
            };
            let outcome = turn.run(task)?;
            let ours = outcome.table.as_ref().filter(|_| holder == Holder::Engine);
            let hold = ours.and_then(|table| preparer.context.tables.hold(table));
            self.revise(|book, _| {
                book.state.ready_on_demand(table);
                book.holds.insert(table, hold);
            });
            Ok(outcome)
        })
    }

    pub(crate) fn leave(&self) {
        self.revise(|book, place| {
            book.claims.remove(place);
            book.tenants.remove(place);
            for tables in &self.sources {
                book.close(tables);
            }
            book.state.room_may_have_come();
        });
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.leave();
    }
}
