//! Reads a mix file's TOML. `docs/mixtures.md` describes it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use shardfeed_error::{Error, Result};
use shardfeed_fetch::absolute_source;
use shardfeed_manifest::{Extent, Manifest, MixPlan, Phase};
use toml::{Table, Value};

use super::options::{DATASET_OPTIONS, Options};
use super::spec::DatasetSpec;
use super::tuning::read_chat_template;

const KIND: &str = "shardfeed-mix";
const MAX_BYTES: usize = 16 << 20;
/// The options whose values may be files beside the mix file.
const PATH_OPTIONS: [&str; 5] = ["tokenizer", "mirror", "checksums", "metadata", "chat_template"];
/// A Loader packs all of its sources alike.
const PACKING_OPTIONS: [&str; 3] = ["seq_len", "packing", "overlong"];
/// Where a source has the first for itself, the shared value of the second was not meant for it.
const COMPANIONS: [(&str, &str); 2] = [("tokenizer", "eos_id"), ("text_column", "text_pair")];

/// One source of a mix file.
#[derive(Clone, Default)]
pub(crate) struct Member {
    pub sources: Vec<String>,
    /// Stands in for the sources.
    pub manifest: Option<Manifest>,
    /// With any slice.
    pub split: Option<String>,
    /// With those for all sources.
    pub options: Options,
    /// The names of the options that it has for itself.
    pub own_options: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(rename = "kind")]
    _kind: String,
    epoch_size: Option<Whole>,
    #[serde(default)]
    options: Table,
    #[serde(default)]
    sources: Vec<WrittenSource>,
    #[serde(default)]
    phases: Vec<WrittenPhase>,
}

#[derive(Deserialize)]
struct WrittenSource {
    name: Option<String>,
    source: Value,
    weight: Option<f64>,
    split: Option<String>,
    max_passes: Option<Whole>,
    #[serde(flatten)]
    options: Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPhase {
    weights: BTreeMap<String, f64>,
    at: Option<Whole>,
    at_tokens: Option<Whole>,
    ramp: Option<Whole>,
    ramp_tokens: Option<Whole>,
}

/// It may be written as `9e12`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Whole(u64);

impl TryFrom<Value> for Whole {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Integer(number @ 0..) => Ok(Self(number as u64)),
            Value::Float(number) if number >= 0.0 && number.fract() == 0.0 => Ok(Self(number as u64)),
            _ => Err("expected a whole number, 0 or more"),
        }
    }
}

pub(super) fn has_kind(head: &[u8]) -> bool {
    let is_kind = |line: &[u8]| {
        let line = std::str::from_utf8(line).ok().filter(|line| line.contains(KIND));
        let table = line.and_then(|line| line.trim().parse::<Table>().ok());
        table.is_some_and(|table| table.get("kind").and_then(Value::as_str) == Some(KIND))
    };
    head.split(|byte| *byte == b'\n').any(is_kind)
}

pub(super) fn parse(text: &[u8], location: &str) -> Result<(MixPlan, Vec<Member>)> {
    if text.len() > MAX_BYTES {
        return Err(Error::usage(format!(
            "a mix file may have at most {} MiB",
            MAX_BYTES >> 20
        )));
    }
    // The parser's own message quotes the line, which may hold a secret.
    let written: Written = toml::from_slice(text).map_err(|cause| {
        let before = &text[..cause.span().map_or(0, |span| span.start.min(text.len()))];
        let line = before.split(|byte| *byte == b'\n').count();
        Error::usage(format!(
            "line {line}: {}",
            shardfeed_fetch::redact(cause.message().trim())
        ))
        .with_hint("a mix file is TOML, with [options], [[sources]] and [[phases]]")
    })?;
    if !(1..=MixPlan::MAX_SOURCES).contains(&written.sources.len()) {
        return Err(Error::usage(format!(
            "a mix file has from 1 to {} [[sources]]",
            MixPlan::MAX_SOURCES
        )));
    }
    let names: Vec<String> = written.sources.iter().map(WrittenSource::name).collect::<Result<_>>()?;
    let (mut plan, order) = plan_of(&written, &names)?;
    plan.names = order.iter().map(|at| names[*at].clone()).collect();
    let member = |at: &usize| {
        let member = written.sources[*at].member(&written.options, location);
        member.map_err(|error| error.within(format_args!("the source `{}`", names[*at])))
    };
    Ok((plan, order.iter().map(member).collect::<Result<_>>()?))
}

/// With the places in the file of the sources, in the order of their first weights.
fn plan_of(written: &Written, names: &[String]) -> Result<(MixPlan, Vec<usize>)> {
    let mut places = BTreeMap::new();
    if let Some((name, _)) = names
        .iter()
        .zip(0..)
        .find(|(name, at)| places.insert(*name, *at).is_some())
    {
        return Err(Error::usage(format!("two sources are called `{name}`")).with_hint("give each a name of its own"));
    }
    let mut order: Vec<usize> = Vec::new();
    let mut numbered =
        |weights: BTreeMap<usize, f64>| {
            if let Some((at, weight)) = weights
                .iter()
                .find(|(_, weight)| !(0.0..f64::INFINITY).contains(*weight))
            {
                return Err(Error::usage(format!("the weight of `{}` is {weight}", names[*at]))
                    .with_hint("give a positive number"));
            }
            if !weights.values().any(|weight| *weight > 0.0) {
                return Err(Error::usage("no source has a weight in one of the phases")
                    .with_hint("add `weight = 1` to a source"));
            }
            let joining: Vec<usize> = weights
                .keys()
                .filter(|at| weights[at] > 0.0 && !order.contains(at))
                .copied()
                .collect();
            order.extend(joining);
            Ok(order.iter().map(|at| weights.get(at).copied().unwrap_or(0.0)).collect())
        };
    let first = written.sources.iter().enumerate();
    let mut plan = MixPlan {
        weights: numbered(first.filter_map(|(at, source)| Some((at, source.weight?))).collect())?,
        epoch_size: positive("epoch_size", written.epoch_size)?,
        ..MixPlan::default()
    };
    for phase in &written.phases {
        let place = |(name, weight): (&String, &f64)| match places.get(name) {
            Some(at) => Ok((*at, *weight)),
            None => Err(Error::usage(format!(
                "a phase gives a weight to `{:.200}`, and the sources are: {:.2000}",
                shardfeed_fetch::redact(name),
                names.join(", ")
            ))),
        };
        plan.phases.push(Phase {
            weights: numbered(phase.weights.iter().map(place).collect::<Result<_>>()?)?,
            at: extent("at", phase.at, phase.at_tokens)?
                .ok_or_else(|| Error::usage("a phase needs `at` or `at_tokens`"))?,
            ramp: extent("ramp", phase.ramp, phase.ramp_tokens)?.unwrap_or(Extent::Samples(0)),
        });
    }
    if let Some(unused) = (0..names.len()).find(|at| !order.contains(at)) {
        return Err(
            Error::usage(format!("the source `{}` has no weight in any phase", names[unused]))
                .with_hint("give it one, or take it out"),
        );
    }
    let max_passes = |at: &usize| positive("max_passes", written.sources[*at].max_passes);
    plan.max_passes = order.iter().map(max_passes).collect::<Result<_>>()?;
    Ok((plan, order))
}

fn positive(name: &str, given: Option<Whole>) -> Result<Option<u64>> {
    match given {
        Some(Whole(number)) if !(1..=1 << 62).contains(&number) => {
            Err(Error::usage(format!("{name} must be from 1 to 2^62")))
        }
        _ => Ok(given.map(|Whole(number)| number)),
    }
}

fn extent(name: &str, samples: Option<Whole>, tokens: Option<Whole>) -> Result<Option<Extent>> {
    match (samples, tokens) {
        (Some(_), Some(_)) => Err(Error::usage(format!("a phase has both `{name}` and `{name}_tokens`"))),
        (Some(Whole(samples)), None) => Ok(Some(Extent::Samples(samples))),
        (None, tokens) => Ok(tokens.map(|Whole(tokens)| Extent::Tokens(tokens))),
    }
}

impl WrittenSource {
    fn sources(&self) -> Result<Vec<&str>> {
        let each = self
            .source
            .as_array()
            .map_or(std::slice::from_ref(&self.source), Vec::as_slice);
        let texts: Option<Vec<&str>> = each.iter().map(|it| it.as_str().filter(|it| !it.is_empty())).collect();
        texts
            .filter(|texts| !texts.is_empty())
            .ok_or_else(|| Error::usage("`source` must be text, or a list of files or URLs"))
    }

    fn name(&self) -> Result<String> {
        let first = self.sources()?[0];
        Ok(self.name.clone().unwrap_or_else(|| shardfeed_fetch::redact(first)))
    }

    fn own_options(&self) -> Result<Vec<String>> {
        let has = |name: &str| self.options.contains_key(name);
        if let Some(name) = PACKING_OPTIONS.into_iter().find(|name| has(name)) {
            return Err(
                Error::usage(format!("`{name}` is for all sources together")).with_hint("give it to the Loader")
            );
        }
        let companions = COMPANIONS.into_iter().filter(|(own, other)| has(own) && !has(other));
        let companions = companions.map(|(_, other)| other.to_owned());
        Ok(self.options.keys().cloned().chain(companions).collect())
    }

    fn member(&self, common: &Table, location: &str) -> Result<Member> {
        let own_options = self.own_options()?;
        let mut given = common.clone();
        given.retain(|name, _| own_options.iter().all(|own| own != name));
        given.extend(self.options.clone());
        let mut pairs = Vec::new();
        for (name, value) in &given {
            if DATASET_OPTIONS.iter().all(|option| option.name != name) {
                let known: Vec<&str> = DATASET_OPTIONS.iter().map(|option| option.name).collect();
                return Err(
                    Error::usage(format!("there is no option `{name:.80}`")).with_hint(format!(
                        "use name, source, weight, split, max_passes, {}",
                        known.join(", ")
                    )),
                );
            }
            for text in spelled(name, value)? {
                let is_path = PATH_OPTIONS.contains(&name.as_str());
                let text = if is_path {
                    file_beside(location, name, text)?
                } else {
                    text
                };
                pairs.push((name.clone(), text));
            }
        }
        let mut options = Options::from_keywords(pairs)?;
        read_chat_template(&mut options)?;
        DatasetSpec::parse(Vec::new(), &options)?;
        Ok(Member {
            sources: self
                .sources()?
                .into_iter()
                .map(|source| beside(location, source))
                .collect::<Result<_>>()?,
            manifest: None,
            split: self.split.clone(),
            options,
            own_options,
        })
    }
}

/// As the command line would have it.
fn spelled(name: &str, value: &Value) -> Result<Vec<String>> {
    let plain = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => Err(Error::usage(format!("`{name}` cannot hold a {}", value.type_str()))),
    };
    match value {
        Value::Table(table) if name == "chat_template_kwargs" => Ok(vec![serde_json::json!(table).to_string()]),
        Value::Table(table) => table
            .iter()
            .map(|(key, value)| Ok(format!("{key}={}", plain(value)?)))
            .collect(),
        Value::Array(values) => values.iter().map(plain).collect(),
        value => Ok(vec![plain(value)?]),
    }
}

fn is_local(source: &str) -> bool {
    absolute_source(source).starts_with('/')
}

/// A mix file from elsewhere must not have this machine's files read, or sent on.
fn local_from_afar() -> Error {
    Error::usage("a mix file that is not a local file may name none").with_hint("copy it to this machine")
}

fn beside(location: &str, source: &str) -> Result<String> {
    let folder = location
        .split('?')
        .next()
        .and_then(|path| path.rsplit_once('/'))
        .unwrap_or_default()
        .0;
    let is_rooted = source.starts_with('/') || source.starts_with("~/") || source.starts_with("file:");
    match (is_rooted, is_local(location)) {
        (true, false) => Err(local_from_afar()),
        (true, true) => Ok(absolute_source(source)),
        _ if !is_local(source) => Ok(source.to_owned()),
        (false, true) => Ok(absolute_source(
            &Path::new(location).with_file_name(source).to_string_lossy(),
        )),
        (false, false) => Ok(format!("{folder}/{}", source.trim_start_matches("./"))),
    }
}

/// What is not a file there is a name, a URL or a template's text.
fn file_beside(location: &str, option: &str, value: String) -> Result<String> {
    let is_path = matches!(option, "mirror" | "checksums") || option == "tokenizer" && value.starts_with("./");
    if !is_local(location) && is_path {
        return beside(location, &value);
    }
    if !is_local(location) {
        let is_here = Path::new(&absolute_source(&value)).exists() || value.starts_with("file:");
        return if is_here { Err(local_from_afar()) } else { Ok(value) };
    }
    let path = beside(location, &value)?;
    Ok(if Path::new(&path).exists() { path } else { value })
}
