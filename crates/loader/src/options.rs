//! What the user asked for.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub split: String,
    /// `None` is every column of the data.
    pub columns: Option<Vec<String>>,
    pub batch_size: u64,
    pub shuffle: bool,
    pub seed: u64,
    pub drop_last: bool,
    pub form: Form,
    pub transforms: BTreeMap<String, Vec<Transform>>,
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
#[serde(tag = "step")]
pub enum Transform {
    Normalize(Normalize),
}

/// `(x/255 − mean)/std`, with one value for all channels or one for each.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Normalize {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}
