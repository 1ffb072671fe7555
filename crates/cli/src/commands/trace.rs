//! `shardfeed trace`

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use serde_json::{Value, json};
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_feed::{Feed, Scope};
use shardfeed_loader::{Content, Detail, Document, Loader, LoaderConfig, TracedRow};
use shardfeed_order::State;
use shardfeed_prepare::{Access, Dataset, LocalFeed, Request};

use crate::arguments::Arguments;
use crate::console::Console;
use crate::signals::Signals;

/// Where the Trainer adapter keeps a Loader's state in trainer_state.json.
const IN_TRAINER_STATE: &str = "/stateful_callbacks/ShardfeedPosition/loader";
const MOST_ROWS: u64 = 1 << 24;
/// Of a cell that is not text, such as an image.
const CHARACTERS_SHOWN: usize = 200;

struct Wanted {
    state: State,
    lanes: Vec<String>,
    step: Option<u64>,
    epoch: Option<u64>,
    world_size: u64,
}

pub(super) fn run(arguments: &Arguments, console: &Console) -> Result<u8> {
    let (sources, options) = arguments.required_dataset()?;
    let path = options.path("state").ok_or_else(|| {
        Error::usage("trace needs --state").with_hint("give it a JSON file of what `state_dict()` returned")
    })?;
    let (state, lanes) = read_state(&path).map_err(|error| error.within(format_args!("`{}`", path.display())))?;
    let columns = options.all("columns").iter().flat_map(|names| names.split(','));
    let config = LoaderConfig {
        split: options.text("split").unwrap_or("train").to_owned(),
        batch_size: options.number("batch_size", 1)?.unwrap_or(state.stream.lanes.max(1)),
        columns: Some(columns.map(str::to_owned).collect()).filter(|names: &Vec<_>| !names.is_empty()),
        ..LoaderConfig::of_stream(&state.stream)?
    };
    let wanted = Wanted {
        state,
        lanes,
        step: options.number("step", 0)?,
        epoch: options.number("epoch", 0)?,
        world_size: options.number("world_size", 1)?.unwrap_or(1),
    };
    if config.batch_size.saturating_mul(wanted.world_size) > MOST_ROWS {
        return Err(Error::usage(format!(
            "--batch-size times --world-size may be at most {MOST_ROWS}"
        )));
    }
    if wanted.step.is_some() && !options.has("batch_size") || wanted.epoch.is_some() && wanted.step.is_none() {
        return Err(Error::usage("--epoch needs --step, and --step needs --batch-size")
            .with_hint("give the job's --batch-size and --world-size, for a state has neither"));
    }
    let request = Request {
        sources,
        options,
        split: config.split.clone(),
        ..Request::default()
    };
    let signals = Signals::catch(&[])?;
    let engine = arguments.engine()?;
    // Whatever the order, only the step's own tables are prepared.
    let scope = if wanted.state.stream.is_streamed {
        Scope::Streamed
    } else {
        Scope::Window
    };
    let feed = Arc::new(engine.feed(vec![request.settle()?], scope, Access::Embedded));
    let (value, text) = match signals.supervise(&engine, console, move || trace(&feed, config, &wanted)) {
        Ok(outcome) => outcome?,
        Err(signal) => return Ok(signal.exit_code()),
    };
    console.result(&value, &text).map(|()| 0)
}

/// With the lanes' hints, where an adapter has saved them.
fn read_state(path: &Path) -> Result<(State, Vec<String>)> {
    let text = std::fs::read_to_string(path).doing("read", path)?;
    let text = text.trim_start_matches('\u{feff}');
    let Ok(value) = serde_json::from_str::<Value>(text) else {
        return State::parse(text).map(|state| (state, Vec::new()));
    };
    let value = value.pointer(IN_TRAINER_STATE).unwrap_or(&value);
    let lanes = value["lane_states"].as_array().into_iter().flatten();
    Ok((State::parse(&value.to_string())?, lanes.map(Value::to_string).collect()))
}

fn trace(feed: &Arc<LocalFeed>, config: LoaderConfig, wanted: &Wanted) -> Result<(Value, String)> {
    let manifests = feed.manifests()?;
    if feed.mix_file().is_none() && !wanted.state.stream.weights.is_empty() {
        return Err(Error::usage("the state is of a Mix, and SOURCE is not a mix file")
            .with_hint("write its sources and phases as a mix file, and name that or its manifest"));
    }
    let loader = Loader::new(feed.clone(), &manifests, config)?;
    loader.restore(&wanted.state)?;
    if !wanted.lanes.is_empty() {
        loader.take_hints(&wanted.lanes)?;
    }
    let rows = match wanted.step {
        Some(step) => {
            let epoch = wanted.epoch.unwrap_or(wanted.state.position.epoch);
            loader.trace(step, Some(epoch), wanted.world_size, Detail::Contents)?
        }
        None => loader.trace_next(wanted.world_size, Detail::Contents)?,
    };
    let texts = feed.datasets().into_iter().enumerate();
    let texts = texts.map(|(source, dataset)| texts_of(&rows, source, &dataset).map(Vec::into_iter));
    let mut texts = texts.collect::<Result<Vec<_>>>()?;
    let mut values = Vec::new();
    let mut lines = String::new();
    for row in &rows {
        let index = row.index.map_or(-1, |index| index as i64);
        let numbered = row.index.map(|index| format!(", sample {index}")).unwrap_or_default();
        lines += &format!("rank {}, source {}{numbered}\n", row.rank, row.source);
        let mut documents = Vec::new();
        for (Document { file, row, tokens, .. }, text) in row.documents.iter().zip(&mut texts[row.source]) {
            let part = tokens
                .as_ref()
                .map(|tokens| format!(", tokens {} to {}", tokens.start, tokens.end));
            lines += &format!("  {file}, row {row}{}\n", part.unwrap_or_default());
            lines.extend(text.lines().map(|line| format!("    {}\n", line.replace('\t', "    "))));
            let (start, end) = tokens.as_ref().map(|tokens| (tokens.start, tokens.end)).unzip();
            documents.push(json!({ "file": file, "row": row, "start": start, "end": end, "text": text }));
        }
        values.push(json!({ "rank": row.rank, "source": row.source, "index": index, "documents": documents }));
    }
    Ok((values.into(), lines))
}

/// Of one source's documents, in order. Ids are shown as numbers where there is no tokenizer.
fn texts_of(rows: &[TracedRow], source: usize, dataset: &Dataset) -> Result<Vec<String>> {
    let own = rows.iter().filter(|row| row.source == source);
    let contents = own
        .flat_map(|row| &row.documents)
        .filter_map(|document| document.content.as_ref());
    let mut runs: Vec<&[u32]> = Vec::new();
    let mut plain = Vec::new();
    for content in contents {
        match content {
            Content::Ids(ids) => runs.push(ids),
            Content::Row(row) => plain.push(cells(row)),
        }
    }
    if runs.is_empty() {
        return Ok(plain);
    }
    let as_numbers = || runs.iter().map(|ids| format!("{ids:?}")).collect();
    Ok(dataset.spell(&runs)?.unwrap_or_else(as_numbers))
}

fn cells(row: &RecordBatch) -> String {
    let options = FormatOptions::default().with_null("null");
    let columns = row.schema_ref().fields().iter().zip(row.columns());
    let cells = columns
        .filter(|(field, _)| !field.name().starts_with("__"))
        .map(|(field, array)| {
            let shown =
                ArrayFormatter::try_new(array, &options).and_then(|formatter| formatter.value(0).try_to_string());
            let shown = shown.unwrap_or_else(|_| format!("<{}>", array.data_type()));
            let is_text = array.data_type().is_string();
            let most = if is_text { usize::MAX } else { CHARACTERS_SHOWN };
            format!("{}: {}", field.name(), shown.chars().take(most).collect::<String>())
        });
    cells.collect::<Vec<_>>().join("\n")
}
