//! `shardfeed status`

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::{Map, Value, json};
use shardfeed_daemon::{Client, Monitor, Status};
use shardfeed_error::{Error, Result};
use shardfeed_feed::Forecast;

use crate::arguments::Arguments;
use crate::console::{Console, counted, error_json, of_limit, table};

const PATIENCE: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const RANK_COLUMNS: [&str; 11] = [
    "RANK",
    "PID",
    "SPLIT",
    "EPOCH",
    "SAMPLES",
    "SAMPLES/S",
    "WAITED",
    "MOSTLY ON",
    "JOB",
    "USER",
    "DATASET",
];

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let watch = arguments.options.switch("watch")?;
    let mut forecast = Forecast::default();
    let mut monitor = Monitor::new(arguments.socket()?, PATIENCE);
    loop {
        let mut status = monitor.status()??;
        status
            .clients
            .sort_by_key(|client| (client.report.as_ref().map(|report| report.rank), client.id));
        if watch && !console.json && std::io::stdout().is_terminal() {
            let _ = std::io::stdout().write_all(b"\x1b[2J\x1b[H");
        }
        let progress = forecast.describe(status.progress(), Instant::now());
        console.result(&to_json(&status), &to_text(&status, &progress))?;
        // The flush fails once whoever read the output has gone.
        if !watch || std::io::stdout().flush().is_err() {
            return Ok(0);
        }
        std::thread::sleep(WATCH_INTERVAL);
    }
}

fn state(status: &Status) -> &'static str {
    match (status.ready, &status.failure) {
        (true, _) => "ready",
        (_, Some(_)) => "failed",
        _ => "preparing",
    }
}

fn to_json(status: &Status) -> Value {
    let downloads = status
        .transfers
        .iter()
        .map(|file| json!({ "name": file.name, "bytes": file.done, "size": file.size }));
    let ranks = status.clients.iter().map(|client| {
        let report = client.report.clone().unwrap_or_default();
        json!({
            "rank": client.report.as_ref().map(|report| report.rank),
            "world_size": client.report.as_ref().map(|report| report.world_size),
            "pid": client.pid,
            "job": Some(&client.job).filter(|job| !job.is_empty()),
            "user": client.user,
            "dataset": client.dataset(),
            "split": client.split,
            "epoch": report.epoch,
            "batches": report.batches,
            "samples": report.samples,
            "seconds": report.seconds,
            "samples_per_second": report.samples_per_second(),
            "wait_share": report.wait_share(),
            "wait_seconds": Map::from_iter(report.waits().map(|(cause, seconds)| (cause.to_owned(), seconds.into()))),
            "sources": report.sources.iter().zip(&client.sources).enumerate().map(|(number, (source, name))| {
                json!({
                    "source": number, "name": name,
                    "samples": source.samples, "tokens": source.tokens, "passes": source.passes,
                })
            }).collect::<Value>(),
        })
    });
    json!({
        "state": state(status),
        "error": status.failure.clone().map(|failure| error_json(&failure.into())),
        "source": status.source,
        "shards": status.shards_wanted,
        "shards_done": status.shards_done,
        "origin_bytes": status.origin_bytes,
        "peer_bytes": status.peer_bytes,
        "retries": status.retries,
        "repairs": status.repairs,
        "in_flight_bytes": status.bytes_in_flight(),
        "evicted_files": status.evicted_files,
        "evicted_bytes": status.evicted_bytes,
        "tables_built": status.tables_built,
        "cache_dir": status.cache_dir,
        "cache_bytes": status.cache_bytes,
        "cache_limit": status.cache_limit,
        "downloads": downloads.collect::<Vec<_>>(),
        "ranks": ranks.collect::<Vec<_>>(),
    })
}

fn to_text(status: &Status, progress: &str) -> String {
    let Status {
        retries,
        repairs,
        cache_dir,
        ..
    } = status;
    let source = status.source.as_deref().unwrap_or("what ranks ask for");
    let [origin, peers, in_flight, evicted] = [
        status.origin_bytes,
        status.peer_bytes,
        status.bytes_in_flight(),
        status.evicted_bytes,
    ]
    .map(ByteSize);
    let mut lines = vec![
        format!("{}: {source}, {progress}", state(status)),
        format!("fetched {origin} from the origin and {peers} from peers; retries: {retries}, repairs: {repairs}"),
        format!(
            "cache: {} in {cache_dir}; {in_flight} in flight; evicted {}, {evicted}",
            of_limit(status.cache_bytes, status.cache_limit),
            counted(status.evicted_files, "file")
        ),
    ];
    lines.extend(
        status
            .failure
            .clone()
            .map(|failure| format!("error: {}", Error::from(failure))),
    );
    lines.extend(status.transfers.iter().map(|file| {
        let size = file
            .size
            .map_or_else(|| "?".to_owned(), |size| ByteSize(size).to_string());
        format!("downloading {}: {} of {size}", file.name, ByteSize(file.done))
    }));
    let mut text = lines.join("\n") + "\n";
    if !status.clients.is_empty() {
        text += &format!("\n{}", table(&RANK_COLUMNS, status.clients.iter().map(rank_row)));
    }
    text
}

fn rank_row(client: &Client) -> Vec<String> {
    let report = client.report.clone().unwrap_or_default();
    let waits = report.waits().into_iter().filter(|(_, seconds)| *seconds > 0.0);
    let cause = waits.max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(cause, _)| cause);
    let cells = [
        client
            .report
            .as_ref()
            .map_or_else(|| "?".to_owned(), |report| report.rank.to_string()),
        client.pid.to_string(),
        client.split.clone(),
        report.epoch.to_string(),
        report.samples.to_string(),
        format!("{:.0}", report.samples_per_second()),
        format!("{:.1}%", report.wait_share() * 100.0),
        cause.to_owned(),
        client.job.clone(),
        client.user.clone(),
        client.dataset(),
    ];
    cells
        .map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
        .into()
}
