//! How blobs become a table.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};

use crate::formats::FileFormat;
use crate::{BestFit, Choice, Digest, FileEntry, Layout, Padding, Reading, StoredIds, TableField, Task, Tuning};

/// Raise this when the same blob would decode to another table; older tables are then rebuilt.
const DECODER_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BadRows {
    Error,
    Skip,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenizerRecipe {
    /// The Hub name; absent for a tokenizer given as a path or an object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    pub files: Vec<FileEntry>,
    pub text_column: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eos_id: Option<u32>,
    /// Release 1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding: Option<Padding>,
    /// One more than its largest id. Release 1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vocab_size: Option<u64>,
    #[serde(flatten)]
    pub tuning: Tuning,
}

impl TokenizerRecipe {
    pub fn file(&self, name: &str) -> Option<&FileEntry> {
        self.files.iter().find(|file| file.name == name)
    }

    /// Refuses a file whose largest id is past the vocabulary.
    pub fn check_ids(&self, file: &str, largest_id: Option<u32>) -> Result<()> {
        let Some((id, size)) = largest_id
            .zip(self.vocab_size)
            .filter(|(id, size)| u64::from(*id) >= *size)
        else {
            return Ok(());
        };
        let name = self.name.as_ref().map(|name| format!(" `{name}`")).unwrap_or_default();
        Err(Error::unreadable(format!(
            "`{file}` holds the id {id}, which is past the vocabulary of the tokenizer{name}, with its {size} ids"
        ))
        .with_hint("give the tokenizer that made the ids, and check token_dtype if you gave one"))
    }
}

/// The columns that are stored as pixels, each with the most that its images' shorter side may be.
pub type ImageSizes = BTreeMap<String, NonZeroU16>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_format: Option<FileFormat>,
    /// Sorted; absent means all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_bad_row: Option<BadRows>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<TokenizerRecipe>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub image_size: ImageSizes,
    #[serde(flatten)]
    pub reading: Reading,
    #[serde(flatten)]
    pub choice: Choice,
    #[serde(flatten)]
    pub stored_ids: StoredIds,
    /// An Iceberg table's columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub table_schema: Vec<TableField>,
}

/// What a shard is read with besides the recipe.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ShardRecipe {
    /// A manifest has pinned what release 1's rules give.
    pub by_first_rules: bool,
    /// The keys and values of its `key=value` folders, which become columns.
    pub partitions: Vec<(String, String)>,
    /// No one type holds these columns in all of the split, so they are kept as JSON.
    pub mixed_columns: Vec<String>,
    /// Its split, if holdout shares the file out among several.
    pub side: Option<String>,
    /// Its sequences are to be counted too. That changes no table.
    pub best_fit: Option<BestFit>,
    /// Where it is a piece.
    pub layout: Option<Layout>,
}

impl Recipe {
    pub fn skips_bad_rows(&self) -> bool {
        self.on_bad_row == Some(BadRows::Skip)
    }

    /// Whether the tables hold token ids, made here or before.
    pub fn has_tokens(&self) -> bool {
        self.tokenizer.is_some() || self.is_pretokenised()
    }

    /// Whether the source holds the ids. A tokenizer then only tells the vocabulary and the padding.
    pub fn is_pretokenised(&self) -> bool {
        self.reading.token_column.is_some()
    }

    pub fn eos_id(&self) -> Option<u32> {
        self.stored_ids.eos_id.or_else(|| self.tokenizer.as_ref()?.eos_id)
    }

    pub fn max_length(&self) -> Option<u32> {
        let of_tokenizer = || self.tokenizer.as_ref()?.tuning.max_length;
        self.stored_ids.max_length.or_else(of_tokenizer)
    }

    pub fn task(&self) -> Option<Task> {
        self.tokenizer.as_ref()?.tuning.task
    }

    /// What decides the rows and their values. Loader state depends on it, so it never changes for an existing recipe.
    ///
    /// `reading` is apart: it may say just what would be guessed, and then the rows are release 1's.
    pub fn identity(&self) -> Vec<String> {
        let mut parts = Vec::new();
        parts.extend(self.file_format.map(|format| format!("format={}", format.name())));
        parts.extend(self.skips_bad_rows().then(|| "skip-bad-rows".to_owned()));
        if let Some(column) = &self.reading.token_column {
            parts.push(format!("ids={column}"));
            parts.extend(self.reading.token_dtype.map(|dtype| format!("dtype={}", dtype.name())));
            parts.extend(self.stored_ids.max_length.map(|most| format!("max_length={most}")));
        } else if let Some(tokenizer) = &self.tokenizer {
            parts.extend(
                tokenizer
                    .file("tokenizer.json")
                    .map(|file| format!("tokenizer={}", file.sha256)),
            );
            parts.push(format!("text={}", tokenizer.text_column));
            parts.extend(tokenizer.eos_id.map(|id| format!("eos={id}")));
            let tuning = tokenizer.tuning.entries().into_iter();
            parts.extend(tuning.map(|(name, value)| format!("{name}={value}")));
        }
        parts.extend(
            self.image_size
                .iter()
                .map(|(column, side)| format!("image_size={side}:{column}")),
        );
        parts.extend(self.choice.identity());
        parts.extend(
            self.table_schema
                .iter()
                .map(|field| format!("field={}", serde_json::json!(field))),
        );
        parts
    }

    /// Whether the table holds the column.
    pub fn keeps(&self, column: &str) -> bool {
        self.columns
            .as_ref()
            .map_or(!self.has_tokens(), |names| names.iter().any(|name| name == column))
    }

    /// Names the table that this recipe makes of a shard. Of the file's name only the format it suggests counts.
    pub fn table_key(&self, name: &str, shard: &ShardRecipe, blobs: impl IntoIterator<Item = Digest>) -> Digest {
        let mut parts = vec![format!("decoder={DECODER_VERSION}")];
        parts.extend(FileFormat::from_name(name).map(|format| format!("extension={}", format.name())));
        parts.extend(self.identity());
        parts.extend(self.reading.identity());
        parts.extend(self.columns.iter().flatten().map(|column| format!("column={column}")));
        parts.extend(
            shard
                .partitions
                .iter()
                .map(|(key, value)| format!("partition={key}={value}")),
        );
        parts.extend(shard.mixed_columns.iter().map(|column| format!("mixed={column}")));
        parts.extend(shard.side.iter().map(|split| format!("side={split}")));
        parts.extend(shard.layout.iter().map(Layout::identity));
        parts.extend(blobs.into_iter().map(|digest| format!("blob={digest}")));
        Digest::of_parts(parts)
    }

    /// Names the table instead of `key` where its rows are not release 1's.
    pub fn revised_key(key: Digest) -> Digest {
        Digest::of_parts(["revised", &key.to_string()])
    }
}
