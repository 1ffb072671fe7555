//! A rank's requests, to and from the message that opens them.

use shardfeed_error::Result;
use shardfeed_feed::Scope;
use shardfeed_manifest::Manifest;
use shardfeed_prepare::{DATASET_OPTIONS, Options, Request, TokenizerFiles};

use crate::wire::{Keyword, MoreSource, NamedBytes, Open};

/// The user's own name for the job, and then the schedulers'.
const JOB_VARIABLES: [&str; 6] = [
    "SHARDFEED_JOB",
    "SLURM_JOB_ID",
    "FLUX_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "TORCHELASTIC_RUN_ID",
];

fn job_name() -> String {
    let mut names = JOB_VARIABLES.iter().filter_map(|variable| std::env::var(variable).ok());
    // torchrun says `none` unless it was given an id.
    names
        .find(|name| !name.is_empty() && name != "none")
        .unwrap_or_default()
}

fn to_wire(files: &TokenizerFiles) -> Vec<NamedBytes> {
    let files = files.files().iter().cloned();
    files.map(|(name, content)| NamedBytes { name, content }).collect()
}

fn from_wire(files: Vec<NamedBytes>) -> TokenizerFiles {
    TokenizerFiles::new(files.into_iter().map(|file| (file.name, file.content)).collect())
}

impl MoreSource {
    /// The cache is the daemon's, so of the rank's cache options only `offline` travels.
    fn new(request: &Request, first: &Request) -> Self {
        let travels = |name: &str| name == "offline" || DATASET_OPTIONS.iter().any(|option| option.name == name);
        let options = request.options.pairs().filter(|(name, _)| travels(name));
        let own_files = Some(&request.tokenizer_files).filter(|files| **files != first.tokenizer_files);
        Self {
            sources: request.sources.clone(),
            options: options.map(|(name, value)| Keyword { name, value }).collect(),
            manifest: request
                .manifest
                .as_ref()
                .map(|manifest| manifest.to_json().into_bytes()),
            split: Some(request.split.clone()).filter(|split| *split != first.split),
            has_own_tokenizer: own_files.is_some(),
            tokenizer_files: own_files.map(to_wire).unwrap_or_default(),
        }
    }
}

impl Open {
    pub(crate) fn new(first: &Request, more: &[Request], scope: Scope) -> Self {
        let MoreSource {
            sources,
            options,
            manifest,
            ..
        } = MoreSource::new(first, first);
        Self {
            sources,
            options,
            manifest,
            tokenizer_files: to_wire(&first.tokenizer_files),
            split: first.split.clone(),
            columns: first.columns.clone().unwrap_or_default(),
            lazy: matches!(scope, Scope::Window | Scope::Streamed),
            reads_all: scope == Scope::All,
            streams: scope == Scope::Streamed,
            more: more.iter().map(|request| MoreSource::new(request, first)).collect(),
            job: job_name(),
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        match (self.lazy, self.reads_all) {
            (true, _) if self.streams => Scope::Streamed,
            (true, _) => Scope::Window,
            (false, true) => Scope::All,
            (false, false) => Scope::InOrder,
        }
    }

    pub(crate) fn into_requests(self) -> Result<Vec<Request>> {
        let first = MoreSource {
            sources: self.sources,
            options: self.options,
            manifest: self.manifest,
            ..MoreSource::default()
        };
        let files = from_wire(self.tokenizer_files);
        let request = |source: MoreSource| {
            Ok(Request {
                sources: source.sources,
                options: Options::from_keywords(source.options.into_iter().map(|option| (option.name, option.value)))?,
                manifest: source.manifest.map(|json| Manifest::parse(&json)).transpose()?,
                tokenizer_files: if source.has_own_tokenizer {
                    from_wire(source.tokenizer_files)
                } else {
                    files.clone()
                },
                split: source.split.unwrap_or_else(|| self.split.clone()),
                columns: Some(self.columns.clone()).filter(|columns| !columns.is_empty()),
            })
        };
        std::iter::once(first).chain(self.more).map(request).collect()
    }
}
