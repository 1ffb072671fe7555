//! Options as text. One table serves the command line, the environment, Python's keywords and the socket.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use shardfeed_error::{Error, Result};
use shardfeed_fetch::absolute_source;

#[derive(Debug, Clone, Copy)]
pub struct OptionInfo {
    /// As a Python keyword.
    pub name: &'static str,
    /// What the help calls its value. A switch has none.
    pub value: Option<&'static str>,
    pub repeats: bool,
    pub help: &'static str,
}

impl OptionInfo {
    pub const fn switch(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            value: None,
            repeats: false,
            help,
        }
    }

    pub const fn one(name: &'static str, value: &'static str, help: &'static str) -> Self {
        Self {
            name,
            value: Some(value),
            repeats: false,
            help,
        }
    }

    pub const fn many(name: &'static str, value: &'static str, help: &'static str) -> Self {
        Self {
            name,
            value: Some(value),
            repeats: true,
            help,
        }
    }

    pub fn flag(&self) -> String {
        flag_of(self.name)
    }

    pub fn variable(&self) -> String {
        variable_of(self.name)
    }
}

fn flag_of(name: &str) -> String {
    name.replace('_', "-")
}

fn variable_of(name: &str) -> String {
    format!("SHARDFEED_{}", name.to_ascii_uppercase())
}

pub const DATASET_OPTIONS: &[OptionInfo] = &[
    OptionInfo::many(
        "splits",
        "NAME[=GLOB]",
        "Take only this split, or make it of the files that match",
    ),
    OptionInfo::one("config", "NAME", "A configuration of a Hub dataset"),
    OptionInfo::one("max_shards", "N", "Take the first N shards of each split, by name"),
    OptionInfo::many(
        "mirror",
        "URL",
        "A base URL or folder to use instead of the source's own; tried in order",
    ),
    OptionInfo::one(
        "checksums",
        "FILE|URL",
        "sha256sum or md5sum lines that the files must match",
    ),
    OptionInfo::many("ignore", "PATTERN", "Leave out the files that match"),
    OptionInfo::switch(
        "copy",
        "Copy local files into the cache instead of reading them in place",
    ),
    OptionInfo::one(
        "file_format",
        "FORMAT",
        "json, parquet, arrow, csv, tsv, text, tar, images, idx, numpy, megatron, tokens or mds [default: by content]",
    ),
    OptionInfo::one(
        "encoding",
        "NAME",
        "What text, CSV and JSON are encoded in, such as windows-1250",
    ),
    OptionInfo::one(
        "delimiter",
        "CHAR",
        "What separates the cells of a CSV: a character, tab or space",
    ),
    OptionInfo::one(
        "quoting",
        "minimal|none",
        "Whether quotes in a CSV enclose cells, or are plain text",
    ),
    OptionInfo::many(
        "column_names",
        "NAME,…",
        "The CSV has no header, and these are its columns",
    ),
    OptionInfo::one(
        "skip_lines",
        "N",
        "Lines to pass over above a CSV's header, or above its rows if it has none",
    ),
    OptionInfo::one(
        "sample_by",
        "line|paragraph|document",
        "What a row of a text file is [default: line]",
    ),
    OptionInfo::one("field", "KEY", "The key of a JSON file that holds its rows"),
    OptionInfo::many(
        "json_columns",
        "NAME",
        "Give these columns' values exactly as they are written",
    ),
    OptionInfo::one(
        "metadata",
        "FILE|URL|none",
        "A table to join to a media folder's files [default: its metadata.csv]",
    ),
    OptionInfo::one(
        "path_column",
        "NAME",
        "That table's column of file names [default: file_name]",
    ),
    OptionInfo::many(
        "columns",
        "NAME",
        "Decode only these columns; with a tokenizer, keep them beside the ids",
    ),
    OptionInfo::one(
        "where",
        "SQL",
        "Keep only the rows that meet this condition, or all of several",
    ),
    OptionInfo::many(
        "holdout",
        "SPLIT=SHARE",
        "Carve a new split out of train, such as validation=0.05",
    ),
    OptionInfo::many(
        "holdout_key",
        "NAME",
        "Rows that agree in these columns stay on one side of the holdout",
    ),
    OptionInfo::one(
        "on_bad_row",
        "error|skip",
        "What to do with a row that cannot be parsed [default: error]",
    ),
    OptionInfo::one("tokenizer", "NAME|PATH", "Store token ids instead of text"),
    OptionInfo::one("text_column", "NAME", "The column to tokenise [default: text]"),
    OptionInfo::one(
        "text_pair",
        "NAME",
        "A second column, which is tokenised with it as a pair",
    ),
    OptionInfo::one(
        "token_column",
        "NAME",
        "The source is tokenised already, and this column holds the ids",
    ),
    OptionInfo::one(
        "token_dtype",
        "TYPE",
        "The type of bare token ids, such as uint16 or uint32",
    ),
    OptionInfo::one(
        "shard_size",
        "SIZE",
        "Cut token files into shards of about this size [default: 64MiB]",
    ),
    OptionInfo::one("eos_id", "ID", "The id that ends a document [default: the tokenizer's]"),
    OptionInfo::one("max_length", "N", "Cut each text to this many tokens"),
    OptionInfo::one(
        "task",
        "sft|preference",
        "The rows are chats or completions, and only some tokens carry loss",
    ),
    OptionInfo::one(
        "loss_on",
        "assistant|last|all",
        "The turns that carry loss [default: assistant]",
    ),
    OptionInfo::one(
        "chat_template",
        "FILE|TEXT",
        "A Jinja template to use instead of the tokenizer's",
    ),
    OptionInfo::one(
        "chat_template_kwargs",
        "JSON",
        "The template's variables, such as {\"enable_thinking\": false}",
    ),
    OptionInfo::one("seq_len", "N", "The length of the sequences that a Loader will pack"),
    OptionInfo::one(
        "packing",
        "concat|best_fit",
        "With best_fit, count each file's sequences too",
    ),
    OptionInfo::one(
        "overlong",
        "truncate|split|drop",
        "What best_fit does with a longer document [default: truncate]",
    ),
    OptionInfo::many(
        "image_size",
        "COLUMN=N",
        "Store a column's images as pixels, with the shorter side at most N",
    ),
];

pub const CACHE_OPTIONS: &[OptionInfo] = &[
    OptionInfo::one("cache_dir", "DIR", "The cache [default: $XDG_CACHE_HOME/shardfeed]"),
    OptionInfo::one(
        "cache_limit",
        "SIZE",
        "Evict what was least recently used to stay under this, such as 200GB",
    ),
    OptionInfo::one("table_dir", "DIR|memory", "Keep tables here instead of in the cache"),
    OptionInfo::switch("offline", "Never touch the network"),
    OptionInfo::one("retries", "N", "Further tries after a download fails [default: 5]"),
    OptionInfo::one(
        "idle_timeout",
        "TIME",
        "Give up on a connection that is silent for this long [default: 20s]",
    ),
    OptionInfo::one("connections", "N", "The most connections at once [default: 16]"),
    OptionInfo::one(
        "bandwidth",
        "SIZE",
        "The most bytes a second from the network, such as 100MB",
    ),
];

pub(crate) const RANK_OPTIONS: &[OptionInfo] = &[OptionInfo::one(
    "socket_timeout",
    "TIME",
    "How long a Loader waits for a daemon that is not there",
)];

pub(crate) fn loader_options() -> impl Iterator<Item = &'static OptionInfo> {
    DATASET_OPTIONS.iter().chain(CACHE_OPTIONS).chain(RANK_OPTIONS)
}

/// The options that a Loader takes as keywords.
pub fn keywords() -> impl Iterator<Item = &'static str> {
    loader_options().map(|option| option.name)
}

/// `SHARDFEED_SOURCE`, one source a line.
pub fn environment_sources() -> Vec<String> {
    read_variable("SHARDFEED_SOURCE", true)
}

fn read_variable(name: &str, repeats: bool) -> Vec<String> {
    let text = std::env::var_os(name)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let values = if repeats {
        text.lines().collect()
    } else {
        vec![text.as_str()]
    };
    let keeps_blanks = matches!(name, "SHARDFEED_DELIMITER" | "SHARDFEED_CHAT_TEMPLATE");
    values
        .into_iter()
        .map(|value| if keeps_blanks { value } else { value.trim() })
        .filter(|value| !value.is_empty())
        .map(str::to_owned)
        .collect()
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Options(BTreeMap<String, Vec<String>>);

impl Options {
    /// Refuses a name that a Loader does not take.
    pub fn from_keywords(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in pairs {
            let Some(info) = loader_options().find(|option| option.name == name) else {
                let known = keywords().collect::<Vec<_>>().join(", ");
                return Err(Error::usage(format!("there is no option `{name:.80}`")).with_hint(format!("use {known}")));
            };
            // Python says a pair as a list of two.
            if name == "text_column" && options.has(&name) {
                if options.has("text_pair") {
                    return Err(Error::usage("text_column takes one column, or a pair"));
                }
                options.push("text_pair", value);
                continue;
            }
            if !info.repeats && options.has(&name) {
                return Err(Error::usage(format!("`{name}` takes one value")));
            }
            options.push(&name, value);
        }
        Ok(options)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        self.0
            .iter()
            .flat_map(|(name, values)| values.iter().map(|value| (name.clone(), value.clone())))
    }

    /// An empty value means unset.
    pub fn push(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.0.entry(name.to_owned()).or_default().push(value);
        }
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub(crate) fn make_paths_absolute(&mut self) {
        let names = ["mirror", "checksums", "tokenizer", "metadata"];
        for value in self
            .0
            .iter_mut()
            .filter(|(name, _)| names.contains(&name.as_str()))
            .flat_map(|(_, values)| values)
        {
            if let Some(path) = std::path::absolute(&value).ok().filter(|path| path.exists()) {
                *value = path.to_string_lossy().into_owned();
            }
        }
    }

    /// Takes from `other` whichever of `table`'s options are not set here.
    pub(crate) fn inherit(&mut self, other: &Self, table: &[OptionInfo]) {
        for option in table.iter().filter(|option| other.has(option.name)) {
            self.0
                .entry(option.name.to_owned())
                .or_insert_with(|| other.all(option.name).to_vec());
        }
    }

    pub fn fill_from_environment(&mut self, table: &[OptionInfo]) {
        self.inherit(&Self::of_environment(table), table);
    }

    fn of_environment(table: &[OptionInfo]) -> Self {
        let values = table.iter().map(|option| {
            (
                option.name.to_owned(),
                read_variable(&option.variable(), option.repeats),
            )
        });
        Self(values.filter(|(_, values)| !values.is_empty()).collect())
    }

    /// Settles the sources. The environment's dataset options describe `SHARDFEED_SOURCE`, and apply to it alone.
    pub fn adopt_sources(&mut self, given: Vec<String>) -> Vec<String> {
        let named = environment_sources();
        let absolute = |sources: &[String]| sources.iter().map(|source| absolute_source(source)).collect::<Vec<_>>();
        if given.is_empty() || absolute(&given) == absolute(&named) {
            self.fill_from_environment(DATASET_OPTIONS);
            return named;
        }
        let unused = Self::of_environment(DATASET_OPTIONS);
        for option in DATASET_OPTIONS
            .iter()
            .filter(|option| unused.has(option.name) && !self.has(option.name))
        {
            if named.is_empty() {
                tracing::warn!(
                    "{} is ignored: it applies only to a source named by SHARDFEED_SOURCE",
                    option.variable()
                );
            }
        }
        given
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).last().map(String::as_str)
    }

    /// `~/` is the home folder, for no shell has seen a keyword or a pod's variable.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let text = self.text(name)?;
        Some(
            text.strip_prefix("~/")
                .and_then(|rest| Some(std::env::home_dir()?.join(rest)))
                .unwrap_or(text.into()),
        )
    }

    /// Reads a value with `parse`, and says what was `expected` where that fails.
    pub fn read<T>(&self, name: &str, expected: impl Display, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let refuse = |text: &str| {
            let flag = flag_of(name);
            let variable = variable_of(name);
            Error::usage(format!(
                "`{:.80}` is not a value for --{flag} ({variable})",
                text.escape_debug().to_string()
            ))
            .with_hint(format!("give {expected}"))
        };
        self.text(name)
            .map(|text| parse(text).ok_or_else(|| refuse(text)))
            .transpose()
    }

    pub fn switch(&self, name: &str) -> Result<bool> {
        let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Some(true),
            "0" | "false" | "no" | "off" => Some(false),
            _ => None,
        };
        Ok(self.read(name, "1 or 0", parse)?.unwrap_or(false))
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, name: &str, least: T) -> Result<Option<T>> {
        self.read(name, format_args!("a whole number, {least} or more"), |text| {
            text.parse().ok().filter(|n| *n >= least)
        })
    }

    pub fn size(&self, name: &str) -> Result<Option<u64>> {
        let parse = |text: &str| Some(text.trim_end_matches("/s").parse::<bytesize::ByteSize>().ok()?.as_u64());
        self.read(name, "a size, such as 500MB or 2TiB", parse)
    }

    /// A bare number counts seconds.
    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
        let parse = |text: &str| match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok(),
        };
        self.read(name, "a time, such as 500ms, 20s or 10m", |text| {
            Some(parse(text)?.min(LONGEST))
        })
    }
}

/// `None` for no names.
pub(crate) fn sorted(names: impl Iterator<Item = String>) -> Option<Vec<String>> {
    let names: std::collections::BTreeSet<String> = names.collect();
    (!names.is_empty()).then(|| names.into_iter().collect())
}
