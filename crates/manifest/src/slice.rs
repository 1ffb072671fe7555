//! A slice of a split's rows, with the meaning that `datasets` gives it.

use std::ops::Range;

use shardfeed_error::{Error, Result};

const LARGEST: i64 = 1 << 62;

/// A negative bound counts from the end.
#[derive(Debug, Clone, Copy)]
pub struct RowSlice {
    start: Option<i64>,
    stop: Option<i64>,
    in_percent: bool,
}

impl RowSlice {
    /// A split's name, and its slice if it is written as `train[:5000]` or `train[90%:]`.
    pub fn parse(split: &str) -> Result<(&str, Option<Self>)> {
        let is_sliced = |(_, rest): &(&str, &str)| rest.split_once(':').is_some_and(|(_, stop)| stop.contains(']'));
        let Some((name, rest)) = split.split_once('[').filter(is_sliced) else {
            return Ok((split, None));
        };
        let bound = |text: &str| {
            let digits = text.trim().strip_suffix('%').unwrap_or(text.trim()).replace('_', "");
            if digits.is_empty() {
                Some(None)
            } else {
                digits.parse::<i128>().ok().map(Some)
            }
        };
        let texts = rest.strip_suffix(']').and_then(|bounds| bounds.split_once(':'));
        let bounds = texts.and_then(|(start, stop)| Some([bound(start)?, bound(stop)?]));
        let Some(bounds) = bounds.filter(|_| !name.is_empty()) else {
            return Err(
                Error::usage(format!("split=`{split:.200}` is not one slice of a split")).with_hint(
                    "write \"train[:5000]\" or \"train[90%:]\", in whole numbers; indices= takes any other rows",
                ),
            );
        };
        let in_percent = rest.contains('%');
        let (most, unit) = if in_percent { (100, "%") } else { (LARGEST, "") };
        if bounds.iter().flatten().any(|bound| bound.unsigned_abs() > most as u128) {
            return Err(Error::usage(format!(
                "split=`{split:.200}` has a bound beyond {most}{unit}"
            )));
        }
        let [start, stop] = bounds.map(|bound| bound.map(|bound| bound as i64));
        Ok((
            name,
            Some(Self {
                start,
                stop,
                in_percent,
            }),
        ))
    }

    pub fn of(self, rows: u64) -> Range<u64> {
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
