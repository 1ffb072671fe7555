//! What the user asked for, on the command line and in the environment.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgMatches;
use shardfeed_error::{Error, Result};
use shardfeed_prepare::{DATASET_OPTIONS, Engine, Options, Outputs, Settings, read_chat_template};

use crate::grammar::options_of;

pub(crate) struct Arguments {
    /// The innermost subcommand.
    pub command: String,
    pub sources: Vec<String>,
    /// From the command line alone.
    pub given: Options,
    /// With the environment's too, except for its dataset options.
    pub options: Options,
    /// What follows `--`.
    pub program: Vec<OsString>,
}

impl Arguments {
    pub(crate) fn new(mut matches: &ArgMatches) -> Self {
        let mut command = "";
        while let Some(inner) = matches.subcommand() {
            (command, matches) = inner;
        }
        let texts = |name: &str| {
            matches
                .try_get_many::<String>(name)
                .into_iter()
                .flatten()
                .flatten()
                .cloned()
        };
        let own = options_of(command);
        let mut given = Options::default();
        for option in own.iter().chain(DATASET_OPTIONS) {
            texts(option.name).for_each(|value| given.push(option.name, value));
            if let Ok(Some(true)) = matches.try_get_one(option.name) {
                given.push(option.name, "1".into());
            }
        }
        let mut options = given.clone();
        options.fill_from_environment(&own);
        let sources = texts("source").filter(|source| !source.is_empty()).collect();
        let program = matches
            .try_get_many::<OsString>("command")
            .into_iter()
            .flatten()
            .flatten()
            .cloned()
            .collect();
        Self {
            command: command.to_owned(),
            sources,
            given,
            options,
            program,
        }
    }

    /// The sources, which may be none, and all options that go with them.
    pub(crate) fn dataset(&self) -> Result<(Vec<String>, Options)> {
        let mut options = self.options.clone();
        let sources = options.adopt_sources(self.sources.clone());
        read_chat_template(&mut options)?;
        Ok((sources, options))
    }

    pub(crate) fn required_dataset(&self) -> Result<(Vec<String>, Options)> {
        Some(self.dataset()?)
            .filter(|(sources, _)| !sources.is_empty())
            .ok_or_else(no_source)
    }

    pub(crate) fn engine(&self) -> Result<Engine> {
        Engine::new(Settings::parse(&self.options)?)
    }

    pub(crate) fn outputs(&self) -> Outputs {
        let path = |name| self.options.path(name);
        Outputs {
            manifest: path("write_manifest"),
            export: path("export"),
            hub_cache: path("hub_cache"),
            files: None,
        }
    }

    pub(crate) fn socket(&self) -> Result<PathBuf> {
        self.options
            .path("socket")
            .map_or_else(shardfeed_daemon::default_socket, Ok)
    }
}

pub(crate) fn no_source() -> Error {
    Error::usage("no SOURCE was given").with_hint("name one, or set SHARDFEED_SOURCE")
}
