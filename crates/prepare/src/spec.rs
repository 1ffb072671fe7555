//! Options, parsed: where the cache is, and which dataset is meant.

use std::path::PathBuf;

use shardfeed_error::{Error, Result};
use shardfeed_fetch::Selection;
use shardfeed_manifest::{BadRows, FileFormat, ImageSizes, Manifest, Reading};

use crate::{Options, image_size, reading};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TableDir {
    Folder(PathBuf),
    Memory,
}

#[derive(Clone)]
pub struct Settings {
    pub cache_dir: PathBuf,
    pub cache_limit: Option<u64>,
    pub(crate) table_dir: Option<TableDir>,
    pub fetch: shardfeed_fetch::Settings,
}

impl Settings {
    pub fn parse(options: &Options) -> Result<Self> {
        let defaults = shardfeed_fetch::Settings::default();
        let (idle_timeout, bandwidth) = (options.duration("idle_timeout")?, options.size("bandwidth")?);
        if idle_timeout.is_some_and(|time| time.is_zero()) || bandwidth == Some(0) {
            return Err(Error::usage("--idle-timeout and --bandwidth must be more than 0"));
        }
        let fetch = shardfeed_fetch::Settings {
            offline: options.switch("offline")?,
            retries: options.number("retries", 0)?.unwrap_or(defaults.retries),
            idle_timeout: idle_timeout.unwrap_or(defaults.idle_timeout),
            connections: options.number::<u16>("connections", 1)?.map_or(defaults.connections, usize::from),
            bandwidth,
            ..defaults
        };
        let table_dir = match options.text("table_dir") {
            Some("memory") => Some(TableDir::Memory),
            _ => options.path("table_dir").map(TableDir::Folder),
        };
        let cache_dir = options.path("cache_dir").map_or_else(default_cache_dir, Ok)?;
        Ok(Self { cache_dir, cache_limit: options.size("cache_limit")?, table_dir, fetch })
    }
}

fn default_cache_dir() -> Result<PathBuf> {
    let xdg = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg.or_else(|| Some(std::env::home_dir()?.join(".cache"))).ok_or_else(|| {
        Error::usage("there is no home folder to keep the cache in").with_hint("set --cache-dir or SHARDFEED_CACHE_DIR")
    })?;
    Ok(base.join("shardfeed"))
}

/// One dataset with one recipe. Those who ask for equal specs share all the work.
#[derive(Clone, Default, PartialEq)]
pub struct Spec {
    pub(crate) selection: Selection,
    /// Stands in for the sources.
    pub(crate) manifest: Option<Manifest>,
    /// Sorted.
    pub(crate) columns: Option<Vec<String>>,
    /// What a Loader reads, where that is known. It saves decoding the rest.
    pub(crate) wanted_columns: Option<Vec<String>>,
    pub(crate) on_bad_row: Option<BadRows>,
    pub(crate) tokenizer: Option<String>,
    /// Stand in for the tokenizer's name.
    pub(crate) tokenizer_files: Vec<(String, Vec<u8>)>,
    pub(crate) text_column: Option<String>,
    pub(crate) eos_id: Option<u32>,
    pub(crate) image_size: ImageSizes,
    pub(crate) reading: Reading,
    pub(crate) offline: bool,
    /// Ask the source whether it has changed, rather than trust what was pinned.
    pub(crate) revalidate: bool,
}

impl Spec {
    pub fn parse(sources: Vec<String>, options: &Options) -> Result<Self> {
        let text = |name: &str| options.text(name).map(str::to_owned);
        let bad_rows = |text: &str| match text {
            "error" => Some(BadRows::Error),
            "skip" => Some(BadRows::Skip),
            _ => None,
        };
        let selection = Selection {
            sources,
            splits: options.all("splits").to_vec(),
            config: text("config"),
            max_shards: options.number("max_shards", 1)?,
            mirrors: options.all("mirror").to_vec(),
            checksums: text("checksums"),
            copy: options.switch("copy")?,
            ignore: options.all("ignore").to_vec(),
            file_format: options.text("file_format").map(str::parse::<FileFormat>).transpose()?,
            every_file: false,
        };
        let columns = options.all("columns").iter().flat_map(|names| names.split(',')).map(str::to_owned);
        Ok(Self {
            selection,
            columns: sorted(columns),
            on_bad_row: options.read("on_bad_row", "error or skip", bad_rows)?,
            tokenizer: text("tokenizer"),
            text_column: text("text_column"),
            eos_id: options.number("eos_id", 0)?,
            image_size: image_size::parse(options)?,
            reading: reading::parse(options)?,
            ..Self::default()
        })
    }

    #[must_use]
    pub fn revalidated(self) -> Self {
        Self { revalidate: true, ..self }
    }

    #[must_use]
    pub fn with_every_file(self) -> Self {
        Self { selection: Selection { every_file: true, ..self.selection }, ..self }
    }
}

/// `None` for no names.
pub(crate) fn sorted(names: impl Iterator<Item = String>) -> Option<Vec<String>> {
    let names: std::collections::BTreeSet<String> = names.collect();
    (!names.is_empty()).then(|| names.into_iter().collect())
}
