//! What the user asked for.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_feed::Scope;
use shardfeed_image::{Decode, Erasing, ImageStep};
use shardfeed_manifest::{MixOutline, MixPlan, Recipe, RowSlice};
use shardfeed_order::OrderConfig;
use shardfeed_table::{is_made, token_columns};

use crate::batch::Dtype;
use crate::companions::{broken_flag, length_of};
use crate::text_config::TextConfig;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoaderConfig {
    /// With its slice, if it has one.
    pub split: String,
    /// Each source's, where it has one of its own.
    pub own_splits: Vec<Option<String>>,
    /// The batch's columns, of which some may be made by a transform. `None` is every column of the data.
    pub columns: Option<Vec<String>>,
    pub batch_size: u64,
    pub order: OrderConfig,
    pub drop_last: bool,
    pub form: Form,
    /// By the name of the batch's column.
    pub transforms: Vec<(String, Transform)>,
    /// Images have the channels of each pixel side by side.
    pub channels_last: bool,
    pub seq_len: Option<u64>,
    pub text: TextConfig,
    pub position_ids: bool,
    pub index: bool,
    /// The consumer keeps every sample, so a batch holds only the samples' numbers.
    pub resident: bool,
    /// The consumer asks for samples by number, and takes each by itself.
    pub random_access: bool,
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

impl LoaderConfig {
    /// Refuses the options that do not go together.
    pub fn check(&self) -> Result<()> {
        if self.random_access && self.order.mix.is_some() {
            return Err(Error::usage("a Mix is an order, and a Dataset has none")
                .with_hint("give it to a Loader, or use ConcatDataset"));
        }
        if self.resident && (self.order.mix.is_some() || self.order.streamed.is_some()) {
            return Err(Error::usage(
                "resident=True keeps all of one source on the device, so it goes with neither a Mix nor Streamed",
            ));
        }
        self.order.check()
    }

    /// Takes in what the source says, if it is a mix file.
    pub(crate) fn with_mix_file(mut self, outline: Option<MixOutline>) -> Result<Self> {
        if let Some(MixOutline { plan, splits }) = outline {
            if self.order.mix.is_some() {
                return Err(MixPlan::nested());
            }
            self.split = self.split_of(0).to_owned();
            self.own_splits = splits;
            self.order.mix = Some(plan);
        }
        Ok(self)
    }

    /// With its slice.
    pub fn split_of(&self, source: usize) -> &str {
        self.own_splits
            .get(source)
            .and_then(Option::as_deref)
            .unwrap_or(&self.split)
    }

    pub(crate) fn slice_of(&self, source: usize) -> Result<Option<RowSlice>> {
        Ok(RowSlice::parse(self.split_of(source))?.1)
    }

    /// Whether what is delivered is counted source by source.
    pub(crate) fn tallies_sources(&self) -> bool {
        self.order.mix.is_some() || self.order.streamed.is_some()
    }

    pub fn scope(&self) -> Scope {
        if self.resident || self.random_access {
            Scope::All
        } else {
            self.order.scope()
        }
    }

    /// Whether a batch is for a language model as it is, and so has ids and what goes with them, listed or not.
    pub(crate) fn collates_tokens(&self, recipe: &Recipe) -> bool {
        recipe.task().is_some() || self.text.pads_or_flattens()
    }

    /// Lists the columns of ids in place of all that is made of them.
    pub(crate) fn with_tokens_of(mut self, recipe: &Recipe) -> Self {
        let collates = self.collates_tokens(recipe);
        if let Some(listed) = self.columns.as_mut().filter(|_| collates) {
            listed.retain(|name| !is_made(recipe, name) && !self.text.makes(name));
            listed.splice(..0, token_columns(recipe));
        }
        self
    }

    pub(crate) fn transform(&self, name: &str) -> Option<&Transform> {
        self.transforms
            .iter()
            .find(|(other, _)| other == name)
            .map(|(_, transform)| transform)
    }

    /// Whether the consumer takes the column's samples one by one, so that they need not be alike.
    pub(crate) fn is_by_sample(&self, name: &str) -> bool {
        self.random_access || self.transform(name).is_some_and(|transform| transform.later.is_some())
    }

    /// The stored column that the batch's column is made from.
    pub(crate) fn input_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.transform(name)
            .and_then(|transform| transform.input.as_deref())
            .unwrap_or(name)
    }

    pub(crate) fn stacking(&self, name: &str) -> Option<&Stacking> {
        self.transform(name)?.stack.as_ref()
    }

    /// As `input_of`, but a `Stack` has several.
    pub(crate) fn inputs_of<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        match self.stacking(name) {
            Some(stacking) => stacking.columns.iter().map(String::as_str).collect(),
            None => vec![self.input_of(name)],
        }
    }

    /// The columns that `From` and `Stack` add to the batch, whether they are listed or not.
    pub(crate) fn made_columns(&self) -> impl Iterator<Item = &String> {
        self.transforms
            .iter()
            .filter(|(_, transform)| transform.input.is_some() || transform.stack.is_some())
            .map(|(name, _)| name)
    }

    /// Whether it comes with a column of audio, listed or not.
    pub(crate) fn accompanies_audio(&self, name: &str) -> bool {
        self.transforms.iter().any(|(column, transform)| {
            let is_flag = |steps: AudioSteps| steps.decode.replace && name == broken_flag(column);
            transform
                .audio
                .is_some_and(|steps| name == length_of(column) || is_flag(steps))
        })
    }

    /// The columns that are read from the tables. `None` is all.
    pub fn stored_columns(&self) -> Option<Vec<String>> {
        let mut seen = std::collections::HashSet::new();
        let inputs = self
            .columns
            .as_ref()?
            .iter()
            .chain(self.made_columns())
            .flat_map(|name| self.inputs_of(name))
            .filter(|name| !self.text.makes(name) && !self.accompanies_audio(name));
        Some(inputs.filter(|name| seen.insert(*name)).map(str::to_owned).collect())
    }
}

/// A column's steps, in their order.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Transform {
    /// The stored column, where `From` names one.
    pub input: Option<String>,
    pub stack: Option<Stacking>,
    pub audio: Option<AudioSteps>,
    pub decode: Option<Decode>,
    pub like: Option<Like>,
    pub steps: Vec<ImageStep>,
    pub normalize: Option<Normalize>,
    pub erase: Vec<Erasing>,
    /// Set if a callable of the user's follows: the runs of steps that come after callables, for `Like` to take.
    pub later: Option<Vec<Vec<ImageStep>>>,
}

impl Transform {
    /// Whether it leaves the stored column as it is.
    pub(crate) fn is_idle(&self) -> bool {
        let has_steps = self.decode.is_some() || self.like.is_some() || !self.steps.is_empty();
        self.input.is_none() && self.audio.is_none() && !has_steps && self.normalize.is_none()
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct AudioSteps {
    pub decode: shardfeed_audio::Decode,
    pub clip: Option<shardfeed_audio::Clip>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Stacking {
    pub columns: Vec<String>,
    pub fill: f32,
    /// By column: all its categories, in the order of their codes.
    pub classes: HashMap<String, Vec<String>>,
    /// By column: another split's categories, which keep their codes.
    pub leading: HashMap<String, Vec<String>>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Like {
    pub column: String,
    pub fill: u16,
}

/// `(x/255 − mean)/std`, with one value for all channels or one for each.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Normalize {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    pub dtype: Float,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Float {
    Float32,
    Float16,
    Bfloat16,
}

impl From<Float> for Dtype {
    fn from(float: Float) -> Self {
        match float {
            Float::Float32 => Self::F32,
            Float::Float16 => Self::F16,
            Float::Bfloat16 => Self::BF16,
        }
    }
}
