//! Seeded simulations of the policy: ranks and engines on one real cache, with outages and kills, on a made-up clock.
//!
//! One actor takes one step at a time, and the promises are checked after each.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::time::Duration;

use fastrand::Rng;
use shardfeed_error::{Cancel, Result};
use shardfeed_feed::Scope;
use shardfeed_manifest::Digest;
use shardfeed_store::{Ask, Budget, EntryKind, Eviction, RECORD_BYTES, Reservation, Store, Temp};

use super::policy::decide;
use super::state::{CacheState, Claim, Role, Setback, Table};
use crate::shard::{Remedy, RoomWait, Stuck};

const TABLES: u64 = 12;
const DOWNLOAD: u64 = 50_000;
const LARGEST_TABLE: u64 = 160_000;
const SMALLEST_LIMIT: u64 = LARGEST_TABLE + DOWNLOAD + 4 * RECORD_BYTES;
const TICK: Duration = Duration::from_millis(100);
/// A run takes about a tenth of this.
const MOST_TICKS: u32 = 40_000;

fn key(table: Table) -> Digest {
    Digest::of(&table.to_le_bytes())
}

struct Cache {
    store: Store,
    limit: u64,
    sizes: Vec<u64>,
    clock: Duration,
    source_is_down: bool,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    built: u64,
    built_ahead: u64,
    spilled: u64,
    evicted: u64,
}

impl Cache {
    fn on_disk(&self) -> HashMap<Digest, u64> {
        self.store
            .entries()
            .into_iter()
            .map(|entry| (entry.name, entry.size + RECORD_BYTES))
            .collect()
    }

    /// Asks for room. If it is refused, says whether a writer has some.
    fn reserve(&mut self, budget: &Budget, ask: Ask, promised: u64) -> Result<Result<Reservation, bool>> {
        let before = self.on_disk();
        let answer = budget.reserve(ask, &Cancel::default())?;
        let after = self.on_disk();
        let evicted: Vec<u64> = before
            .iter()
            .filter(|(name, _)| !after.contains_key(name))
            .map(|(_, n)| *n)
            .collect();
        if let Some(largest) = evicted.iter().max() {
            assert!(answer.is_ok(), "tables were evicted for room that was then refused");
            let needed = after.values().sum::<u64>() + promised + ask.bytes;
            assert!(needed + largest > self.limit, "more was evicted than was needed");
        }
        self.tally.evicted += evicted.len() as u64;
        Ok(answer.map_err(|shortfall| shortfall.reserved > 0))
    }
}

struct Rank {
    /// The tables that each of its remaining batches reads, the last batch first.
    batches: Vec<Vec<Table>>,
    scope: Scope,
}

impl Rank {
    fn new(rng: &mut Rng) -> Self {
        let scope = [Scope::All, Scope::InOrder, Scope::Window][rng.usize(..3)];
        let mut tables: Vec<Table> = (0..TABLES).collect();
        if scope != Scope::InOrder {
            rng.shuffle(&mut tables);
        }
        let width = if scope == Scope::InOrder { 1 } else { rng.usize(1..4) };
        let two_epochs = tables.chunks(width).chain(tables.chunks(width));
        Self {
            batches: two_epochs.rev().map(<[Table]>::to_vec).collect(),
            scope,
        }
    }

    fn claim(&self) -> Claim {
        let mut claim = Claim::new(Role::Counting, self.scope, std::iter::once(0..TABLES).collect());
        claim.largest_download = DOWNLOAD;
        self.demand(&mut claim);
        claim
    }

    fn demand(&self, claim: &mut Claim) {
        let mut coming = self.batches.iter().rev().cloned();
        let now = coming.next().unwrap_or_default();
        claim.reads(&now);
        claim.now = now;
        claim.next = coming.next().unwrap_or_default();
    }
}

struct Task {
    table: Table,
    wait: RoomWait,
    spills: bool,
    started: Duration,
    saw_writers: Duration,
    writing: Option<Writing>,
}

struct Writing {
    draft: Temp,
    promised: u64,
    _room: Reservation,
}

enum End {
    /// With its lease, unless it is in memory.
    Ready(Option<File>),
    SetBack(Setback),
}

/// A daemon with its ranks, or the one rank of a process.
struct Engine {
    budget: Budget,
    state: CacheState,
    ranks: Vec<Rank>,
    claims: Vec<Claim>,
    holds: HashMap<Table, Option<File>>,
    tasks: Vec<Task>,
    headroom: u64,
    was_crowded: bool,
}

impl Engine {
    fn start(ranks: Vec<Rank>, workers: usize, cache: &Cache) -> Self {
        let mut state = CacheState {
            is_limited: true,
            idle_workers: workers,
            ..CacheState::default()
        };
        state.open(0..TABLES);
        let mut engine = Self {
            budget: Budget::new(cache.store.clone(), cache.limit),
            state,
            claims: ranks.iter().map(Rank::claim).collect(),
            ranks,
            holds: HashMap::new(),
            tasks: Vec::new(),
            headroom: 0,
            was_crowded: false,
        };
        engine.obey(cache.clock);
        engine
    }

    fn obey(&mut self, now: Duration) {
        let decision = decide(&self.claims, &self.state);
        self.headroom = decision.headroom;
        let named: BTreeSet<Table> = self
            .claims
            .iter()
            .flat_map(|c| c.now.iter().chain(&c.next))
            .copied()
            .collect();
        for table in decision.release {
            assert!(
                !named.contains(&table),
                "table {table} was released while a rank named it"
            );
            self.state.release(table);
            self.holds.remove(&table);
        }
        for table in decision.prepare {
            assert!(
                !self.holds.contains_key(&table),
                "table {table} is held, and was prepared again"
            );
            self.state.start(table);
            self.begin(table, RoomWait::Ahead(table), now);
        }
    }

    fn begin(&mut self, table: Table, wait: RoomWait, now: Duration) {
        self.tasks.push(Task {
            table,
            wait,
            spills: false,
            started: now,
            saw_writers: now,
            writing: None,
        });
    }

    fn step_rank(&mut self, at: usize, now: Duration) {
        let Some(batch) = self.ranks[at].batches.last() else {
            self.ranks.remove(at);
            self.claims.remove(at);
            return self.state.room_may_have_come();
        };
        match batch.iter().copied().find(|table| !self.holds.contains_key(table)) {
            Some(table) if self.tasks.iter().any(|task| task.table == table) => {}
            Some(table) => self.begin(table, RoomWait::Rank, now),
            None => {
                self.ranks[at].batches.pop();
                self.ranks[at].demand(&mut self.claims[at]);
                self.state.room_may_have_come();
            }
        }
    }

    fn step_task(&mut self, at: usize, promised: u64, cache: &mut Cache) -> Result<()> {
        let table = self.tasks[at].table;
        // Tasks for one table take turns.
        if self.tasks[..at].iter().any(|earlier| earlier.table == table) {
            return Ok(());
        }
        let Some(end) = self.advance(at, promised, cache)? else {
            return Ok(());
        };
        let is_ahead = self.tasks.remove(at).wait != RoomWait::Rank;
        self.state.idle_workers += usize::from(is_ahead);
        match end {
            End::Ready(hold) => {
                if is_ahead {
                    self.state.ready(table);
                } else {
                    self.state.ready_on_demand(table);
                }
                self.holds.insert(table, hold);
            }
            End::SetBack(setback) if is_ahead => self.state.set_back(table, setback),
            End::SetBack(setback) => assert_eq!(setback, Setback::Failure, "a rank was let in, and then had no room"),
        }
        Ok(())
    }

    fn advance(&mut self, at: usize, promised: u64, cache: &mut Cache) -> Result<Option<End>> {
        let task = &mut self.tasks[at];
        if let Some(writing) = task.writing.take() {
            if cache.source_is_down {
                return Ok(Some(End::SetBack(Setback::Failure)));
            }
            if task.spills {
                cache.tally.spilled += 1;
                return Ok(Some(End::Ready(None)));
            }
            cache.tally.built += 1;
            cache.tally.built_ahead += u64::from(task.wait != RoomWait::Rank);
            let lease = cache
                .store
                .publish(&writing.draft, EntryKind::Tables, key(task.table))?;
            return Ok(Some(End::Ready(Some(lease))));
        }
        if let Some(lease) = cache.store.lease(EntryKind::Tables, key(task.table))? {
            return Ok(Some(End::Ready(Some(lease))));
        }
        let size = if task.spills {
            0
        } else {
            cache.sizes[task.table as usize]
        };
        let stamp = if task.spills { 0 } else { RECORD_BYTES };
        let headroom = if task.spills { 0 } else { self.headroom - DOWNLOAD };
        let ask = Ask {
            bytes: size + stamp + DOWNLOAD,
            headroom,
            eviction: Eviction::Allowed,
        };
        match cache.reserve(&self.budget, ask, promised)? {
            Ok(room) => {
                self.was_crowded &= task.spills;
                let draft = cache.store.temp("table")?;
                assert!(draft.file().set_len(size).is_ok());
                task.writing = Some(Writing {
                    draft,
                    promised: ask.bytes,
                    _room: room,
                });
                Ok(None)
            }
            Err(has_writers) => {
                if has_writers {
                    task.saw_writers = cache.clock;
                }
                Ok(self.apply_remedy(at, cache.clock))
            }
        }
    }

    fn apply_remedy(&mut self, at: usize, now: Duration) -> Option<End> {
        let task = &mut self.tasks[at];
        self.state.stuck = Some(Stuck {
            wait: task.wait,
            can_spill: !task.spills,
            exceeds_limit: false,
            was_crowded: self.was_crowded,
            waited: now - task.started,
            without_writers: now - task.saw_writers,
        });
        let remedy = decide(&self.claims, &self.state).remedy;
        self.state.stuck = None;
        match remedy {
            Some(Remedy::Wait) => None,
            Some(Remedy::Spill) => {
                self.was_crowded = true;
                task.spills = true;
                task.started = now;
                None
            }
            Some(Remedy::GiveUp) | None => Some(End::SetBack(Setback::NoRoom)),
        }
    }

    fn promised(&self) -> u64 {
        self.tasks
            .iter()
            .filter_map(|task| task.writing.as_ref())
            .map(|writing| writing.promised)
            .sum()
    }
}

#[derive(Clone, Copy)]
struct Scenario {
    limit: u64,
    engines: usize,
    /// The chance in each tick that an engine is killed, and that the source goes down or comes back.
    mishaps: f64,
}

fn simulate(scenario: Scenario, rng: &mut Rng) -> Result<Tally> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut cache = Cache {
        store: Store::open(folder.path())?,
        limit: scenario.limit,
        sizes: (0..TABLES).map(|_| rng.u64(20_000..=LARGEST_TABLE)).collect(),
        clock: Duration::ZERO,
        source_is_down: false,
        tally: Tally::default(),
    };
    let mut engines = Vec::new();
    for _ in 0..scenario.engines {
        let ranks = (0..rng.usize(1..5)).map(|_| Rank::new(rng)).collect();
        engines.push(Engine::start(ranks, rng.usize(1..4), &cache));
    }
    for _ in 0..MOST_TICKS {
        engines.retain(|engine| !engine.ranks.is_empty());
        if engines.is_empty() {
            return Ok(cache.tally);
        }
        cache.clock += TICK;
        if rng.f64() < scenario.mishaps * if cache.source_is_down { 3.0 } else { 1.0 } {
            cache.source_is_down = !cache.source_is_down;
        }
        let promised = engines.iter().map(Engine::promised).sum();
        let chosen = rng.usize(..engines.len());
        step(&mut engines[chosen], promised, scenario, &mut cache, rng)?;
        check(&engines, &cache);
    }
    panic!("ranks were still waiting after {:?}", cache.clock);
}

fn step(engine: &mut Engine, promised: u64, scenario: Scenario, cache: &mut Cache, rng: &mut Rng) -> Result<()> {
    let actor = rng.usize(..engine.ranks.len() + engine.tasks.len());
    if rng.f64() < scenario.mishaps {
        *engine = Engine::start(std::mem::take(&mut engine.ranks), rng.usize(1..4), cache);
    } else if actor < engine.ranks.len() {
        engine.step_rank(actor, cache.clock);
    } else {
        engine.step_task(actor - engine.ranks.len(), promised, cache)?;
    }
    engine.obey(cache.clock);
    Ok(())
}

fn check(engines: &[Engine], cache: &Cache) {
    let on_disk = cache.on_disk();
    let taken = on_disk.values().sum::<u64>() + engines.iter().map(Engine::promised).sum::<u64>();
    assert!(
        taken <= cache.limit,
        "{taken} bytes are taken under a limit of {}",
        cache.limit
    );
    for (table, hold) in engines.iter().flat_map(|engine| &engine.holds) {
        assert!(
            hold.is_none() || on_disk.contains_key(&key(*table)),
            "table {table} was evicted while it was held"
        );
    }
}

#[test]
fn the_limit_holds_and_every_rank_ends_and_nothing_is_evicted_in_vain() -> Result<()> {
    let mut spilled = 0;
    let mut evicted = 0;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let limit = SMALLEST_LIMIT + rng.u64(..6 * LARGEST_TABLE);
        let scenario = Scenario {
            limit,
            engines: rng.usize(1..4),
            mishaps: [0.0, 0.002, 0.02][rng.usize(..3)],
        };
        let tally = simulate(scenario, &mut rng)?;
        spilled += tally.spilled;
        evicted += tally.evicted;
    }
    assert!(spilled > 0 && evicted > 0, "the limits never bit");
    Ok(())
}

#[test]
fn with_room_for_all_each_table_is_built_once_and_ahead_of_its_rank() -> Result<()> {
    for seed in 0..20 {
        let scenario = Scenario {
            limit: 2 * TABLES * LARGEST_TABLE,
            engines: 1,
            mishaps: 0.0,
        };
        let tally = simulate(scenario, &mut Rng::with_seed(seed))?;
        assert_eq!(
            (tally.built, tally.spilled, tally.evicted),
            (TABLES, 0, 0),
            "seed {seed}"
        );
        assert!(tally.built_ahead > 0, "seed {seed}");
    }
    Ok(())
}

#[test]
fn reading_ahead_stops_in_an_outage_and_resumes_once_a_rank_gets_a_table() {
    let mut claim = Claim::new(Role::Reading, Scope::All, std::iter::once(0..TABLES).collect());
    claim.now = vec![0];
    let claims = [claim];
    let mut state = CacheState {
        idle_workers: usize::MAX,
        ..CacheState::default()
    };
    state.open(0..TABLES);
    for table in 0..TABLES - 1 {
        state.set_back(table, Setback::Failure);
    }
    assert_eq!(decide(&claims, &state).prepare, Vec::<Table>::new());
    state.ready_on_demand(0);
    assert_eq!(decide(&claims, &state).prepare, (1..TABLES).collect::<Vec<_>>());
}
