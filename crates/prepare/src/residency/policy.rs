//! Every rule about holding, reading ahead, releasing and spilling.
//!
//! [`decide`] is pure. It runs after each event, so its cost grows with the windows, and never with the splits.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use shardfeed_feed::{Retain, Scope};

use super::state::{CacheState, Claim, Role, Table};
use crate::shard::{Remedy, RoomWait, Stuck};

/// So many mean that the source is down, and not that a shard is bad.
const MOST_FAILURES_IN_A_ROW: usize = 8;
/// Of the tables that a batch needs, where all are read ahead in any case.
const MOST_URGENT: usize = 256;
/// For ranks that are about to leave a window.
const BRIEFLY: Duration = Duration::from_secs(2);
/// For writers, where there is another way.
const A_WHILE: Duration = Duration::from_secs(30);
/// For leases, and then for writers, where there is none.
const LONG: Duration = Duration::from_secs(300);
const VERY_LONG: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub(super) struct Decision {
    /// To be started now.
    pub prepare: Vec<Table>,
    /// Every other table that is ready stays held.
    pub release: Vec<Table>,
    /// For each claim.
    pub retain: Vec<Retain>,
    /// Tables leave room for one download, so that a rank which spills can always go on.
    pub headroom: u64,
    /// For the task that is stuck.
    pub remedy: Option<Remedy>,
}

pub(super) fn decide(claims: &[Claim], state: &CacheState) -> Decision {
    let retain: Vec<Retain> = claims.iter().map(|claim| retain(claim, state)).collect();
    let judged = || claims.iter().zip(retain.iter().copied());
    Decision {
        prepare: to_prepare(
            judged().filter(|(claim, _)| claim.role == Role::Reading).collect(),
            state,
        ),
        release: to_release(judged(), state),
        headroom: claims.iter().map(|claim| claim.largest_download).max().unwrap_or(0),
        remedy: state.stuck.map(|stuck| remedy(stuck, claims)),
        retain,
    }
}

fn retain(claim: &Claim, state: &CacheState) -> Retain {
    let keeps_all = match claim.scope {
        // A command needs no copy, and must not keep those that ranks have passed.
        Scope::All => claim.role != Role::Command || !state.needs_copies,
        Scope::InOrder => !state.is_limited && !state.needs_copies,
        Scope::Window | Scope::Streamed => false,
    };
    if keeps_all { Retain::All } else { Retain::Window }
}

/// What any rank needs now, then what any needs next, and then the rest of what ranks keep.
fn to_prepare(ranks: Vec<(&Claim, Retain)>, state: &CacheState) -> Vec<Table> {
    if state.failures_in_a_row >= MOST_FAILURES_IN_A_ROW {
        return Vec::new();
    }
    let urgent = ranks.iter().flat_map(|(claim, retain)| {
        claim.now.iter().take(if *retain == Retain::All {
            MOST_URGENT
        } else {
            usize::MAX
        })
    });
    let looking_ahead = ranks.iter().filter(|_| state.crowded_out.is_empty());
    let next = looking_ahead.clone().flat_map(|(claim, _)| &claim.next);
    let keeping_all = looking_ahead.filter(|(_, retain)| *retain == Retain::All);
    let rest = keeping_all
        .flat_map(|(claim, _)| still_to_read(claim))
        .flat_map(|range| state.absent.range(range));
    let mut seen = HashSet::new();
    let wanted = urgent
        .chain(next)
        .filter(|table| state.absent.contains(table))
        .chain(rest);
    wanted
        .copied()
        .filter(|table| seen.insert(*table))
        .take(state.idle_workers)
        .collect()
}

fn still_to_read(claim: &Claim) -> impl Iterator<Item = Range<Table>> {
    let from = if claim.scope == Scope::All {
        0
    } else {
        claim.earliest.unwrap_or(Table::MAX)
    };
    claim
        .tables
        .iter()
        .map(move |range| from.clamp(range.start, range.end)..range.end)
}

fn to_release<'a>(claims: impl Iterator<Item = (&'a Claim, Retain)>, state: &CacheState) -> Vec<Table> {
    let mut kept = Vec::new();
    let mut named: HashSet<Table> = HashSet::new();
    for (claim, retain) in claims {
        match retain {
            Retain::All => kept.extend(claim.tables.iter().cloned()),
            Retain::Window => named.extend(claim.now.iter().chain(&claim.next)),
        }
    }
    kept.sort_unstable_by_key(|range| range.start);
    kept.push(Table::MAX..Table::MAX);
    let mut release = Vec::new();
    let mut from = 0;
    for range in kept {
        release.extend(
            state
                .held
                .range(from..range.start.max(from))
                .filter(|table| !named.contains(table)),
        );
        from = from.max(range.end);
    }
    release
}

fn remedy(stuck: Stuck, claims: &[Claim]) -> Remedy {
    let rank_waits = match stuck.wait {
        RoomWait::Rank => true,
        RoomWait::Ahead(table) => claims.iter().any(|claim| claim.now.contains(&table)),
        RoomWait::Command => false,
    };
    let (for_leases, for_writers, in_the_end) = match stuck.wait {
        _ if rank_waits && stuck.can_spill && stuck.was_crowded => return Remedy::Spill,
        _ if rank_waits && stuck.can_spill => (BRIEFLY, A_WHILE, Remedy::Spill),
        RoomWait::Rank => (LONG, VERY_LONG, Remedy::GiveUp),
        RoomWait::Command => (BRIEFLY, VERY_LONG, Remedy::GiveUp),
        RoomWait::Ahead(_) => (BRIEFLY, A_WHILE, Remedy::GiveUp),
    };
    let may_clear = !stuck.exceeds_limit && stuck.without_writers < for_leases && stuck.waited < for_writers;
    if may_clear { Remedy::Wait } else { in_the_end }
}
