//! How rows are tokenised for fine-tuning, and how their tokenizer makes batches.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Sft,
    Preference,
}

impl Task {
    /// What goes before the names of the columns of each text that a row gives.
    pub fn prefixes(task: Option<Self>) -> &'static [&'static str] {
        match task {
            Some(Self::Preference) => &["chosen_", "rejected_"],
            Some(Self::Sft) | None => &[""],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LossOn {
    Assistant,
    Last,
    All,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Left,
    #[default]
    Right,
}

/// Up to `chat_template_kwargs`, the fields are options. The tokenizer's config fills in the rest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// The second of two text columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text_pair: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_length: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss_on: Option<LossOn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_template: Option<String>,
    /// Sorted by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_template_kwargs: Option<Map<String, Value>>,
    /// For rows that have tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_use_template: Option<String>,
    /// `bos_token` and its kin, which a template may print.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub special_tokens: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncation_side: Option<Side>,
}

impl Tuning {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The fields that are set, by name.
    pub fn entries(&self) -> Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(entries)) => entries,
            _ => Map::new(),
        }
    }
}

/// What the tokenizer's config says of a padded batch. It changes no table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Padding {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    pub side: Side,
    pub token_type_ids: bool,
}

/// What becomes of a document that is longer than a sequence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overlong {
    #[default]
    Truncate,
    Split,
    Drop,
}

impl Overlong {
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncate => "truncate",
            Self::Split => "split",
            Self::Drop => "drop",
        }
    }
}

/// A packing of whole documents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BestFit {
    pub seq_len: u32,
    pub overlong: Overlong,
}

/// What a [`BestFit`] makes of a shard.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fitted {
    pub sequences: u64,
    /// The documents that are longer than a sequence.
    pub overlong: u64,
    /// Those of them that are left out, because what fits carries no loss.
    pub without_loss: u64,
}

/// What `max_length` has cut off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Truncated {
    pub cut: Amount,
    /// Before it did.
    pub all: Amount,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub texts: u64,
    pub tokens: u64,
}

impl Amount {
    pub fn add(&mut self, texts: u64, tokens: u64) {
        self.texts += texts;
        self.tokens += tokens;
    }
}
