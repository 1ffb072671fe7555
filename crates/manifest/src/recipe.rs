//! How blobs become a table.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use crate::formats::FileFormat;
use crate::{BestFit, Choice, Digest, FileEntry, Padding, Reading, Task, Tuning};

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
    #[serde(flatten)]
    pub tuning: Tuning,
}

impl TokenizerRecipe {
    pub fn file(&self, name: &str) -> Option<&FileEntry> {
        self.files.iter().find(|file| file.name == name)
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
        if let Some(tokenizer) = &self.tokenizer {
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
        parts
    }

    /// Whether the table holds the column.
    pub fn keeps(&self, column: &str) -> bool {
        self.columns.as_ref().map_or(self.tokenizer.is_none(), |names| {
            names.iter().any(|name| name == column)
        })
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
        parts.extend(blobs.into_iter().map(|digest| format!("blob={digest}")));
        Digest::of_parts(parts)
    }

    /// Names the table instead of `key` where its rows are not release 1's.
    pub fn revised_key(key: Digest) -> Digest {
        Digest::of_parts(["revised", &key.to_string()])
    }
}
