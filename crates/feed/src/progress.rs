//! How far the preparing of a dataset has come, and how long the rest may take.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

/// The pace is that of this last stretch, so that shards which were cached already soon stop counting.
const PACE_WINDOW: Duration = Duration::from_secs(30);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub shards: u64,
    pub shards_done: u64,
    /// Of the source's files; 0 until a size is known.
    pub bytes: u64,
    pub bytes_done: u64,
    /// Some files have not said their size, and count as the mean of the others.
    pub is_estimate: bool,
}

#[derive(Debug, Default)]
pub struct Forecast {
    /// When, and the bytes done by then.
    samples: VecDeque<(Instant, u64)>,
}

impl Forecast {
    /// Such as `3/16 shards, 21% of 5.1 GiB, 1m 20s left`. Call it often, for it learns the pace from the calls.
    pub fn describe(&mut self, progress: Progress, now: Instant) -> String {
        let shards = format!("{}/{} shards", progress.shards_done, progress.shards);
        if progress.bytes == 0 {
            return shards;
        }
        let left = self.time_left(progress, now);
        let most = if progress.shards_done < progress.shards {
            99
        } else {
            100
        };
        let percent = (u128::from(progress.bytes_done) * 100 / u128::from(progress.bytes)).min(most);
        let about = if progress.is_estimate { "about " } else { "" };
        let left = left.map(|left| format!(", {} left", humantime::format_duration(left)));
        format!(
            "{shards}, {percent}% of {about}{}{}",
            ByteSize(progress.bytes),
            left.unwrap_or_default()
        )
    }

    /// `None` while nothing moves.
    pub fn time_left(&mut self, progress: Progress, now: Instant) -> Option<Duration> {
        if self
            .samples
            .back()
            .is_none_or(|(last, _)| now - *last >= SAMPLE_INTERVAL)
        {
            self.samples.push_back((now, progress.bytes_done));
        }
        while self.samples.len() > 2 && now - self.samples[0].0 > PACE_WINDOW {
            self.samples.pop_front();
        }
        let (since, done_before) = self.samples[0];
        let gained = progress
            .bytes_done
            .checked_sub(done_before)
            .filter(|gained| *gained > 0)?;
        let rest = progress.bytes.saturating_sub(progress.bytes_done);
        let seconds = ((now - since).as_secs_f64() * rest as f64 / gained as f64).ceil() as u64;
        Some(Duration::from_secs(if seconds < 600 {
            seconds
        } else {
            seconds / 60 * 60
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_recent_pace() {
        let start = Instant::now();
        let mut forecast = Forecast::default();
        let mut at = |seconds, mebibytes: u64| {
            let progress = Progress {
                shards: 10,
                shards_done: mebibytes / 100,
                bytes: 1000 << 20,
                bytes_done: mebibytes << 20,
                is_estimate: false,
            };
            forecast.describe(progress, start + Duration::from_secs(seconds))
        };
        assert_eq!(at(0, 0), "0/10 shards, 0% of 1000.0 MiB");
        // Half was cached, and the rest comes at 2 MiB a second.
        let lines: Vec<_> = (1..=50).map(|second| at(second, 500 + 2 * second)).collect();
        assert_eq!(lines[49], "6/10 shards, 60% of 1000.0 MiB, 3m 20s left");
        let stalled: Vec<_> = (51..=90).map(|second| at(second, 600)).collect();
        assert_eq!(stalled[39], "6/10 shards, 60% of 1000.0 MiB");
    }
}
