//! `shardfeed prefetch`

use std::time::Instant;

use bytesize::ByteSize;
use serde_json::{Map, Value, json};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Manifest, Split};
use shardfeed_prepare::{DatasetSpec, Datasets, Engine, Goal, Outputs, Settings};

use crate::arguments::Arguments;
use crate::console::{Console, counted, of_limit};
use crate::signals::Signals;

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let (sources, options) = arguments.required_dataset()?;
    let outputs = arguments.outputs();
    let goal = match (options.switch("download_only")?, options.switch("count_only")?) {
        (true, true) => return Err(Error::usage("--download-only and --count-only exclude each other")),
        (true, false) => Goal::Blobs,
        (false, true) if outputs.export.is_some() => {
            return Err(Error::usage("--count-only keeps no files to --export"));
        }
        (false, true) => Goal::CountOnly,
        (false, false) => Goal::BlobsAndTables,
    };
    let part = crate::part::parse(&options)?;
    if part.is_some() && !outputs.is_empty() {
        return Err(
            Error::usage("one --part has only some of the files, so it writes no outputs")
                .with_hint("when all parts are done, run the same prefetch without --part to write them"),
        );
    }
    DatasetSpec::parse(Vec::new(), &options)?;
    let engine = arguments.engine()?;
    let datasets = engine.datasets(&sources, &options, DatasetSpec::revalidated)?;
    supervise(&engine, console, move || match part {
        None => prepare(&datasets, goal, &outputs),
        Some(part) => datasets.prepare_part(goal, part).map(|(done, all)| {
            let text = format!(
                "part {}/{}: {done} of {}\n",
                part.index,
                part.of,
                counted(all as u64, "shard")
            );
            (
                json!({ "part": part.index, "parts": part.of, "shards": done, "all_shards": all }),
                text,
            )
        }),
    })
}

/// Shows the work's progress, and then its result.
pub(super) fn supervise(
    engine: &Engine,
    console: &Console,
    work: impl FnOnce() -> Result<(Value, String)> + Send + 'static,
) -> Result<u8> {
    let signals = Signals::catch(&[])?;
    let started = Instant::now();
    match signals.supervise(engine, console, work) {
        Ok(outcome) => report(engine, console, outcome?, started).map(|()| 0),
        Err(signal) => {
            tracing::warn!("stopped; the next run goes on from here");
            Ok(signal.exit_code())
        }
    }
}

/// Returns what there is to say of the result.
pub(super) fn prepare(datasets: &Datasets, goal: Goal, outputs: &Outputs) -> Result<(Value, String)> {
    let manifests = datasets.prepare(goal, outputs)?;
    manifests.iter().for_each(warn_of_flaws);
    let Some(mix) = &datasets.mix else {
        return Ok(describe(&manifests[0]));
    };
    let mut sources = Vec::new();
    let mut text = String::new();
    for (name, (mut value, lines)) in mix.plan.names.iter().zip(manifests.iter().map(describe)) {
        value["name"] = name.as_str().into();
        sources.push(value);
        text.extend(lines.lines().map(|line| format!("{name}, {line}\n")));
    }
    Ok((json!({ "sources": sources }), text))
}

fn warn_of_flaws(manifest: &Manifest) {
    for (name, split) in &manifest.splits {
        for clash in split.schema.iter().flatten().filter_map(Column::describe_clash) {
            tracing::warn!("{clash}; a Loader can read the other columns");
        }
        if let Some(skipped) = split.skipped_rows.filter(|skipped| *skipped > 0) {
            let kind = manifest.recipe.task().map_or("bad row", |_| "row");
            tracing::warn!("skipped {} in the split `{name}`", counted(skipped, kind));
        }
    }
}

pub(super) fn describe_counts(split: &Split) -> Vec<String> {
    let packed = split.files.iter().filter_map(|file| file.packed);
    let sequences = packed.map(|packed| packed.sequences).reduce(u64::saturating_add);
    [(split.rows, "row"), (split.tokens, "token"), (sequences, "sequence")]
        .into_iter()
        .filter_map(|(count, noun)| Some(counted(count?, noun)))
        .collect()
}

fn describe(manifest: &Manifest) -> (Value, String) {
    let mut splits = Map::new();
    let mut text = String::new();
    for (name, split) in &manifest.splits {
        let files = split.files.len() as u64;
        let bytes = split.files.iter().map(|file| file.size).sum();
        let facts = [
            describe_counts(split),
            vec![counted(files, "file"), ByteSize(bytes).to_string()],
        ]
        .concat();
        text += &format!("{name}: {}\n", facts.join(", "));
        let value = json!({ "rows": split.rows, "tokens": split.tokens, "skipped_rows": split.skipped_rows, "files": files, "bytes": bytes });
        splits.insert(name.clone(), value);
    }
    (
        json!({ "source": manifest.source, "revision": manifest.revision, "splits": splits }),
        text,
    )
}

fn report(engine: &Engine, console: &Console, (mut value, text): (Value, String), started: Instant) -> Result<()> {
    let work = engine.snapshot();
    let seconds = started.elapsed().as_secs_f64();
    let fetched = work.origin_bytes + work.peer_bytes;
    let cache_bytes = engine.catalog().used();
    for (name, count) in [
        ("fetched_bytes", fetched),
        ("tables_built", work.tables_built),
        ("retries", work.retries),
        ("repairs", work.repairs),
        ("evicted_files", work.evicted.files),
        ("evicted_bytes", work.evicted.bytes),
        ("cache_bytes", cache_bytes),
    ] {
        value[name] = count.into();
    }
    value["seconds"] = seconds.into();
    let built = counted(work.tables_built, "table");
    let mut text = format!(
        "{text}fetched {} and built {built} in {seconds:.2} s\n",
        ByteSize(fetched)
    );
    if work.evicted.files > 0 {
        let files = counted(work.evicted.files, "file");
        text += &format!(
            "evicted {files}, {}, to stay under the limit\n",
            ByteSize(work.evicted.bytes)
        );
    }
    let Settings {
        cache_dir, cache_limit, ..
    } = engine.settings();
    text += &format!(
        "the cache takes {} in {}\n",
        of_limit(cache_bytes, *cache_limit),
        cache_dir.display()
    );
    console.summary(&value, &text)
}
