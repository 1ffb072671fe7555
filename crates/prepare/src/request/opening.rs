//! What a Loader asks of one source.

use std::path::Path;
use std::time::Duration;

use shardfeed_error::Result;
use shardfeed_fetch::{absolute_source, local_manifest};
use shardfeed_manifest::{Manifest, RowSlice};

use super::options::{CACHE_OPTIONS, Options, RANK_OPTIONS};
use super::settings::Settings;
use super::spec::DatasetSpec;
use super::tokenizer_files::TokenizerFiles;
use super::tuning::read_chat_template;

#[derive(Clone, Default)]
pub struct Request {
    /// With none, `SHARDFEED_SOURCE`, or else whatever the daemon serves.
    pub sources: Vec<String>,
    pub options: Options,
    /// The content of the source, for a daemon that cannot see the rank's files.
    pub manifest: Option<Manifest>,
    /// Stand in for a tokenizer's name.
    pub tokenizer_files: TokenizerFiles,
    /// Once it is settled, without its slice.
    pub split: String,
    pub columns: Option<Vec<String>>,
}

impl Request {
    /// Applies this process's environment and working folder, and checks the options.
    pub fn settle(mut self) -> Result<Self> {
        self.sources = self
            .options
            .adopt_sources(self.sources)
            .iter()
            .map(|source| absolute_source(source))
            .collect();
        self.split = RowSlice::parse(&self.split)?.0.to_owned();
        self.options.fill_from_environment(CACHE_OPTIONS);
        self.options.fill_from_environment(RANK_OPTIONS);
        self.options.make_paths_absolute();
        read_chat_template(&mut self.options)?;
        DatasetSpec::parse(Vec::new(), &self.options)?;
        Ok(self)
    }

    /// Of a command, which has no columns or tokenizer files of its own.
    pub(crate) fn spec(&self) -> Result<DatasetSpec> {
        Ok(DatasetSpec {
            manifest: self.manifest.clone(),
            ..DatasetSpec::parse(self.sources.clone(), &self.options)?
        })
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::parse(&self.options)
    }

    pub fn socket_timeout(&self) -> Result<Option<Duration>> {
        self.options.duration("socket_timeout")
    }

    /// Reads the manifests and the tokenizer, where they are local files. One that is not here may be the daemon's.
    pub fn pack_files(requests: &mut [Self]) -> Result<()> {
        let mut last_read: Option<(String, TokenizerFiles)> = None;
        for request in requests {
            if let [source] = request.sources.as_slice()
                && Path::new(source).is_file()
            {
                request.manifest = local_manifest(source)?;
            }
            let path = request
                .options
                .text("tokenizer")
                .filter(|path| Path::new(path).is_absolute());
            let Some(path) = path.filter(|_| request.tokenizer_files.is_empty()) else {
                continue;
            };
            request.tokenizer_files = match &last_read {
                Some((known, files)) if known == path => files.clone(),
                _ => TokenizerFiles::read(Path::new(path))?,
            };
            last_read = Some((path.to_owned(), request.tokenizer_files.clone()));
        }
        Ok(())
    }
}
