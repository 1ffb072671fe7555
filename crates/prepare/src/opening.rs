//! What a Loader asks for, as it says it and as an engine hears it.

use std::path::Path;
use std::time::Duration;

use shardfeed_error::{IoContext, Result};
use shardfeed_fetch::{absolute_source, local_manifest};
use shardfeed_manifest::Manifest;

use crate::options::RANK_OPTIONS;
use crate::tokenizer::{NEEDED_FILES, TOKENIZER_JSON};
use crate::{CACHE_OPTIONS, Options, Settings, Spec};

#[derive(Clone, Default)]
pub struct Opening {
    /// With none, `SHARDFEED_SOURCE`, or else whatever the daemon serves.
    pub sources: Vec<String>,
    /// Dataset and cache options by their Python names, one pair a value.
    pub options: Vec<(String, String)>,
    /// A tokenizer given as an object.
    pub tokenizer_files: Vec<(String, Vec<u8>)>,
    pub split: String,
    pub columns: Option<Vec<String>>,
    /// Prepare only the shards that are announced or leased, and keep none for longer.
    pub lazy: bool,
}

/// An opening with the environment applied and its paths made absolute.
#[derive(Clone, Default)]
pub struct Request {
    pub sources: Vec<String>,
    pub options: Options,
    /// The content of the source, for a daemon that cannot see the rank's files.
    pub manifest: Option<Manifest>,
    pub tokenizer_files: Vec<(String, Vec<u8>)>,
    pub split: String,
    pub columns: Option<Vec<String>>,
    pub lazy: bool,
}

impl Opening {
    pub fn settle(self) -> Result<Request> {
        let mut options = Options::from_keywords(self.options)?;
        let sources = options.adopt_sources(self.sources).iter().map(|source| absolute_source(source)).collect();
        options.fill_from_environment(CACHE_OPTIONS);
        options.fill_from_environment(RANK_OPTIONS);
        options.make_paths_absolute();
        Spec::parse(Vec::new(), &options)?;
        let Self { tokenizer_files, split, columns, lazy, .. } = self;
        Ok(Request { sources, options, manifest: None, tokenizer_files, split, columns, lazy })
    }
}

impl Options {
    pub(crate) fn make_paths_absolute(&mut self) {
        let if_local = |text: &str| match std::path::absolute(text) {
            Ok(path) if path.exists() => path.to_string_lossy().into_owned(),
            _ => text.to_owned(),
        };
        for name in ["mirror", "checksums", "tokenizer"] {
            self.rewrite(name, if_local);
        }
    }
}

impl Request {
    pub fn settings(&self) -> Result<Settings> {
        Settings::parse(&self.options)
    }

    pub fn socket_timeout(&self) -> Result<Option<Duration>> {
        self.options.duration("socket_timeout")
    }

    /// Reads the manifest and the tokenizer, where they are local files. One that is not here may be the daemon's.
    pub fn pack_files(&mut self) -> Result<()> {
        if let [source] = self.sources.as_slice()
            && Path::new(source).is_file()
        {
            self.manifest = local_manifest(source)?;
        }
        let Some(path) = self.options.text("tokenizer").map(Path::new).filter(|path| path.is_absolute()) else {
            return Ok(());
        };
        let folder = if path.is_file() { path.parent().filter(|_| path.ends_with(TOKENIZER_JSON)) } else { Some(path) };
        let files = match folder {
            Some(folder) => NEEDED_FILES.iter().map(|name| (*name, folder.join(name))).collect(),
            None => vec![(TOKENIZER_JSON, path.to_owned())],
        };
        for (name, path) in files.into_iter().filter(|(_, path)| path.is_file()) {
            self.tokenizer_files.push((name.to_owned(), std::fs::read(&path).doing("read", &path)?));
        }
        Ok(())
    }
}
