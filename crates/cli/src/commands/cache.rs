//! `shardfeed cache ls|gc|rm`

use bytesize::ByteSize;
use serde_json::json;
use shardfeed_error::{Error, Result};
use shardfeed_prepare::Item;
use shardfeed_store::{EntryKind, Sweep};

use crate::arguments::Arguments;
use crate::console::{Console, counted};

pub(super) fn list(arguments: &Arguments, console: &Console) -> Result<u8> {
    let engine = arguments.engine()?;
    let items = engine.catalog().items();
    let folder = engine.settings().cache_dir.to_string_lossy();
    let mut entries = Vec::new();
    let mut text = String::new();
    for Item {
        entry,
        source,
        name,
        in_use,
        ..
    } in &items
    {
        let kind = if entry.kind == EntryKind::Blobs {
            "blob"
        } else {
            "table"
        };
        let used = timestamp(entry.used);
        let label = name
            .as_ref()
            .zip(source.as_ref().and_then(|source| source.lines().next()));
        let label = label
            .map(|(name, source)| format!("{name} ({source})"))
            .unwrap_or_default();
        let size = ByteSize(entry.size).to_string();
        let state = if *in_use { "in use" } else { "" };
        text += &format!("{kind:5}  {:.12}  {size:>10}  {used}  {state:6}  {label}\n", entry.name);
        entries.push(json!({
            "kind": kind, "digest": entry.name, "size": entry.size, "used": used, "in_use": in_use, "name": name, "source": source,
        }));
    }
    let bytes = items.iter().map(|item| item.entry.size).sum();
    text += &format!(
        "{}, {} in {folder}\n",
        counted(items.len() as u64, "file"),
        ByteSize(bytes)
    );
    console
        .result(
            &json!({ "cache_dir": folder, "bytes": bytes, "entries": entries }),
            &text,
        )
        .map(|()| 0)
}

/// A file's time can be anything, and the formatter takes only the years 1970 to 9999.
fn timestamp(time: std::time::SystemTime) -> String {
    let epoch = std::time::UNIX_EPOCH;
    let span = std::time::Duration::from_secs(250_000_000_000);
    humantime::format_rfc3339_seconds(time.clamp(epoch, epoch + span)).to_string()
}

pub(super) fn collect_garbage(arguments: &Arguments, console: &Console) -> Result<u8> {
    report(console, arguments.engine()?.catalog().collect_garbage()?)
}

pub(super) fn remove(arguments: &Arguments, console: &Console) -> Result<u8> {
    let catalog = arguments.engine()?.catalog();
    let items = match (arguments.options.switch("all")?, arguments.sources.is_empty()) {
        (true, true) => catalog.items(),
        (_, false) if !arguments.given.has("all") => arguments
            .sources
            .iter()
            .map(|target| catalog.matching(target))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect(),
        _ => {
            return Err(Error::usage("say what to remove")
                .with_hint("name a source, a manifest or a digest, or else give --all"));
        }
    };
    report(console, catalog.remove(&items)?)
}

fn report(console: &Console, sweep: Sweep) -> Result<u8> {
    let kept = if sweep.in_use > 0 {
        format!("; kept {} in use", counted(sweep.in_use, "file"))
    } else {
        String::new()
    };
    let text = format!(
        "removed {}, {}{kept}\n",
        counted(sweep.files, "file"),
        ByteSize(sweep.bytes)
    );
    console
        .summary(
            &json!({ "removed_files": sweep.files, "removed_bytes": sweep.bytes, "in_use": sweep.in_use }),
            &text,
        )
        .map(|()| 0)
}
