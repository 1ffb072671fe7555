//! The options that a card gives for reading its files, which `datasets` passes to pandas and pyarrow.

use serde_yaml_ng::{Mapping, Value};
use shardfeed_manifest::{BadRows, Column, Quoting, Reading, SampleBy, some_of};

use crate::resolve::decisions::Decisions;

/// These choose the files, describe the config, or change only speed.
const IDLE: [&str; 17] = [
    "batch_size",
    "block_size",
    "chunksize",
    "config_name",
    "data_dir",
    "data_files",
    "default",
    "description",
    "engine",
    "float_precision",
    "header",
    "memory_map",
    "newlines_in_values",
    "on_mixed_types",
    "use_threads",
    "verbose",
    "version",
];

#[derive(Debug, Clone, Default)]
pub struct CardOptions {
    /// Its `encoding` is as the card spells it.
    pub reading: Reading,
    pub columns: Option<Vec<String>>,
    pub on_bad_row: Option<BadRows>,
    /// All the columns of the files, as a card or a preset declares them. A type may be empty.
    pub features: Option<Vec<Column>>,
    /// An Iceberg table's columns.
    pub table_schema: Vec<shardfeed_manifest::TableField>,
}

/// A number too, which a name such as `2019` is to YAML.
pub(super) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

pub(super) fn texts_of(value: &Value) -> Option<Vec<String>> {
    value.as_sequence().map_or_else(
        || Some(vec![text_of(value)?]),
        |values| values.iter().map(text_of).collect(),
    )
}

/// Python reads cards as YAML 1.1, which has more words for it.
fn flag_of(value: &Value) -> Option<bool> {
    match text_of(value)?.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

pub(super) fn is_true(value: &Value) -> bool {
    flag_of(value) == Some(true)
}

fn mark_of(value: &Value) -> Option<char> {
    match value.as_str()?.as_bytes() {
        [mark] if *mark != b'\n' => Some(char::from(*mark)),
        // To pandas it is a regular expression.
        br"\t" => Some('\t'),
        _ => None,
    }
}

impl CardOptions {
    pub(super) fn of(config: &Mapping, decisions: &Decisions) -> Self {
        let mut options = Self::default();
        let named = config.iter().filter_map(|(name, value)| Some((name.as_str()?, value)));
        let set = named.filter(|(name, value)| !value.is_null() && !IDLE.contains(name));
        let mut ignored: Vec<&str> = set
            .filter(|(name, value)| options.take(name, value).is_none())
            .map(|it| it.0)
            .collect();
        if config
            .get("header")
            .is_some_and(|header| options.take_header(header).is_none())
        {
            ignored.push("header");
        }
        if let Some(names) = some_of(ignored) {
            decisions.tell(format!(
                "the card sets {names}, which is not applied, so rows may differ from `datasets`'"
            ));
        }
        options
    }

    /// `None` if it cannot be honoured.
    fn take(&mut self, name: &str, value: &Value) -> Option<()> {
        let reading = &mut self.reading;
        match (name, text_of(value).unwrap_or_default().as_str()) {
            ("sep" | "delimiter", _) => reading.delimiter = Some(mark_of(value)?),
            ("quotechar", _) => reading.quote = Some(mark_of(value)?),
            ("quoting", "0" | "1") => reading.quoting = Some(Quoting::Minimal),
            ("quoting", "3") => reading.quoting = Some(Quoting::None),
            ("names" | "column_names", _) => reading.column_names = Some(texts_of(value)?),
            ("skiprows", _) => reading.skip_lines = Some(value.as_u64()?),
            ("encoding", name) => reading.encoding = Some(name.to_owned()),
            ("field", _) => reading.field = Some(text_of(value)?),
            ("sample_by", "line") => {}
            ("sample_by", "paragraph") => reading.sample_by = Some(SampleBy::Paragraph),
            ("sample_by", "document") => reading.sample_by = Some(SampleBy::Document),
            ("keep_linebreaks", _) => reading.keep_linebreaks = flag_of(value)?.then_some(true),
            ("columns" | "usecols", _) => {
                let names = value.as_sequence()?.iter().map(|name| name.as_str().map(str::to_owned));
                self.columns = Some(names.collect::<Option<_>>()?);
            }
            ("on_bad_lines", "skip" | "warn") => self.on_bad_row = Some(BadRows::Skip),
            // These say what is done anyway.
            ("on_bad_lines", "error") | ("encoding_errors", "strict") | ("decimal", ".") => {}
            ("keep_default_na" | "na_filter" | "index_col" | "skipinitialspace", _) if !flag_of(value)? => {}
            ("doublequote" | "skip_blank_lines", _) if flag_of(value)? => {}
            _ => return None,
        }
        Some(())
    }

    /// It counts from below `skiprows`, and `names` replace it, so it comes last.
    fn take_header(&mut self, header: &Value) -> Option<()> {
        let reading = &mut self.reading;
        if header.is_null() {
            reading.column_names.get_or_insert_default();
        } else if header.as_str() != Some("infer") {
            let above = header.as_u64()?.checked_add(reading.column_names.is_some().into())?;
            reading.skip_lines = Some(above.checked_add(reading.skip_lines.unwrap_or(0))?);
        }
        Some(())
    }
}
