//! Runs a test server for a parent process, or writes a fixture.
//!
//! A server takes one JSON command a line on stdin and answers each on stdout. It exits when stdin closes.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use shardfeed_testkit::{Hub, Origin, Rule, Server, Upload, fixtures};

const USAGE: &str = "usage: shardfeed-testkit origin DIR | hub | c4 DIR SHARDS ROWS SEED | idx DIR STEM ROWS SEED";

#[derive(Deserialize)]
struct Envelope {
    /// Addresses the Hub's file origin.
    #[serde(default)]
    cdn: bool,
    #[serde(flatten)]
    command: Command,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Command {
    Url,
    SetRate { bytes_per_second: u64 },
    AddRule { rule: Rule },
    ClearRules,
    WaitHeld { count: usize, seconds: f64 },
    Release,
    Log,
    Connections,
    ClearLog,
    Disconnect,
    Stop,
    Token,
    Upload { upload: Upload },
    SetPageSize { entries: usize },
    ExpireSignatures,
}

fn obey(line: &str, server: &Server, hub: Option<&Hub>) -> io::Result<Value> {
    let Envelope { cdn, command } = serde_json::from_str(line)?;
    let hub = || hub.ok_or_else(|| io::Error::other("only a Hub takes this command"));
    let server = if cdn { hub()?.cdn() } else { server };
    match command {
        Command::Url => return Ok(json!(server.url())),
        Command::Log => return Ok(json!(server.log())),
        Command::Connections => return Ok(json!(server.connections())),
        Command::WaitHeld { count, seconds } => {
            return Ok(json!(server.wait_held(count, Duration::from_secs_f64(seconds))));
        }
        Command::Token => return Ok(json!(Hub::TOKEN)),
        Command::Upload { upload } => return Ok(json!(hub()?.upload(upload)?)),
        Command::SetRate { bytes_per_second } => server.set_rate(bytes_per_second),
        Command::AddRule { rule } => server.add_rule(rule),
        Command::ClearRules => server.clear_rules(),
        Command::Release => server.release(),
        Command::ClearLog => server.clear_log(),
        Command::Disconnect => server.disconnect(),
        Command::Stop => server.stop(),
        Command::SetPageSize { entries } => hub()?.set_page_size(entries),
        Command::ExpireSignatures => hub()?.expire_signatures(),
    }
    Ok(Value::Null)
}

fn serve(server: &Server, hub: Option<&Hub>) -> io::Result<()> {
    io::stdin().lines().try_for_each(|line| {
        let answer = match obey(&line?, server, hub) {
            Ok(value) => json!({"ok": value}),
            Err(cause) => json!({"error": cause.to_string()}),
        };
        io::stdout().write_all(format!("{answer}\n").as_bytes())
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["origin", folder] => serve(&*Origin::start(folder)?, None)?,
        ["hub"] => Hub::start().and_then(|hub| serve(&hub, Some(&hub)))?,
        ["c4", folder, shards, rows, seed] => {
            fixtures::c4_shards(Path::new(folder), shards.parse()?, rows.parse()?, seed.parse()?)?;
        }
        ["idx", folder, stem, rows, seed] => {
            fixtures::idx_pair(Path::new(folder), stem, rows.parse()?, seed.parse()?)?;
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}
