//! Whose turn it is among a file's mirrors, and when to give up.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::time::Duration;

use shardfeed_error::{Error, Kind};

use crate::net::{Class, Fault, Net, Visit, backoff};
use crate::place::Place;

/// Getting this much further than ever before earns a fresh set of tries, so a long download survives many cuts.
const HEADWAY: u64 = 64 << 10;

/// A place, and what this download has learnt of it.
pub(crate) struct Spot {
    pub visit: Visit,
    pub serves_ranges: bool,
    /// Its last reply said `Content-Encoding: gzip`.
    pub encoded: Cell<bool>,
    /// Our guess at what that means led to wrong bytes, so do the opposite.
    pub contrary: bool,
    tries: u32,
    failures: u32,
    unanswered: u32,
    changes: u32,
    delay: Duration,
    out: bool,
    /// The gravest thing that went wrong here.
    fault: Option<Fault>,
}

pub(crate) struct Rota<'a> {
    net: &'a Net,
    pub spots: Vec<Spot>,
    high_water: u64,
}

/// Wrong bytes tell the user more than a mirror that is down.
fn gravity(fault: &Fault) -> u8 {
    match fault.error.kind {
        Kind::Integrity => 2,
        Kind::Unreadable => 1,
        _ => 0,
    }
}

impl<'a> Rota<'a> {
    pub(crate) fn new(net: &'a Net, places: Vec<Place>) -> Self {
        let spot = |place: Place| Spot {
            unanswered: matches!(&place, Place::Http(url) if net.was_unreachable(url)).into(),
            visit: place.into(),
            serves_ranges: true,
            encoded: Cell::new(false),
            contrary: false,
            tries: 0,
            failures: 0,
            changes: 0,
            delay: Duration::ZERO,
            out: false,
            fault: None,
        };
        Self { net, spots: places.into_iter().map(spot).collect(), high_water: 0 }
    }

    /// The first place that has tries left, except that one which does not answer lets the others go first.
    pub(crate) fn next(&self) -> Option<usize> {
        (0..self.spots.len()).filter(|at| !self.spots[*at].out).min_by_key(|at| self.spots[*at].unanswered)
    }

    pub(crate) async fn back_off(&mut self, at: usize) {
        let delay = std::mem::take(&mut self.spots[at].delay);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    /// Records a failed try, at the end of which `done` bytes were there.
    pub(crate) fn blame(&mut self, at: usize, fault: Fault, done: u64) {
        let spot = &mut self.spots[at];
        if fault.class == Class::NoRanges && std::mem::take(&mut spot.serves_ranges) {
            return;
        }
        if done >= self.high_water + HEADWAY {
            self.high_water = done;
            if fault.class != Class::Corrupt {
                spot.failures = 0;
            }
        }
        (spot.tries, spot.failures) = (spot.tries + 1, spot.failures + 1);
        spot.unanswered += u32::from(fault.class == Class::Unreachable);
        spot.changes += u32::from(fault.class == Class::Changed);
        // Servers behind one name may each have an ETag of their own. One request gets one version.
        spot.serves_ranges &= spot.changes < 2;
        spot.contrary = fault.class == Class::Corrupt && spot.encoded.get() && !spot.contrary;
        let is_final = fault.class == Class::Refused || (spot.visit.place.is_local() && fault.class == Class::Corrupt);
        spot.out = is_final || spot.failures > self.net.settings.retries;
        spot.delay = backoff(spot.failures);
        let said = format!("`{}`: {}", spot.visit.place, fault.error.message.replace("\n ", ""));
        if spot.fault.as_ref().is_none_or(|old| gravity(&fault) >= gravity(old)) {
            spot.fault = Some(fault);
        }
        if let Some(next) = self.next() {
            self.net.progress.retries.fetch_add(1, Ordering::Relaxed);
            tracing::warn!("{said}; trying {}", if next == at { "again" } else { "the next mirror" });
        }
    }

    /// The same unreadable bytes came twice, so they are most likely the file's own and waiting will not help.
    pub(crate) fn lose_hope(&mut self, at: usize, entirely: bool) {
        self.spots[at].delay = Duration::ZERO;
        self.spots[at].out |= entirely;
    }

    /// Why no place gave the file: the gravest fault first, then the other mirrors'.
    pub(crate) fn verdict(&self) -> Error {
        let mut faults: Vec<(&Spot, &Fault)> =
            self.spots.iter().filter_map(|spot| Some((spot, spot.fault.as_ref()?))).collect();
        faults.sort_by_key(|(_, fault)| std::cmp::Reverse(gravity(fault)));
        let mut errors = faults.into_iter().map(|(spot, fault)| match fault.error.kind {
            // The decoder's message names the file and the line.
            Kind::Unreadable => fault.error.clone(),
            _ => fault.clone().about(&spot.visit.place, spot.tries).error,
        });
        let mut first = errors.next().unwrap_or_else(|| Error::panicked("choosing a mirror"));
        first.message.extend(errors.map(|other| format!("\n  also: {}", other.message)));
        first
    }
}
