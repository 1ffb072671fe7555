//! The status in Prometheus's text format.

use std::fmt::{Display, Write};

use crate::wire::{Client, Report, SourceReport, Status};

pub(crate) fn render(status: &Status) -> String {
    let mut text = String::new();
    let node = [
        (
            "ready",
            "1 once the served dataset is prepared",
            Some(u64::from(status.ready)),
        ),
        (
            "failed",
            "1 if preparing it failed",
            Some(u64::from(status.failure.is_some())),
        ),
        (
            "origin_bytes_total",
            "Bytes received from origins and mirrors",
            Some(status.origin_bytes),
        ),
        ("peer_bytes_total", "Bytes received from peers", Some(status.peer_bytes)),
        ("retries_total", "Downloads tried again", Some(status.retries)),
        ("repairs_total", "Damaged blobs and tables found", Some(status.repairs)),
        ("tables_built_total", "Shards decoded", Some(status.tables_built)),
        (
            "downloads",
            "Downloads in progress",
            Some(status.transfers.len() as u64),
        ),
        (
            "downloads_arriving",
            "Those of them that still lack bytes",
            Some(
                status
                    .transfers
                    .iter()
                    .filter(|file| Some(file.done) != file.size)
                    .count() as u64,
            ),
        ),
        (
            "in_flight_bytes",
            "Bytes that have arrived of the downloads in progress",
            Some(status.bytes_in_flight()),
        ),
        ("shards", "Shards to prepare", Some(status.shards_wanted)),
        ("shards_done", "Shards prepared", Some(status.shards_done)),
        (
            "evictions_total",
            "Blobs and tables that this daemon evicted",
            Some(status.evicted_files),
        ),
        ("evicted_bytes_total", "Their bytes", Some(status.evicted_bytes)),
        ("cache_bytes", "Bytes in blobs and tables", Some(status.cache_bytes)),
        ("cache_limit_bytes", "The cache limit", status.cache_limit),
        ("clients", "Connected Loaders", Some(status.clients.len() as u64)),
    ];
    for (name, help, value) in node {
        family(&mut text, name, help, value.map(|value| (String::new(), value)));
    }

    let ranks: Vec<(String, &Report)> = status.clients.iter().filter_map(labelled).collect();
    let mut by_rank = |name, help, value: fn(&Report) -> f64| {
        family(
            &mut text,
            name,
            help,
            ranks.iter().map(|(labels, report)| (labels.clone(), value(report))),
        );
    };
    by_rank("rank_samples_total", "Samples delivered", |report| {
        report.samples as f64
    });
    by_rank("rank_batches_total", "Batches delivered", |report| {
        report.batches as f64
    });
    by_rank("rank_seconds_total", "Time spent in passes", |report| report.seconds);
    by_rank(
        "rank_samples_per_second",
        "Samples a second, over all passes",
        Report::samples_per_second,
    );
    by_rank(
        "rank_wait_ratio",
        "The share of that time spent waiting for data",
        Report::wait_share,
    );
    let waits = ranks.iter().flat_map(|(labels, report)| {
        report
            .waits()
            .map(|(cause, seconds)| (format!("{labels},cause=\"{cause}\""), seconds))
    });
    family(
        &mut text,
        "rank_wait_seconds_total",
        "Time spent waiting for data, by cause",
        waits,
    );
    sources(&mut text, &status.clients);
    text
}

/// The connection's number keeps two Loaders of one rank apart. Prometheus has a use of its own for the label `job`.
fn labelled(client: &Client) -> Option<(String, &Report)> {
    let report = client.report.as_ref()?;
    let labels = [
        ("rank", &report.rank.to_string()),
        ("split", &client.split),
        ("client", &client.id.to_string()),
        ("job_name", &client.job),
        ("user", &client.user),
        ("dataset", &client.dataset()),
    ]
    .map(|(name, value)| format!("{name}=\"{}\"", escape(value)));
    Some((labels.join(","), report))
}

fn sources(text: &mut String, clients: &[Client]) {
    let mut sources: Vec<(String, SourceReport)> = Vec::new();
    for (client, (labels, report)) in clients.iter().filter_map(|client| Some((client, labelled(client)?))) {
        for (number, (source, name)) in report.sources.iter().zip(&client.sources).enumerate() {
            sources.push((
                format!("{labels},source=\"{number}\",name=\"{}\"", escape(name)),
                *source,
            ));
        }
    }
    if sources.is_empty() {
        return;
    }
    let mut by_source = |name, help, value: fn(&SourceReport) -> f64| {
        let samples = sources.iter().map(|(labels, source)| (labels.clone(), value(source)));
        family(text, name, help, samples);
    };
    by_source("source_samples_total", "Samples delivered from a source", |source| {
        source.samples as f64
    });
    by_source("source_tokens_total", "Tokens delivered from a source", |source| {
        source.tokens as f64
    });
    by_source(
        "source_passes",
        "How often the job has gone through a source",
        |source| source.passes,
    );
}

fn family(text: &mut String, name: &str, help: &str, samples: impl IntoIterator<Item = (String, impl Display)>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = writeln!(text, "# HELP shardfeed_{name} {help}.\n# TYPE shardfeed_{name} {kind}");
    for (labels, value) in samples {
        let labels = if labels.is_empty() {
            labels
        } else {
            format!("{{{labels}}}")
        };
        let _ = writeln!(text, "shardfeed_{name}{labels} {value}");
    }
}

fn escape(label: &str) -> String {
    label
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
        .replace(char::is_control, "\u{fffd}")
}
