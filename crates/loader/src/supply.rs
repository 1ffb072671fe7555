//! The tables of all of a Loader's sources: it tells the feed which it needs, maps them, and lets them go.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use shardfeed_error::{Error, Result};
use shardfeed_feed::{Demand, Feed, Mode, Needs, Retain, Scope, TableId, WaitCause};
use shardfeed_order::Pick;

use crate::picked::Names;
use crate::split::{MappedSplit, OpenTable, counted};
use crate::stats::{Notice, Notices};
use crate::sync::lock;
use crate::vetting::Remarks;

/// Well under the kernel's default limit on mappings.
const MOST_LEASED_AHEAD: usize = 20_000;
/// How long a first batch waits for that.
const LEASING_AHEAD: Duration = Duration::from_millis(250);
/// For more tables it would wait in vain, so it does not.
const MOST_AWAITED: usize = 512;

pub(crate) struct Supply {
    pub feed: Arc<dyn Feed>,
    pub splits: Vec<MappedSplit>,
    scope: Scope,
    /// Of each source, where that is not all.
    tables_at_once: Mutex<Option<Vec<usize>>>,
    /// One for each source.
    remarks: Mutex<Vec<Remarks>>,
    pub notices: Notices,
    /// Set once the feed has said that there is room enough.
    retain: OnceLock<Retain>,
    admitting: Mutex<()>,
    window: Mutex<Window>,
    /// Threads that wait for a table.
    leasing: AtomicUsize,
    ahead: Mutex<Ahead>,
    leased_ahead: Condvar,
}

/// The tables that are kept, where that is not all.
#[derive(Default)]
struct Window {
    demand: Demand,
    /// The feed hears of `next` only once batches flow, so that the first window gets all the bandwidth.
    is_under_way: bool,
    tables: HashSet<TableId>,
    mapped: HashSet<TableId>,
}

#[derive(Default)]
struct Ahead {
    thread: Option<JoinHandle<()>>,
    /// While it runs: until when batches wait for it.
    deadline: Option<Instant>,
}

impl Supply {
    pub(crate) fn new(feed: Arc<dyn Feed>, splits: Vec<MappedSplit>, scope: Scope) -> Self {
        Self {
            tables_at_once: Mutex::default(),
            remarks: Mutex::new(splits.iter().map(|_| Remarks::default()).collect()),
            notices: Notices::default(),
            feed,
            splits,
            scope,
            retain: OnceLock::new(),
            admitting: Mutex::default(),
            window: Mutex::default(),
            leasing: 0.into(),
            ahead: Mutex::default(),
            leased_ahead: Condvar::new(),
        }
    }

    /// Says how many tables of each source will be needed at once. `None` is all.
    pub(crate) fn plan_for(&self, tables: Option<Vec<usize>>) {
        *lock(&self.tables_at_once) = tables.filter(|_| self.scope != Scope::All);
    }

    /// A mixture's sources that have no weight now take no room now.
    fn needs(&self, first: TableId) -> Needs {
        let mut needs = Needs {
            first: vec![first],
            tables: self.splits.iter().map(MappedSplit::shards).sum(),
            by_source: Vec::new(),
        };
        let Some(mut by_source) = lock(&self.tables_at_once).clone() else {
            return needs;
        };
        if by_source.len() > 1 {
            let mut seen = HashSet::from([first.source]);
            let window = lock(&self.window);
            needs
                .first
                .extend(window.demand.tables().filter(|table| seen.insert(table.source)));
            for (_, tables) in by_source.iter_mut().enumerate().filter(|(at, _)| !seen.contains(at)) {
                *tables = 0;
            }
            needs.by_source.clone_from(&by_source);
        }
        needs.tables = by_source.iter().sum();
        needs
    }

    /// The samples in a table that no manifest has counted. What counting would have warned of is told now.
    pub(crate) fn samples_in(&self, id: TableId, table: &OpenTable) -> Result<u64> {
        let split = &self.splits[id.source];
        let remarks = &mut lock(&self.remarks)[id.source];
        let mut notices = remarks.add(id.shard, split.shard_name(id.shard), table.table.counts())?;
        notices.extend(remarks.of_packing(id.shard, table.counts(), |tables| split.check_packing(tables)));
        lock(&self.notices).extend(notices);
        Ok(table.samples)
    }

    pub(crate) fn warn(&self, text: String) {
        lock(&self.notices).push(Notice::Warning(text));
    }

    /// Until the feed has answered, a rank that could do with a window acts as if it must.
    pub(crate) fn keeps_a_window(&self) -> bool {
        self.retain
            .get()
            .map_or(self.scope != Scope::All, |retain| *retain == Retain::Window)
    }

    /// Whether the window has these tables.
    pub(crate) fn covers(&self, tables: &[TableId]) -> bool {
        let window = lock(&self.window);
        window.demand.now == tables || tables.iter().all(|table| window.tables.contains(table))
    }

    pub(crate) fn start_at(&self, demand: Demand) {
        self.move_window(demand, Some(false));
    }

    pub(crate) fn move_on_to(&self, demand: Demand) {
        self.move_window(demand, Some(true));
    }

    /// The consumer is where it was, and more is known of the tables there.
    pub(crate) fn revise(&self, demand: Demand) {
        self.move_window(demand, None);
    }

    fn move_window(&self, demand: Demand, is_under_way: Option<bool>) {
        let window = &mut *lock(&self.window);
        let is_under_way = is_under_way.unwrap_or(window.is_under_way);
        if window.demand == demand && window.is_under_way == is_under_way {
            return;
        }
        window.tables = demand.tables().collect();
        window.demand = demand;
        window.is_under_way = is_under_way;
        for passed in window.mapped.extract_if(|table| !window.tables.contains(table)) {
            self.splits[passed.source].unmap(passed.shard);
        }
        if self.retain.get().is_some() {
            self.tell_window(window);
        }
    }

    fn tell_window(&self, window: &Window) {
        let next = if window.is_under_way {
            window.demand.next.clone()
        } else {
            Vec::new()
        };
        self.feed.demand(&Demand {
            now: window.demand.now.clone(),
            next,
        });
    }

    /// Has the feed prepare at once those of a batch's tables that are not mapped.
    pub(crate) fn ask_for(self: &Arc<Self>, mut tables: Vec<TableId>) -> Result<()> {
        tables.retain(|table| self.held(*table).is_none());
        let Some(first) = tables.first() else { return Ok(()) };
        if counted(&self.leasing, || self.admit(*first))? == Retain::All {
            self.feed.demand(&Demand {
                now: tables,
                next: Vec::new(),
            });
        }
        Ok(())
    }

    fn admit(self: &Arc<Self>, first: TableId) -> Result<Retain> {
        let _alone = lock(&self.admitting);
        if let Some(retain) = self.retain.get() {
            return Ok(*retain);
        }
        let retain = self.feed.admit(&self.needs(first))?;
        let window = lock(&self.window);
        self.retain.get_or_init(|| retain);
        if retain == Retain::Window {
            self.tell_window(&window);
        } else if self.scope == Scope::All && self.feed.mode() == Mode::Daemon {
            self.lease_ahead();
        }
        Ok(retain)
    }

    /// Maps every table, so that the rank can do without the daemon from then on.
    fn lease_ahead(self: &Arc<Self>) {
        let supply = self.clone();
        let lease_all = move || {
            let of_source = |(source, split): (usize, &MappedSplit)| {
                split
                    .filled_shards()
                    .map(move |shard| TableId { source, shard })
                    .collect::<Vec<_>>()
            };
            let mut tables = supply
                .splits
                .iter()
                .enumerate()
                .flat_map(of_source)
                .take(MOST_LEASED_AHEAD);
            // The batch that needs a table will meet its error itself.
            let _ = tables.try_for_each(|table| supply.splits[table.source].open(&*supply.feed, table, None).map(drop));
            lock(&supply.ahead).deadline = None;
            supply.leased_ahead.notify_all();
        };
        let mut ahead = lock(&self.ahead);
        ahead.thread = std::thread::Builder::new()
            .name("sf-lease".into())
            .spawn(lease_all)
            .ok();
        let tables: usize = self.splits.iter().map(MappedSplit::shards).sum();
        let is_awaited = ahead.thread.is_some() && tables <= MOST_AWAITED;
        ahead.deadline = is_awaited.then(|| Instant::now() + LEASING_AHEAD);
    }

    pub(crate) fn wait_for_leases_ahead(&self) {
        let ahead = lock(&self.ahead);
        if let Some(left) = ahead
            .deadline
            .and_then(|deadline| deadline.checked_duration_since(Instant::now()))
        {
            drop(
                self.leased_ahead
                    .wait_timeout_while(ahead, left, |ahead| ahead.deadline.is_some()),
            );
        }
    }

    #[inline]
    pub(crate) fn held(&self, table: TableId) -> Option<Arc<OpenTable>> {
        self.splits[table.source].held(table.shard)
    }

    /// Blocks until the table is mapped. `damaged` is a copy that failed a check, and how.
    pub(crate) fn open(
        self: &Arc<Self>,
        table: TableId,
        damaged: Option<(&Arc<OpenTable>, Error)>,
    ) -> Result<Arc<OpenTable>> {
        counted(&self.leasing, || {
            let retain = self.admit(table)?;
            let opened = self.splits[table.source].open(&*self.feed, table, damaged)?;
            if retain == Retain::Window {
                lock(&self.window).mapped.insert(table);
            }
            Ok(opened)
        })
    }

    /// What the gathering threads are waiting for.
    pub(crate) fn cause(&self) -> WaitCause {
        if self.leasing.load(Relaxed) > 0 {
            self.feed.cause()
        } else if self.splits.iter().any(MappedSplit::is_checking) {
            WaitCause::Disk
        } else {
            WaitCause::Gather
        }
    }

    /// Comes after the feed is closed, which ends its thread.
    pub(crate) fn join(&self) {
        let thread = lock(&self.ahead).thread.take();
        let _ = thread.map(JoinHandle::join);
    }

    /// Lets go of every table. It never waits, so a forked child may call it.
    pub(crate) fn release(&self) {
        self.splits.iter().for_each(MappedSplit::release);
    }
}

impl Names for Supply {
    fn file(&self, pick: &Pick) -> &str {
        self.splits[pick.table.source].shard_name(pick.table.shard)
    }

    fn row(&self, pick: &Pick) -> String {
        self.splits[pick.table.source].describe(pick.table.shard, pick.row)
    }
}
