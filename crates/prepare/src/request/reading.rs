//! The options that say what a file is, which a manifest or a daemon pins.

use shardfeed_decode::encoding_named;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Quoting, Reading, SampleBy};

use super::options::{Options, sorted};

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
        ..Reading::default()
    })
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
    let Some((name, value)) = asked
        .entries()
        .into_iter()
        .find(|(name, value)| pinned.get(name) != Some(value))
    else {
        return Ok(());
    };
    let theirs = pinned.get(&name).map_or_else(|| "none".to_owned(), ToString::to_string);
    Err(
        Error::usage(format!("{name} is {value} here, and {holder} has {theirs}")).with_hint(format!(
            "leave it out, or prefetch or serve the source itself with --{}",
            name.replace('_', "-")
        )),
    )
}

/// Takes the options out if they repeat what is pinned, and refuses them otherwise.
pub(crate) fn drop_restated(options: &mut Options, pinned: &Reading, holder: &str) -> Result<()> {
    let asked = parse(options)?;
    require_same(&asked, pinned, holder)?;
    asked.entries().keys().for_each(|name| options.remove(name));
    Ok(())
}
