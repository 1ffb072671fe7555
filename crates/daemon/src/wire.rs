//! The generated messages, and their conversions from and to the engine's types.

use shardfeed_error::{Error, Kind};
use shardfeed_feed::{Demand, Needs, RankReport, TableId, WaitCause};

pub use generated::*;

#[allow(clippy::all, unreachable_pub)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/shardfeed.v1.rs"));
}

pub(crate) const PROTOCOL: u32 = 1;
/// So that an announcement always fits in the socket's buffer.
const MOST_ANNOUNCED: usize = 8192;
/// Of each source that a status shows.
const NAME_CHARACTERS: usize = 200;

pub(crate) fn unexpected() -> Error {
    Error::other("the daemon's reply makes no sense").with_hint("run the same version of shardfeed on both ends")
}

impl Hello {
    pub(crate) fn ours() -> Self {
        Self {
            protocol: PROTOCOL,
            software: format!("shardfeed {}", env!("CARGO_PKG_VERSION")),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            code: error.kind as u32,
            message: error.message,
            hint: error.hint,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self {
            kind: Kind::from_code(failure.code),
            message: failure.message,
            hint: failure.hint,
        }
    }
}

impl From<WaitCause> for Stage {
    fn from(stage: WaitCause) -> Self {
        match stage {
            WaitCause::Download => Self::Download,
            WaitCause::Decode => Self::Decode,
            WaitCause::Disk | WaitCause::Gather | WaitCause::Python => Self::Disk,
        }
    }
}

impl From<Stage> for WaitCause {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Download => Self::Download,
            Stage::Decode => Self::Decode,
            Stage::Disk => Self::Disk,
        }
    }
}

impl From<shardfeed_feed::Progress> for Progress {
    fn from(progress: shardfeed_feed::Progress) -> Self {
        Self {
            shards: progress.shards,
            shards_done: progress.shards_done,
            bytes: progress.bytes,
            bytes_done: progress.bytes_done,
            is_estimate: progress.is_estimate,
        }
    }
}

impl From<Progress> for shardfeed_feed::Progress {
    fn from(progress: Progress) -> Self {
        Self {
            shards: progress.shards,
            shards_done: progress.shards_done,
            bytes: progress.bytes,
            bytes_done: progress.bytes_done,
            is_estimate: progress.is_estimate,
        }
    }
}

impl Status {
    /// The first release counts only shards.
    pub fn progress(&self) -> shardfeed_feed::Progress {
        shardfeed_feed::Progress {
            shards: self.shards_wanted,
            shards_done: self.shards_done,
            ..self.preparation.unwrap_or_default().into()
        }
    }

    /// What has arrived of the downloads under way.
    pub fn bytes_in_flight(&self) -> u64 {
        self.transfers.iter().map(|file| file.done).sum()
    }
}

impl Client {
    /// A mixture is named by its first source.
    pub fn dataset(&self) -> String {
        match &self.sources[..] {
            [] => String::new(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} and {} more", others.len()),
        }
    }
}

impl From<&RankReport> for Report {
    fn from(report: &RankReport) -> Self {
        let RankReport {
            rank,
            world_size,
            epoch,
            batches,
            samples,
            seconds,
            waited,
            ref sources,
        } = *report;
        let source = |source: &shardfeed_feed::SourceReport| SourceReport {
            samples: source.samples,
            tokens: source.tokens,
            passes: source.passes,
        };
        let [wait_download, wait_decode, wait_disk, wait_gather, wait_python] = waited;
        Self {
            rank,
            world_size,
            epoch,
            batches,
            samples,
            seconds,
            wait_download,
            wait_decode,
            wait_disk,
            wait_gather,
            wait_python,
            sources: sources.iter().map(source).collect(),
        }
    }
}

impl Report {
    /// Seconds waited, by cause.
    pub fn waits(&self) -> [(&'static str, f64); 5] {
        [
            ("download", self.wait_download),
            ("decode", self.wait_decode),
            ("disk", self.wait_disk),
            ("gather", self.wait_gather),
            ("python", self.wait_python),
        ]
    }

    pub fn samples_per_second(&self) -> f64 {
        self.per_second(self.samples as f64)
    }

    /// The share of its time that the rank waited for data.
    pub fn wait_share(&self) -> f64 {
        self.per_second(self.waits().iter().map(|(_, seconds)| seconds).sum())
            .clamp(0.0, 1.0)
    }

    fn per_second(&self, amount: f64) -> f64 {
        Some(amount / self.seconds)
            .filter(|rate| rate.is_finite())
            .unwrap_or(0.0)
    }
}

impl From<&Demand> for Announce {
    fn from(demand: &Demand) -> Self {
        let tables = || demand.tables().take(MOST_ANNOUNCED);
        let is_mixed = tables().any(|table| table.source > 0);
        Self {
            shards: tables().map(|table| table.shard as u64).collect(),
            sources: tables().filter(|_| is_mixed).map(|table| table.source as u64).collect(),
            later: tables().count().saturating_sub(demand.now.len()) as u64,
        }
    }
}

impl From<Announce> for Demand {
    fn from(announce: Announce) -> Self {
        let sources = announce.sources.into_iter().chain(std::iter::repeat(0));
        let mut now: Vec<_> = sources
            .zip(announce.shards)
            .map(|(source, shard)| table_id(source, shard))
            .collect();
        let next = now.split_off(now.len().saturating_sub(announce.later as usize));
        Self { now, next }
    }
}

impl From<&Needs> for RequireRoom {
    fn from(needs: &Needs) -> Self {
        let mut first = needs.first.iter().copied();
        let TableId { source, shard } = first.next().unwrap_or(table_id(0, 0));
        let more = Demand {
            now: first.collect(),
            next: Vec::new(),
        };
        Self {
            first_source: source as u64,
            first_shard: shard as u64,
            tables: needs.tables as u64,
            by_source: needs.by_source.iter().map(|tables| *tables as u64).collect(),
            more_first: (!more.now.is_empty()).then(|| (&more).into()),
        }
    }
}

impl From<RequireRoom> for Needs {
    fn from(room: RequireRoom) -> Self {
        let more = room.more_first.into_iter().flat_map(|more| Demand::from(more).now);
        Self {
            first: std::iter::once(table_id(room.first_source, room.first_shard))
                .chain(more)
                .collect(),
            tables: room.tables as usize,
            by_source: room.by_source.into_iter().map(|tables| tables as usize).collect(),
        }
    }
}

pub(crate) fn shown_name(name: &str) -> String {
    name.lines()
        .next()
        .unwrap_or_default()
        .chars()
        .take(NAME_CHARACTERS)
        .collect()
}

pub(crate) fn table_id(source: u64, shard: u64) -> TableId {
    TableId {
        source: source as usize,
        shard: shard as usize,
    }
}
