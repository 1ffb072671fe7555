//! `shardfeed cache gc|rm|pin|unpin|limit`

use bytesize::ByteSize;
use serde_json::{Value, json};
use shardfeed_error::{Error, Result};
use shardfeed_prepare::{Dataset, Engine, Options, Pinned, Settings};
use shardfeed_store::{Store, Sweep};

use super::cache_list::{Holding, by_source, dataset_table};
use crate::arguments::Arguments;
use crate::console::{Console, counted, of_limit};

pub(super) fn collect_garbage(arguments: &Arguments, console: &Console) -> Result<u8> {
    if arguments.options.text("older_than").is_some_and(is_bare_number) {
        return Err(Error::usage("--older-than needs a unit").with_hint("write 30d for days, or 12h for hours"));
    }
    let older_than = arguments.options.duration("older_than")?;
    let is_dry_run = arguments.options.switch("dry_run")?;
    // Whoever types a limit here means to evict, even below the cache's own.
    let down_to = arguments.given.size("cache_limit")?;
    let mut settings = Settings::parse(&arguments.options)?;
    settings.cache_limit = settings.cache_limit.filter(|_| down_to.is_none());
    let (sweep, items) = Engine::new(settings)?
        .catalog()
        .collect_garbage(down_to, older_than, is_dry_run)?;
    let holdings = by_source(&items);
    let (mut value, line) = describe(sweep, is_dry_run);
    value["datasets"] = holdings.iter().map(Holding::to_json).collect();
    let listing = if items.is_empty() {
        String::new()
    } else {
        dataset_table(&holdings)
    };
    console.summary(&value, &(listing + &line)).map(|()| 0)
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
    let is_dry_run = arguments.options.switch("dry_run")?;
    let (value, text) = describe(catalog.remove(&items, is_dry_run)?, is_dry_run);
    console.summary(&value, &text).map(|()| 0)
}

fn describe(sweep: Sweep, is_dry_run: bool) -> (Value, String) {
    let verb = if is_dry_run { "would remove" } else { "removed" };
    let mut text = format!("{verb} {}, {}", counted(sweep.files, "file"), ByteSize(sweep.bytes));
    for (count, why) in [(sweep.in_use, "in use"), (sweep.pinned, "pinned")] {
        if count > 0 {
            text += &format!("; kept {} {why}", counted(count, "file"));
        }
    }
    let value = json!({
        "removed_files": sweep.files, "removed_bytes": sweep.bytes, "in_use": sweep.in_use, "pinned_files": sweep.pinned,
        "dry_run": is_dry_run,
    });
    (value, text + "\n")
}

/// One for each manifest, or for each source of a mixture's.
fn datasets_of(arguments: &Arguments) -> Result<(Engine, Vec<Dataset>)> {
    let mut settings = Settings::parse(&arguments.options)?;
    settings.fetch.offline = true;
    let engine = Engine::new(settings)?;
    let mut datasets = Vec::new();
    for manifest in arguments.sources.chunks(1) {
        datasets.extend(engine.datasets(manifest, &Options::default(), |spec| spec)?.members);
    }
    Ok((engine, datasets))
}

pub(super) fn pin(arguments: &Arguments, console: &Console) -> Result<u8> {
    let (engine, datasets) = datasets_of(arguments)?;
    let pins = datasets.iter().map(Dataset::pin).collect::<Result<Vec<_>>>()?;
    let sum = |part: fn(&Pinned) -> u64| pins.iter().map(part).sum::<u64>();
    let [files, bytes, absent] = [sum(|pin| pin.files), sum(|pin| pin.bytes), sum(|pin| pin.absent_shards)];
    let mut text = format!(
        "pinned {}, {}\n",
        counted(files, "file"),
        of_limit(bytes, engine.settings().cache_limit)
    );
    if absent > 0 {
        text += &format!(
            "the cache lacks {}; prefetch the manifest, and they stay too\n",
            counted(absent, "shard")
        );
    }
    let value = json!({ "pinned_files": files, "pinned_bytes": bytes, "absent_shards": absent });
    console.summary(&value, &text).map(|()| 0)
}

pub(super) fn unpin(arguments: &Arguments, console: &Console) -> Result<u8> {
    let is_clear = match arguments.sources.is_empty() {
        true => arguments.options.switch("all")?,
        false => !arguments.given.has("all"),
    };
    if !is_clear {
        return Err(Error::usage("say what to unpin").with_hint("name a manifest, or else give --all"));
    }
    let (engine, datasets) = datasets_of(arguments)?;
    let were_pinned = datasets.iter().map(Dataset::unpin).collect::<Result<Vec<_>>>()?;
    if datasets.is_empty() {
        engine.catalog().unpin_all()?;
    } else if !were_pinned.contains(&true) {
        return Err(Error::usage("this manifest is not pinned")
            .with_hint("name it as it was when it was pinned, or undo every pin with --all"));
    }
    console.summary(&json!({ "unpinned": true }), "unpinned\n").map(|()| 0)
}

pub(super) fn limit(arguments: &Arguments, console: &Console) -> Result<u8> {
    let store = Store::open(&Settings::parse(&arguments.options)?.cache_dir)?;
    match arguments.sources.first().map(String::as_str) {
        None => {}
        Some("none") => store.set_own_limit(None)?,
        Some(size) => {
            let invalid = || {
                Error::usage(format!(
                    "`{size}` is neither a size with a unit, such as 500GB, nor `none`"
                ))
            };
            let parsed = size.parse::<ByteSize>().ok().filter(|_| !is_bare_number(size));
            store.set_own_limit(Some(parsed.ok_or_else(invalid)?.as_u64()))?;
        }
    }
    let limit = store.own_limit()?;
    let bytes = store.used();
    let remark = match limit {
        None => "; it has no limit of its own",
        Some(limit) if bytes > limit => "; `shardfeed cache gc` evicts down to that",
        Some(_) => "",
    };
    let folder = store.root().to_string_lossy();
    let text = format!("the cache takes {} in {folder}{remark}\n", of_limit(bytes, limit));
    console
        .result(
            &json!({ "cache_dir": folder, "bytes": bytes, "cache_limit": limit }),
            &text,
        )
        .map(|()| 0)
}

/// As seconds or bytes, a forgotten unit would empty the cache.
fn is_bare_number(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok()
}
