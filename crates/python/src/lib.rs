//! `shardfeed._native`: the Loader's engine and the command, for the Python package.
//!
//! Native threads never take the GIL, and no lock is held across a call into Python.

// This crate is the boundary with the C interfaces of numpy and Arrow.
#![allow(unsafe_code)]

mod arrow;
mod delivery;
mod errors;
mod export;
mod fork;
mod later_steps;
mod lists;
mod log;
mod pass;
mod reports;
mod session;
mod staging;
mod tensors;
mod wait;

use std::ffi::OsString;

use pyo3::prelude::*;
use shardfeed_manifest::Manifest;
use shardfeed_table::Placement;

use crate::errors::OrRaise;

/// Runs the `shardfeed` command and returns its exit code.
#[pyfunction]
fn run(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| shardfeed_cli::run(args))
}

/// The dataset and cache options that a Loader takes.
#[pyfunction]
fn keywords() -> Vec<&'static str> {
    shardfeed_prepare::keywords().collect()
}

/// Those of them that say what the data is.
#[pyfunction]
fn dataset_keywords() -> Vec<&'static str> {
    shardfeed_prepare::DATASET_OPTIONS
        .iter()
        .map(|option| option.name)
        .collect()
}

/// Takes the credentials out of any URL in the text.
#[pyfunction]
fn redact(text: &str) -> String {
    shardfeed_prepare::redact(text)
}

#[pyfunction]
fn absolute_source(source: &str) -> String {
    shardfeed_prepare::absolute_source(source)
}

/// A manifest of one shard, the shard's name, and its rows and tokens.
type Shard = (String, String, Option<u64>, Option<u64>);

/// Cuts a manifest's split into one manifest a shard.
#[pyfunction]
fn shards(py: Python<'_>, manifest: &[u8], split: &str) -> PyResult<Vec<Shard>> {
    let parts = Manifest::parse(manifest)
        .and_then(|manifest| manifest.by_shard(split))
        .or_raise(py)?;
    Ok(parts
        .into_iter()
        .map(|(part, data)| (part.to_json(), data.name, data.rows, data.tokens))
        .collect())
}

/// Keeps the calling thread and its new memory on a NUMA node.
#[pyfunction]
fn settle(node: usize, cpus: Vec<usize>) {
    Placement { node, cpus }.settle();
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        absolute_source, dataset_keywords, fork::end_with, keywords, later_steps::LaterSteps, pass::Pass, redact, run,
        session::Session, settle, shards,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
