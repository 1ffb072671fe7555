//! How the user wants token ids packed, padded or flattened. The client has checked that these go together.

use serde::Deserialize;
use shardfeed_manifest::{Overlong, Side};
use shardfeed_table::MADE_OF_TOKENS;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TextConfig {
    /// Set for best-fit packing.
    pub best_fit: Option<Overlong>,
    pub pads_tail: bool,
    pub padding: Option<PadTo>,
    pub pad_to_multiple_of: Option<u32>,
    pub padding_side: Option<Side>,
    pub pad_id: Option<u32>,
    pub padding_free: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PadTo {
    Longest,
    MaxLength,
}

impl TextConfig {
    /// Whether plain text gets itself as labels.
    pub(crate) fn makes_labels(&self) -> bool {
        self.best_fit.is_some() || self.pads_tail || self.padding_free
    }

    pub(crate) fn pads_or_flattens(&self) -> bool {
        self.padding.is_some() || self.makes_labels()
    }

    /// Whether a column of that name is made of the ids, and so is not read.
    pub(crate) fn makes(&self, column: &str) -> bool {
        match column {
            "labels" => self.makes_labels(),
            "token_type_ids" => self.padding.is_some(),
            _ => self.pads_or_flattens() && MADE_OF_TOKENS.contains(&column),
        }
    }
}
