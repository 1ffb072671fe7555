//! The options for fine-tuning, which a manifest or a daemon pins.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::{BestFit, Tuning};

use super::options::Options;
use super::restated::differs;

const TEMPLATE: &str = "chat_template";
const OPTIONS: [&str; 5] = ["max_length", "task", "loss_on", TEMPLATE, "chat_template_kwargs"];
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

fn named<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_value(text.to_ascii_lowercase().into()).ok()
}

fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

pub(crate) fn parse(options: &Options) -> Result<Tuning> {
    let variables = |text: &str| {
        let mut variables: Map<String, Value> = serde_json::from_str(text).ok()?;
        variables.sort_keys();
        Some(variables)
    };
    let template = |text: &str| is_template(text).then(|| text.to_owned());
    let variables = options.read("chat_template_kwargs", "a JSON object", variables)?;
    Ok(Tuning {
        text_pair: options.text("text_pair").map(str::to_owned),
        max_length: options.number("max_length", 1)?,
        task: options.read("task", "sft or preference", named)?,
        loss_on: options.read("loss_on", "assistant, last or all", named)?,
        chat_template: options.read(TEMPLATE, "a Jinja template, or a file that holds one", template)?,
        chat_template_kwargs: variables.filter(|variables| !variables.is_empty()),
        ..Tuning::default()
    })
}

/// Puts a template's text in place of its file's name, for a daemon may not see the file, and must not read it for
/// another user.
pub fn read_chat_template(options: &mut Options) -> Result<()> {
    let is_named = options.text(TEMPLATE).is_some_and(|text| !is_template(text));
    let Some(path) = options.path(TEMPLATE).filter(|path| is_named && path.is_file()) else {
        return Ok(());
    };
    let refuse = |cause| Error::usage(format!("the chat template `{}` {cause}", path.display()));
    if path.metadata().doing("read", &path)?.len() > MAX_TEMPLATE_BYTES {
        return Err(refuse("is larger than the limit of 1 MiB"));
    }
    let text = std::fs::read_to_string(&path).doing("read", &path)?;
    if !is_template(&text) {
        return Err(refuse("holds no Jinja"));
    }
    options.remove(TEMPLATE);
    options.push(TEMPLATE, text.trim_start_matches('\u{feff}').to_owned());
    Ok(())
}

/// Refuses the options that mean nothing together.
pub(crate) fn check(tuning: &Tuning, text_column: Option<&String>) -> Result<()> {
    if tuning.task.is_some() && (text_column.is_some() || tuning.text_pair.is_some()) {
        return Err(Error::usage("a task reads columns of its own, and no text_column")
            .with_hint("leave one of them out; plain text needs no task"));
    }
    let entries = tuning.entries();
    match OPTIONS[2..].iter().find(|name| entries.contains_key(**name)) {
        Some(name) if tuning.task.is_none() => {
            Err(Error::usage(format!("{name} needs a task")).with_hint("add --task sft, or --task preference"))
        }
        _ => Ok(()),
    }
}

/// What is `asked` for may only repeat what `holder` has pinned.
pub(crate) fn require_same(asked: &Tuning, text_column: Option<&String>, pinned: &Tuning, holder: &str) -> Result<()> {
    let (ours, theirs) = (asked.entries(), pinned.entries());
    let pair = text_column.map(|_| "text_pair");
    let mut stated = ours.keys().map(String::as_str).chain(pair);
    let Some(name) = stated.find(|name| ours.get(*name) != theirs.get(*name)) else {
        return Ok(());
    };
    let what = if name == "text_pair" {
        "the second text_column"
    } else {
        name
    };
    Err(differs(what, name, [ours.get(name), theirs.get(name)], holder))
}

/// Takes the options out if they repeat what is pinned, and refuses them otherwise.
pub(crate) fn drop_restated(options: &mut Options, pinned: &Tuning, holder: &str) -> Result<()> {
    require_same(&parse(options)?, options.all("text_column").first(), pinned, holder)?;
    OPTIONS.iter().for_each(|name| options.remove(name));
    Ok(())
}

/// The packing whose sequences are to be counted.
pub(crate) fn best_fit(options: &Options) -> Result<Option<BestFit>> {
    let is_best_fit = |text: &str| ["concat", "best_fit"].contains(&text).then_some(text == "best_fit");
    let overlong = options.read("overlong", "truncate, split or drop", named)?;
    match (
        options.read("packing", "concat or best_fit", is_best_fit)?,
        options.number("seq_len", 1)?,
    ) {
        (Some(true), Some(seq_len)) => Ok(Some(BestFit {
            seq_len,
            overlong: overlong.unwrap_or_default(),
        })),
        (Some(true), None) => Err(Error::usage("--packing best_fit needs --seq-len")),
        _ if overlong.is_some() => Err(Error::usage("--overlong goes with --packing best_fit")),
        _ => Ok(None),
    }
}
