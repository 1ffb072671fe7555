//! What a file is, where its bytes leave that open: the options that say it, and the rules that guess it.

use serde::{Deserialize, Serialize};

use crate::ids::TokenType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quoting {
    Minimal,
    None,
}

/// What a row of a text file is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SampleBy {
    Line,
    Paragraph,
    Document,
}

/// Each field has the name of its option.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// The name that the Encoding Standard gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// ASCII.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<char>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quoting: Option<Quoting>,
    /// ASCII. Only a card sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quote: Option<char>,
    /// There is no header. With no names, which only a card says, the columns are numbered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column_names: Option<Vec<String>>,
    /// Lines above the header, or above the rows if there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_lines: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_by: Option<SampleBy>,
    /// Only a card sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_linebreaks: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// Sorted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub json_columns: Option<Vec<String>>,
    /// The source is tokenised already. For a file of ids it is set whether or not it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_dtype: Option<TokenType>,
    /// In bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard_size: Option<u64>,
    /// The table that is joined to a media folder's files, less any credentials; or `none`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_column: Option<String>,
}

impl Reading {
    /// The options that are set, by name.
    pub fn entries(&self) -> serde_json::Map<String, serde_json::Value> {
        match serde_json::to_value(self) {
            Ok(serde_json::Value::Object(entries)) => entries,
            _ => serde_json::Map::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `other` fills in what is not set here.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        let mut entries = other.entries();
        entries.extend(self.entries());
        serde_json::from_value(entries.into()).unwrap_or_default()
    }

    pub(crate) fn identity(&self) -> impl Iterator<Item = String> {
        self.entries()
            .into_iter()
            // What was joined is in the packs, wherever the table lay.
            .filter(|(name, _)| name != "metadata" && name != "path_column")
            .map(|(name, value)| format!("{name}={value}"))
    }
}

/// The rules by which a shard's rows were read.
///
/// Release 1 misread some files. Its manifests, tables and states go on meaning what they meant, so its rules are kept,
/// and whatever comes out differently today is marked and keyed apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rules {
    /// Release 1's. Today's may give other rows.
    #[default]
    First,
    /// Today's, which agree with those.
    Either,
    /// Today's, and release 1's give other rows.
    Revised,
}

/// Something that was settled for the user, and the option that settles it otherwise.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub text: String,
    /// Anyone would expect it, so only `inspect` shows it.
    pub is_plain: bool,
}

impl Decision {
    pub fn unexpected(text: String) -> Self {
        Self { text, is_plain: false }
    }
}

/// "`a.csv`", or "`a.csv` and 2 more". `None` for no names.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const NAMED: usize = 3;
    let mut names = names.into_iter();
    let shown: Vec<String> = names
        .by_ref()
        .take(NAMED)
        .map(|name| format!("`{name:.200}`"))
        .collect();
    let more = Some(names.count())
        .filter(|more| *more > 0)
        .map(|more| format!(" and {more} more"));
    (!shown.is_empty()).then(|| shown.join(", ") + &more.unwrap_or_default())
}
