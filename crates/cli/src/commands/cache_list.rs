//! `shardfeed cache ls`

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytesize::ByteSize;
use serde_json::{Value, json};
use shardfeed_error::Result;
use shardfeed_prepare::Item;
use shardfeed_store::EntryKind;

use crate::arguments::Arguments;
use crate::console::{Console, counted, of_limit, table};

/// The blobs and tables of one source.
pub(super) struct Holding<'a> {
    /// Unknown where the cache has lost its note.
    source: Option<&'a str>,
    items: Vec<&'a Item>,
}

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let engine = arguments.engine()?;
    let items = engine.catalog().items();
    let holdings = by_source(&items);
    let folder = engine.settings().cache_dir.to_string_lossy();
    let limit = engine.settings().cache_limit;
    let bytes = items.iter().map(|item| item.entry.size).sum();
    let listing = if arguments.options.switch("files")? {
        table(
            &["KIND", "DIGEST", "SIZE", "LAST USED", "STATE", "FILE"],
            items.iter().map(file_row),
        )
    } else {
        dataset_table(&holdings)
    };
    let text = format!(
        "{listing}total: {}, {}, {} in {folder}\n",
        counted(holdings.len() as u64, "dataset"),
        counted(items.len() as u64, "file"),
        of_limit(bytes, limit)
    );
    let value = json!({
        "cache_dir": folder,
        "bytes": bytes,
        "cache_limit": limit,
        "datasets": holdings.iter().map(Holding::to_json).collect::<Value>(),
        "entries": items.iter().map(file_json).collect::<Value>(),
    });
    console.result(&value, &text).map(|()| 0)
}

/// Least recently used first.
pub(super) fn by_source(items: &[Item]) -> Vec<Holding<'_>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        groups.entry(item.source.as_deref()).or_default().push(item);
    }
    let mut holdings: Vec<_> = groups
        .into_iter()
        .map(|(source, items)| Holding { source, items })
        .collect();
    holdings.sort_by_key(Holding::used);
    holdings
}

pub(super) fn dataset_table(holdings: &[Holding]) -> String {
    let header = ["FILES", "BLOBS", "TABLES", "TOTAL", "LAST USED", "STATE", "DATASET"];
    table(&header, holdings.iter().map(Holding::to_row))
}

impl Holding<'_> {
    fn used(&self) -> SystemTime {
        self.items
            .iter()
            .map(|item| item.entry.used)
            .max()
            .unwrap_or(UNIX_EPOCH)
    }

    fn bytes(&self) -> [u64; 3] {
        let [blobs, tables] = [EntryKind::Blobs, EntryKind::Tables].map(|kind| {
            let of_kind = self.items.iter().filter(|item| item.entry.kind == kind);
            of_kind.map(|item| item.entry.size).sum()
        });
        [blobs, tables, blobs + tables]
    }

    fn to_row(&self) -> Vec<String> {
        let [blobs, tables, total] = self.bytes().map(|bytes| ByteSize(bytes).to_string());
        let files = self.items.len().to_string();
        vec![
            files,
            blobs,
            tables,
            total,
            timestamp(self.used()),
            state(&self.items),
            shown(self.source),
        ]
    }

    pub(super) fn to_json(&self) -> Value {
        let [blobs, tables, total] = self.bytes();
        json!({
            "source": self.source,
            "files": self.items.len(),
            "blob_bytes": blobs,
            "table_bytes": tables,
            "bytes": total,
            "used": timestamp(self.used()),
            "in_use": self.items.iter().any(|item| item.in_use),
            "pinned": self.items.iter().any(|item| item.pinned),
        })
    }
}

fn shown(source: Option<&str>) -> String {
    let mut names = source.unwrap_or("(unknown)").lines();
    let first = names.next().unwrap_or_default();
    match names.count() {
        0 => first.to_owned(),
        more => format!("{first} and {more} more"),
    }
}

fn state(items: &[&Item]) -> String {
    let text = match (
        items.iter().any(|item| item.pinned),
        items.iter().any(|item| item.in_use),
    ) {
        (true, true) => "pinned, in use",
        (true, false) => "pinned",
        (false, true) => "in use",
        (false, false) => "-",
    };
    text.to_owned()
}

fn kind(item: &Item) -> &'static str {
    match item.entry.kind {
        EntryKind::Blobs => "blob",
        EntryKind::Tables => "table",
    }
}

fn file_row(item: &Item) -> Vec<String> {
    vec![
        kind(item).to_owned(),
        format!("{:.12}", item.entry.name),
        ByteSize(item.entry.size).to_string(),
        timestamp(item.entry.used),
        state(&[item]),
        (item.name.as_ref()).map_or_else(String::new, |name| {
            format!("{name} ({})", shown(item.source.as_deref()))
        }),
    ]
}

fn file_json(item: &Item) -> Value {
    json!({
        "kind": kind(item),
        "digest": item.entry.name,
        "size": item.entry.size,
        "used": timestamp(item.entry.used),
        "in_use": item.in_use,
        "pinned": item.pinned,
        "name": item.name,
        "source": item.source,
    })
}

/// A file's time can be anything, and the formatter takes only the years 1970 to 9999.
fn timestamp(time: SystemTime) -> String {
    let span = Duration::from_secs(250_000_000_000);
    humantime::format_rfc3339_seconds(time.clamp(UNIX_EPOCH, UNIX_EPOCH + span)).to_string()
}
