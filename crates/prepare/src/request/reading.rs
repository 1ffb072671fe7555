//! The options that say what a file is, which a manifest or a daemon pins.

use std::path::Path;

use shardfeed_decode::encoding_named;
use shardfeed_error::{Error, Result};
use shardfeed_fetch::{MediaOptions, absolute_source, redact};
use shardfeed_manifest::{FileFormat, Quoting, Reading, Recipe, SampleBy, StoredIds, TokenType};

use super::options::{Options, sorted};
use super::restated::require_same_value;

const AN_ENCODING: &str = "an encoding's name, such as utf-8, windows-1250, shift_jis or utf-16le";

pub(crate) fn parse(options: &Options) -> Result<Reading> {
    let json_columns = options.all("json_columns").iter().flat_map(|names| names.split(','));
    Ok(Reading {
        encoding: options
            .read("encoding", AN_ENCODING, encoding_named)?
            .map(str::to_owned),
        delimiter: options.read("delimiter", "one ASCII character, `tab` or `space`", delimiter_named)?,
        quoting: options.read("quoting", "minimal or none", quoting_named)?,
        column_names: column_names(options.all("column_names"))?,
        skip_lines: options.number("skip_lines", 0)?,
        sample_by: options.read("sample_by", "line, paragraph or document", sample_named)?,
        field: options.text("field").map(str::to_owned),
        json_columns: sorted(json_columns.map(str::to_owned)),
        token_column: options.text("token_column").map(str::to_owned),
        token_dtype: options.read("token_dtype", "an integer type, such as uint16 or uint32", type_named)?,
        shard_size: shard_size(options)?,
        metadata: metadata(options).map(|given| redact(&given)),
        path_column: options.text("path_column").map(str::to_owned),
        ..Reading::default()
    })
}

/// A file that is here gets its whole path. Any other name may be one in the source.
pub(super) fn metadata(options: &Options) -> Option<String> {
    let given = options.text("metadata")?;
    let whole = absolute_source(given);
    let is_here = given != MediaOptions::NONE && Path::new(&whole).is_file();
    Some(if is_here { whole } else { given.to_owned() })
}

fn type_named(text: &str) -> Option<TokenType> {
    serde_json::from_value(text.to_ascii_lowercase().into()).ok()
}

fn shard_size(options: &Options) -> Result<Option<u64>> {
    match options.size("shard_size")? {
        Some(0) => Err(Error::usage("shard_size must be more than 0").with_hint("give a size, such as 256MiB")),
        size => Ok(size),
    }
}

fn delimiter_named(text: &str) -> Option<char> {
    match text.as_bytes() {
        b"tab" | br"\t" => Some('\t'),
        b"space" => Some(' '),
        [mark] if !b"\r\n\"".contains(mark) => Some(char::from(*mark)),
        _ => None,
    }
}

fn quoting_named(text: &str) -> Option<Quoting> {
    // The numbers are those of Python's `csv.QUOTE_MINIMAL` and `csv.QUOTE_NONE`.
    match text.to_ascii_lowercase().as_str() {
        "minimal" | "0" => Some(Quoting::Minimal),
        "none" | "3" => Some(Quoting::None),
        _ => None,
    }
}

fn sample_named(text: &str) -> Option<SampleBy> {
    match text.to_ascii_lowercase().as_str() {
        "line" => Some(SampleBy::Line),
        "paragraph" => Some(SampleBy::Paragraph),
        "document" => Some(SampleBy::Document),
        _ => None,
    }
}

/// One value is a list with commas. Of several, each is a name as it stands.
fn column_names(values: &[String]) -> Result<Option<Vec<String>>> {
    let names: Vec<String> = match values {
        [] => return Ok(None),
        [list] => list.split(',').map(str::to_owned).collect(),
        names => names.to_vec(),
    };
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| name.is_empty() || !seen.insert(*name)) {
        Some(name) if name.is_empty() => Err(Error::usage("column_names has an empty name")),
        Some(name) => Err(Error::usage(format!("column_names has `{name:.80}` twice"))),
        None => Ok(Some(names)),
    }
}

/// What is `asked` for, and a card's options where it is silent.
pub(crate) fn with_card(asked: &Reading, card: &Reading) -> Result<Reading> {
    let mut reading = asked.or(card);
    if let Some(label) = &reading.encoding {
        let name = encoding_named(label).ok_or_else(|| {
            Error::unreadable(format!("the card's encoding `{label:.80}` is not known"))
                .with_hint(format!("give --encoding {AN_ENCODING}"))
        })?;
        reading.encoding = Some(name.to_owned());
    }
    Ok(reading)
}

/// What is `asked` for may only repeat what `holder` has pinned.
pub(crate) fn require_same(asked: &Reading, pinned: &Reading, holder: &str) -> Result<()> {
    let pinned = pinned.entries();
    let is_same = |(name, value)| require_same_value(name, [Some(value), pinned.get(name)], holder);
    asked
        .entries()
        .iter()
        .map(|(name, value)| (name.as_str(), value))
        .try_for_each(is_same)
}

/// Takes the options out if they repeat what is pinned, and refuses them otherwise.
pub(crate) fn drop_restated(options: &mut Options, pinned: &Reading, holder: &str) -> Result<()> {
    let asked = parse(options)?;
    require_same(&asked, pinned, holder)?;
    asked.entries().keys().for_each(|name| options.remove(name));
    Ok(())
}

/// A manifest's pieces are of its own format, and its plain files of none that has pieces.
pub(crate) fn require_same_format(asked: Option<FileFormat>, pinned: Option<FileFormat>, holder: &str) -> Result<()> {
    let has_pieces = asked.into_iter().chain(pinned).any(FileFormat::has_pieces);
    let names = [asked.filter(|_| has_pieces), pinned].map(|format| format.map(FileFormat::name));
    require_same_value("file_format", names, holder)
}

/// As [`drop_restated`], for the other options of pieces and of stored ids.
pub(crate) fn drop_restated_of_ids(options: &mut Options, pinned: &Recipe, holder: &str) -> Result<()> {
    let format = options.text("file_format").map(str::parse).transpose()?;
    require_same_format(format, pinned.file_format, holder)?;
    if pinned.file_format.is_some_and(FileFormat::has_pieces) {
        options.remove("file_format");
    }
    if !pinned.is_pretokenised() {
        return Ok(());
    }
    let StoredIds { eos_id, max_length } = pinned.stored_ids;
    require_same_value("max_length", [options.number("max_length", 1)?, max_length], holder)?;
    options.remove("max_length");
    // It is for the other sources of a Mix.
    options.remove("text_column");
    if eos_id.is_some() {
        require_same_value("eos_id", [options.number("eos_id", 0)?, eos_id], holder)?;
        options.remove("eos_id");
    }
    Ok(())
}
