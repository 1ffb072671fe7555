//! A slice of a split's rows, with the meaning that `datasets` gives it.

use std::ops::Range;

use serde::Deserialize;

/// A negative bound counts from the end.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct RowSlice {
    pub start: Option<i64>,
    pub stop: Option<i64>,
    pub in_percent: bool,
}

impl RowSlice {
    pub(crate) fn of(self, rows: u64) -> Range<u64> {
        let place = |bound: i64| {
            let bound = if self.in_percent {
                (bound as f64 * rows as f64 / 100.0).round_ties_even() as i64
            } else {
                bound
            };
            if bound < 0 {
                rows.saturating_add_signed(bound)
            } else {
                rows.min(bound as u64)
            }
        };
        let start = self.start.map_or(0, place);
        start..self.stop.map_or(rows, place).max(start)
    }
}
