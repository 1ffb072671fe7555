//! Whose turn it is among a file's mirrors, and when to give up.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::time::Duration;

use shardfeed_error::{Error, Kind};

use crate::net::{Class, Fault, Net, backoff};
use crate::place::Place;
use crate::visit::Visit;

/// Getting this much further than ever before earns a fresh set of tries, so a long download survives many cuts.
const HEADWAY: u64 = 64 << 10;

/// A place, and what this download has learnt of it.
pub(crate) struct Mirror {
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

pub(crate) struct Mirrors<'a> {
    net: &'a Net,
    pub all: Vec<Mirror>,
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

impl<'a> Mirrors<'a> {
    pub(crate) fn new(net: &'a Net, places: Vec<Place>) -> Self {
        let mirror = |place: Place| Mirror {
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
        Self {
            net,
            all: places.into_iter().map(mirror).collect(),
            high_water: 0,
        }
    }

    /// The first place that has tries left, except that one which does not answer lets the others go first.
    pub(crate) fn next(&self) -> Option<usize> {
        (0..self.all.len())
            .filter(|at| !self.all[*at].out)
            .min_by_key(|at| self.all[*at].unanswered)
    }

    pub(crate) async fn back_off(&mut self, at: usize) {
        let delay = std::mem::take(&mut self.all[at].delay);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    /// Records a failed try, at the end of which `done` bytes were there.
    pub(crate) fn blame(&mut self, at: usize, fault: Fault, done: u64) {
        let mirror = &mut self.all[at];
        if fault.class == Class::NoRanges && std::mem::take(&mut mirror.serves_ranges) {
            return;
        }
        if done >= self.high_water + HEADWAY {
            self.high_water = done;
            if fault.class != Class::Corrupt {
                mirror.failures = 0;
            }
        }
        mirror.tries += 1;
        mirror.failures += 1;
        mirror.unanswered += u32::from(fault.class == Class::Unreachable);
        mirror.changes += u32::from(fault.class == Class::Changed);
        // Servers behind one name may each have an ETag of their own. One request gets one version.
        mirror.serves_ranges &= mirror.changes < 2;
        mirror.contrary = fault.class == Class::Corrupt && mirror.encoded.get() && !mirror.contrary;
        let is_final =
            fault.class == Class::Refused || (mirror.visit.place.is_local() && fault.class == Class::Corrupt);
        mirror.out = is_final || mirror.failures > self.net.settings.retries;
        mirror.delay = backoff(mirror.failures);
        let said = format!("`{}`: {}", mirror.visit.place, fault.error.message.replace("\n ", ""));
        if mirror.fault.as_ref().is_none_or(|old| gravity(&fault) >= gravity(old)) {
            mirror.fault = Some(fault);
        }
        if let Some(next) = self.next() {
            self.net.progress.retries.fetch_add(1, Ordering::Relaxed);
            tracing::warn!(
                "{said}; trying {}",
                if next == at { "again" } else { "the next mirror" }
            );
        }
    }

    /// The same unreadable bytes came twice, so they are most likely the file's own and waiting will not help.
    pub(crate) fn lose_hope(&mut self, at: usize, entirely: bool) {
        self.all[at].delay = Duration::ZERO;
        self.all[at].out |= entirely;
    }

    /// Why no place gave the file: the gravest fault first, then the other mirrors'.
    pub(crate) fn verdict(&self) -> Error {
        let mut faults: Vec<(&Mirror, &Fault)> = self
            .all
            .iter()
            .filter_map(|mirror| Some((mirror, mirror.fault.as_ref()?)))
            .collect();
        faults.sort_by_key(|(_, fault)| std::cmp::Reverse(gravity(fault)));
        let mut errors = faults.into_iter().map(|(mirror, fault)| match fault.error.kind {
            // The decoder's message names the file and the line.
            Kind::Unreadable => fault.error.clone(),
            _ => fault.clone().about(&mirror.visit.place, mirror.tries).error,
        });
        let mut first = errors.next().unwrap_or_else(|| Error::panicked("choosing a mirror"));
        first
            .message
            .extend(errors.map(|other| format!("\n  also: {}", other.message)));
        first
    }
}
