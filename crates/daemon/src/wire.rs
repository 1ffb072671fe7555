//! The generated messages, and their conversions from and to the engine's types.

use shardfeed_error::{Error, Kind, Result};
use shardfeed_feed::{Demand, RankReport, Scope, TableId, WaitCause};
use shardfeed_manifest::Manifest;
use shardfeed_prepare::{self as prepare, DATASET_OPTIONS, Options, TokenizerFiles};

pub use generated::*;

#[allow(clippy::all, unreachable_pub)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/shardfeed.v1.rs"));
}

pub(crate) const PROTOCOL: u32 = 1;
/// So that an announcement always fits in the socket's buffer.
const MOST_ANNOUNCED: usize = 8192;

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
        } = *report;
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

pub(crate) fn table_id(source: u64, shard: u64) -> TableId {
    TableId {
        source: source as usize,
        shard: shard as usize,
    }
}

impl From<&prepare::Request> for MoreSource {
    /// The cache is the daemon's, so of the rank's cache options only `offline` travels.
    fn from(request: &prepare::Request) -> Self {
        let travels = |name: &str| name == "offline" || DATASET_OPTIONS.iter().any(|option| option.name == name);
        let options = request.options.pairs().filter(|(name, _)| travels(name));
        Self {
            sources: request.sources.clone(),
            options: options.map(|(name, value)| Keyword { name, value }).collect(),
            manifest: request
                .manifest
                .as_ref()
                .map(|manifest| manifest.to_json().into_bytes()),
        }
    }
}

impl Open {
    pub(crate) fn new(first: &prepare::Request, more: &[prepare::Request], scope: Scope) -> Self {
        let MoreSource {
            sources,
            options,
            manifest,
        } = first.into();
        let tokenizer_files = first.tokenizer_files.files().iter().cloned();
        Self {
            sources,
            options,
            manifest,
            tokenizer_files: tokenizer_files
                .map(|(name, content)| NamedBytes { name, content })
                .collect(),
            split: first.split.clone(),
            columns: first.columns.clone().unwrap_or_default(),
            lazy: scope == Scope::Window,
            reads_all: scope == Scope::All,
            more: more.iter().map(MoreSource::from).collect(),
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        match (self.lazy, self.reads_all) {
            (true, _) => Scope::Window,
            (false, true) => Scope::All,
            (false, false) => Scope::InOrder,
        }
    }

    pub(crate) fn into_requests(self) -> Result<Vec<prepare::Request>> {
        let first = MoreSource {
            sources: self.sources,
            options: self.options,
            manifest: self.manifest,
        };
        let files = TokenizerFiles::new(
            self.tokenizer_files
                .into_iter()
                .map(|file| (file.name, file.content))
                .collect(),
        );
        let request = |source: MoreSource| {
            Ok(prepare::Request {
                sources: source.sources,
                options: Options::from_keywords(source.options.into_iter().map(|option| (option.name, option.value)))?,
                manifest: source.manifest.map(|json| Manifest::parse(&json)).transpose()?,
                tokenizer_files: files.clone(),
                split: self.split.clone(),
                columns: Some(self.columns.clone()).filter(|columns| !columns.is_empty()),
            })
        };
        std::iter::once(first).chain(self.more).map(request).collect()
    }
}
