//! What the user asked for.

use std::collections::BTreeMap;

use serde::Deserialize;
use shardfeed_image::{Decode, Step};
use shardfeed_order::Windowing;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub split: String,
    /// `None` is every column of the data.
    pub columns: Option<Vec<String>>,
    pub batch_size: u64,
    pub shuffle: bool,
    /// Narrows the shuffle.
    pub windowed: Option<Windowing>,
    pub mix: Option<Mix>,
    pub seed: u64,
    pub drop_last: bool,
    pub form: Form,
    pub transforms: BTreeMap<String, Transform>,
    pub seq_len: Option<u64>,
    pub position_ids: bool,
    pub index: bool,
    /// The consumer keeps every sample, so a batch holds only the samples' numbers.
    pub resident: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// Numbers and fixed-length lists of them are tensors; the rest are Arrow arrays.
    #[default]
    Tensors,
    /// As `Tensors`, but widening and normalising are left to a device.
    Narrow,
    Arrow,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Mix {
    /// One for each source.
    pub weights: Vec<f64>,
    pub epoch_size: Option<u64>,
}

/// A column's steps, in their order.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Transform {
    pub decode: Option<Decode>,
    pub steps: Vec<Step>,
    pub normalize: Option<Normalize>,
}

/// `(x/255 − mean)/std`, with one value for all channels or one for each.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Normalize {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}
