//! The generated messages, and their conversions from and to the engine's types.

use shardfeed_error::{Error, Kind, Result};
use shardfeed_manifest::Manifest;
use shardfeed_prepare::{self as prepare, DATASET_OPTIONS, Options, RankReport};

pub use generated::*;

#[allow(clippy::all, unreachable_pub)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/shardfeed.v1.rs"));
}

pub(crate) const PROTOCOL: u32 = 1;

impl Hello {
    pub(crate) fn ours() -> Self {
        Self { protocol: PROTOCOL, software: format!("shardfeed {}", env!("CARGO_PKG_VERSION")) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: error.kind as u32, message: error.message, hint: error.hint }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self { kind: Kind::from_code(failure.code), message: failure.message, hint: failure.hint }
    }
}

impl From<prepare::Stage> for Stage {
    fn from(stage: prepare::Stage) -> Self {
        match stage {
            prepare::Stage::Download => Self::Download,
            prepare::Stage::Decode => Self::Decode,
            prepare::Stage::Disk => Self::Disk,
        }
    }
}

impl From<Stage> for prepare::Stage {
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
            wait_download,
            wait_decode,
            wait_disk,
            wait_gather,
        } = *report;
        Self { rank, world_size, epoch, batches, samples, seconds, wait_download, wait_decode, wait_disk, wait_gather }
    }
}

impl Report {
    /// Seconds waited, by cause.
    pub fn waits(&self) -> [(&'static str, f64); 4] {
        [
            ("download", self.wait_download),
            ("decode", self.wait_decode),
            ("disk", self.wait_disk),
            ("gather", self.wait_gather),
        ]
    }

    pub fn samples_per_second(&self) -> f64 {
        self.per_second(self.samples as f64)
    }

    /// The share of its time that the rank waited for data.
    pub fn wait_share(&self) -> f64 {
        self.per_second(self.waits().iter().map(|(_, seconds)| seconds).sum()).clamp(0.0, 1.0)
    }

    fn per_second(&self, amount: f64) -> f64 {
        Some(amount / self.seconds).filter(|rate| rate.is_finite()).unwrap_or(0.0)
    }
}

impl From<prepare::Request> for Open {
    /// The cache is the daemon's, so of the rank's cache options only `offline` travels.
    fn from(request: prepare::Request) -> Self {
        let travels = |name: &str| name == "offline" || DATASET_OPTIONS.iter().any(|option| option.name == name);
        Self {
            sources: request.sources,
            options: request
                .options
                .pairs()
                .filter(|(name, _)| travels(name))
                .map(|(name, value)| Keyword { name, value })
                .collect(),
            manifest: request.manifest.map(|manifest| manifest.to_json().into_bytes()),
            tokenizer_files: request
                .tokenizer_files
                .into_iter()
                .map(|(name, content)| NamedBytes { name, content })
                .collect(),
            split: request.split,
            columns: request.columns.unwrap_or_default(),
            lazy: request.lazy,
        }
    }
}

impl TryFrom<Open> for prepare::Request {
    type Error = Error;

    fn try_from(open: Open) -> Result<Self> {
        Ok(Self {
            sources: open.sources,
            options: Options::from_keywords(open.options.into_iter().map(|option| (option.name, option.value)))?,
            manifest: open.manifest.map(|json| Manifest::parse(&json)).transpose()?,
            tokenizer_files: open.tokenizer_files.into_iter().map(|file| (file.name, file.content)).collect(),
            split: open.split,
            columns: Some(open.columns).filter(|columns| !columns.is_empty()),
            lazy: open.lazy,
        })
    }
}
