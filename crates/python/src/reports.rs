//! What a Loader says of itself, as dicts.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use shardfeed_feed::{Mode, SourceReport, WaitCause};
use shardfeed_loader::{Document, Loader, TracedRow};

pub(crate) fn stats<'py>(py: Python<'py>, loader: &Loader, mode: Mode) -> PyResult<Bound<'py, PyDict>> {
    let stats = loader.stats();
    let dict = PyDict::new(py);
    let waits = PyDict::new(py);
    let per_second = |amount: f64| {
        if stats.seconds > 0.0 {
            amount / stats.seconds
        } else {
            0.0
        }
    };
    WaitCause::ALL
        .iter()
        .zip(stats.waited)
        .try_for_each(|(cause, seconds)| waits.set_item(cause.name(), seconds))?;
    dict.set_item("mode", mode.name())?;
    dict.set_item("batches", stats.batches)?;
    dict.set_item("samples", stats.samples)?;
    dict.set_item("seconds", stats.seconds)?;
    dict.set_item("samples_per_second", per_second(stats.samples as f64))?;
    dict.set_item("wait_share", per_second(stats.waited.iter().sum()).min(1.0))?;
    dict.set_item("wait_seconds", waits)?;
    if !stats.sources.is_empty() {
        let source = |(number, (source, name)): (usize, (&SourceReport, String))| {
            let dict = PyDict::new(py);
            dict.set_item("source", number)?;
            dict.set_item("name", name)?;
            dict.set_item("samples", source.samples)?;
            dict.set_item("tokens", source.tokens)?;
            dict.set_item("passes", source.passes).map(|()| dict)
        };
        let sources = stats.sources.iter().zip(loader.source_names()).enumerate().map(source);
        dict.set_item("sources", sources.collect::<PyResult<Vec<_>>>()?)?;
    }
    Ok(dict)
}

pub(crate) fn traced_row(py: Python<'_>, row: TracedRow) -> PyResult<Bound<'_, PyDict>> {
    let document = |Document { file, row, tokens, .. }| {
        let dict = PyDict::new(py);
        dict.set_item("file", file)?;
        dict.set_item("row", row)?;
        dict.set_item("start", tokens.as_ref().map(|tokens| tokens.start))?;
        dict.set_item("end", tokens.map(|tokens| tokens.end)).map(|()| dict)
    };
    let dict = PyDict::new(py);
    dict.set_item("rank", row.rank)?;
    dict.set_item("source", row.source)?;
    dict.set_item("index", row.index.map_or(-1, |index| index as i64))?;
    let documents: PyResult<Vec<_>> = row.documents.into_iter().map(document).collect();
    dict.set_item("documents", documents?).map(|()| dict)
}
