//! `shardfeed status`

use std::io::{IsTerminal, Write};
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Map, Value, json};
use shardfeed_daemon::{Monitor, Report, Status};
use shardfeed_error::{Error, Result};

use crate::arguments::Arguments;
use crate::console::{Console, error_json};

const PATIENCE: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let watch = arguments.options.switch("watch")?;
    let mut monitor = Monitor::new(arguments.socket()?, PATIENCE);
    loop {
        let mut status = monitor.status()??;
        status
            .clients
            .sort_by_key(|client| (client.report.as_ref().map(|report| report.rank), client.id));
        if watch && !console.json && std::io::stdout().is_terminal() {
            let _ = std::io::stdout().write_all(b"\x1b[2J\x1b[H");
        }
        console.result(&to_json(&status), &to_text(&status))?;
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
            "split": client.split,
            "epoch": report.epoch,
            "batches": report.batches,
            "samples": report.samples,
            "seconds": report.seconds,
            "samples_per_second": report.samples_per_second(),
            "wait_share": report.wait_share(),
            "wait_seconds": Map::from_iter(report.waits().map(|(cause, seconds)| (cause.to_owned(), seconds.into()))),
            "sources": report.sources.iter().zip(&client.sources).map(|(source, name)| {
                json!({ "source": name, "samples": source.samples, "tokens": source.tokens, "passes": source.passes })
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
        "tables_built": status.tables_built,
        "cache_dir": status.cache_dir,
        "cache_bytes": status.cache_bytes,
        "cache_limit": status.cache_limit,
        "downloads": downloads.collect::<Vec<_>>(),
        "ranks": ranks.collect::<Vec<_>>(),
    })
}

fn to_text(status: &Status) -> String {
    let Status {
        shards_done,
        shards_wanted,
        retries,
        repairs,
        cache_dir,
        ..
    } = status;
    let source = status.source.as_deref().unwrap_or("what ranks ask for");
    let limit = status
        .cache_limit
        .map(|limit| format!(" of {}", ByteSize(limit)))
        .unwrap_or_default();
    let origin = ByteSize(status.origin_bytes);
    let peers = ByteSize(status.peer_bytes);
    let mut lines = vec![
        format!("{}: {source}, {shards_done}/{shards_wanted} shards", state(status)),
        format!("fetched {origin} from the origin and {peers} from peers; retries: {retries}, repairs: {repairs}"),
        format!("cache: {}{limit} in {cache_dir}", ByteSize(status.cache_bytes)),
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
    if !status.clients.is_empty() {
        lines.push(format!(
            "\n{:>5} {:>8} {:<12} {:>5} {:>12} {:>12} {:>7}  MOSTLY ON",
            "RANK", "PID", "SPLIT", "EPOCH", "SAMPLES", "SAMPLES/S", "WAITED"
        ));
    }
    for client in &status.clients {
        let rank = client
            .report
            .as_ref()
            .map_or_else(|| "?".to_owned(), |report| report.rank.to_string());
        let report = client.report.clone().unwrap_or_default();
        let Report { epoch, samples, .. } = report;
        let waits = report.waits().into_iter().filter(|(_, seconds)| *seconds > 0.0);
        let cause = waits.max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(cause, _)| cause);
        let pid = client.pid;
        let split = &client.split;
        let rate = report.samples_per_second();
        let waited = report.wait_share() * 100.0;
        lines.push(format!(
            "{rank:>5} {pid:>8} {split:<12} {epoch:>5} {samples:>12} {rate:>12.0} {waited:>6.1}%  {cause}"
        ));
    }
    lines.join("\n") + "\n"
}
