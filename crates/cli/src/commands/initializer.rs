//! `shardfeed initializer`: stands in for Kubeflow Trainer's dataset initializer.

use std::path::PathBuf;

use shardfeed_error::{Error, Result};
use shardfeed_prepare::{DATASET_OPTIONS, DatasetSpec, Datasets, Engine, Goal, Outputs, Settings, read_chat_template};

use super::prefetch;
use crate::arguments::Arguments;
use crate::console::Console;

const DATASET_FOLDER: &str = "/workspace/dataset";

pub(crate) fn storage_uri() -> Option<String> {
    std::env::var("STORAGE_URI")
        .ok()
        .map(|uri| uri.trim().to_owned())
        .filter(|uri| !uri.is_empty())
}

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let uri = storage_uri().ok_or_else(|| {
        Error::usage("STORAGE_URI is not set").with_hint("set spec.initializer.dataset.storageUri in the TrainJob")
    })?;
    let mut options = arguments.options.clone();
    options.fill_from_environment(DATASET_OPTIONS);
    read_chat_template(&mut options)?;
    for pattern in std::env::var("IGNORE_PATTERNS").unwrap_or_default().split(',') {
        options.push("ignore", pattern.trim().to_owned());
    }
    let folder = options.path("output").unwrap_or_else(|| PathBuf::from(DATASET_FOLDER));
    if !options.has("cache_dir") {
        // On the same volume, the files are links to the blobs, and a restarted Job goes on where it stopped.
        options.push(
            "cache_dir",
            folder.with_file_name(".shardfeed").to_string_lossy().into_owned(),
        );
    }
    let spec = DatasetSpec::parse(vec![uri], &options)?.revalidated();
    // A config or a split asks for data files alone.
    let spec = if options.has("config") || options.has("splits") {
        spec
    } else {
        spec.with_every_file()
    };
    let outputs = Outputs {
        files: Some(folder),
        ..Outputs::default()
    };
    let engine = Engine::new(Settings::parse(&options)?)?;
    let datasets = Datasets {
        members: vec![engine.dataset(spec)],
        mix: None,
    };
    prefetch::supervise(&engine, console, move || {
        prefetch::prepare(&datasets, Goal::Blobs, &outputs)
    })
}
