//! How fast a rank reads, what it waits for, and when that deserves a warning.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use shardfeed_feed::{RankReport, SourceReport, WaitCause};
use shardfeed_order::Position;

use crate::batch::Portion;

const REPORT_EVERY: Duration = Duration::from_secs(1);
const WARN_SHARE: f64 = 0.1;
/// Less waiting than this, in seconds, is not worth a warning.
const WARN_SECONDS: f64 = 1.0;
/// A loop that spends less than this on most batches does nothing but read, and so is bound to wait.
const IDLE_STEP: Duration = Duration::from_micros(200);

/// Something to tell the user, once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// About the data or the options.
    Warning(String),
    /// About the run.
    Stall(String),
}

/// Where gathering threads leave them.
pub(crate) type Notices = Arc<Mutex<Vec<Notice>>>;

#[derive(Debug)]
pub(crate) struct Meter {
    pub stats: RankReport,
    /// Of the batches that have left the ring, and are not delivered yet.
    under_way: VecDeque<(Position, Vec<Portion>)>,
    /// The figures when the first batch was delivered.
    at_first_batch: Option<RankReport>,
    ticked: Instant,
    reported: Instant,
    /// Batches that the consumer did some work on.
    used_batches: u64,
    warned: bool,
    /// The process's major page faults, and the batches delivered, at the last report.
    faults: Option<(u64, u64)>,
    /// Gathering has lately meant reading evicted pages back in.
    paging: bool,
}

fn major_faults() -> Option<u64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(9)?.parse().ok()
}

impl Meter {
    /// It counts so many `sources` apart.
    pub(crate) fn new(sources: usize) -> Self {
        let now = Instant::now();
        Self {
            stats: RankReport {
                sources: vec![SourceReport::default(); sources],
                ..RankReport::default()
            },
            under_way: VecDeque::new(),
            at_first_batch: None,
            ticked: now,
            reported: now,
            used_batches: 0,
            warned: false,
            faults: None,
            paging: false,
        }
    }

    pub(crate) fn begin_pass(&mut self, epoch: u64) {
        self.stats.epoch = epoch;
        self.ticked = Instant::now();
    }

    /// Counts the time since the last call, and returns whether a report is due.
    pub(crate) fn tick(&mut self) -> bool {
        let now = Instant::now();
        self.stats.seconds += (now - self.ticked).as_secs_f64();
        self.ticked = now;
        let due = now - self.reported >= REPORT_EVERY;
        if due {
            let before = self.faults;
            let batches = self.stats.batches;
            self.reported = now;
            self.faults = major_faults().map(|faults| (faults, batches));
            self.paging = before
                .zip(self.faults)
                .is_some_and(|(before, after)| after.0 - before.0 > after.1 - before.1);
        }
        due
    }

    /// The consumer is back for another batch.
    pub(crate) fn count_return(&mut self) {
        self.used_batches += u64::from(self.ticked.elapsed() > IDLE_STEP);
    }

    pub(crate) fn count_wait(&mut self, cause: WaitCause, time: Duration) {
        let cause = if cause == WaitCause::Gather && self.paging {
            WaitCause::Disk
        } else {
            cause
        };
        self.stats.waited[cause as usize] += time.as_secs_f64();
    }

    pub(crate) fn expect(&mut self, position: Position, portions: Vec<Portion>) {
        self.under_way.push_back((position, portions));
    }

    pub(crate) fn count_batch(&mut self, position: Position, samples: u64) {
        // Those before it were dropped at a jump.
        while let Some((expected, portions)) = self.under_way.pop_front() {
            if expected != position {
                continue;
            }
            for Portion {
                source,
                samples,
                tokens,
            } in portions
            {
                self.stats.sources[source].samples += samples;
                self.stats.sources[source].tokens += tokens;
            }
            break;
        }
        self.stats.batches += 1;
        self.stats.samples += samples;
        self.at_first_batch.get_or_insert_with(|| self.stats.clone());
    }

    /// The one warning, if it is due. The wait for the first batch counts only against a whole pass.
    pub(crate) fn stall(&mut self, pass_ended: bool) -> Option<Notice> {
        let now = &self.stats;
        let zero = RankReport::default();
        let since = if pass_ended {
            &zero
        } else {
            self.at_first_batch.as_ref()?
        };
        let seconds = now.seconds - since.seconds;
        let waits = WaitCause::ALL.map(|cause| (cause, now.waited[cause as usize] - since.waited[cause as usize]));
        let waited: f64 = waits.iter().map(|(_, seconds)| seconds).sum();
        let (cause, _) = waits.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let only_reads = self.used_batches * 2 < now.batches;
        let expected = only_reads && matches!(cause, WaitCause::Disk | WaitCause::Gather | WaitCause::Python);
        if self.warned || expected || waited < WARN_SECONDS || waited <= WARN_SHARE * seconds {
            return None;
        }
        self.warned = true;
        let remedy = match cause {
            WaitCause::Download => "run `shardfeed prefetch` before the job, or use a nearer mirror",
            WaitCause::Decode => "run `shardfeed prefetch` before the job, or give the daemon more CPUs",
            WaitCause::Disk => "keep the tables on a faster disk, or give the node enough memory to hold them",
            WaitCause::Gather => "give the rank more CPUs, or raise num_threads",
            WaitCause::Python => "raise num_workers, or use shardfeed's own steps where it has them",
        };
        let rank = now.rank;
        let percent = 100.0 * waited / seconds;
        let cause = cause.name();
        Some(Notice::Stall(format!(
            "rank {rank} waited for data {percent:.0}% of the time, mostly on {cause}; {remedy}"
        )))
    }
}
