//! The cache's and the network's options, parsed.

use std::path::PathBuf;

use shardfeed_error::{Error, Result};

use super::options::Options;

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
        let idle_timeout = options.duration("idle_timeout")?;
        let bandwidth = options.size("bandwidth")?;
        if idle_timeout.is_some_and(|time| time.is_zero()) || bandwidth == Some(0) {
            return Err(Error::usage("--idle-timeout and --bandwidth must be more than 0"));
        }
        let fetch = shardfeed_fetch::Settings {
            offline: options.switch("offline")?,
            retries: options.number("retries", 0)?.unwrap_or(defaults.retries),
            idle_timeout: idle_timeout.unwrap_or(defaults.idle_timeout),
            connections: options
                .number::<u16>("connections", 1)?
                .map_or(defaults.connections, usize::from),
            small_connections: if options.has("connections") {
                0
            } else {
                defaults.small_connections
            },
            bandwidth,
            ..defaults
        };
        let table_dir = match options.text("table_dir") {
            Some("memory") => Some(TableDir::Memory),
            _ => options.path("table_dir").map(TableDir::Folder),
        };
        let cache_dir = options.path("cache_dir").map_or_else(default_cache_dir, Ok)?;
        Ok(Self {
            cache_dir,
            cache_limit: options.size("cache_limit")?,
            table_dir,
            fetch,
        })
    }
}

fn default_cache_dir() -> Result<PathBuf> {
    let xdg = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let base = xdg
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .ok_or_else(|| {
            Error::usage("there is no home folder to keep the cache in")
                .with_hint("set --cache-dir or SHARDFEED_CACHE_DIR")
        })?;
    Ok(base.join("shardfeed"))
}
