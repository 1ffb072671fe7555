//! Decides the shape of a language model's batch, and which columns it has.

use arrow_schema::{DataType, Field};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Padding, Recipe, Side};

use crate::batch::Dtype;
use crate::config::{Form, LoaderConfig};
use crate::output::{Output, TensorType};
use crate::text_config::PadTo;

#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// A list for each row.
    Ragged,
    /// `[rows, width]`. With no width, it is the longest row's, rounded up.
    Padded { width: Option<usize>, side: Side },
    /// `[1, tokens]`
    Flat,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Made {
    Ids,
    TokenTypes,
    AttentionMask,
    Labels,
    Positions,
    /// Where each run starts, and then the total.
    Bounds,
    LongestRun,
    UseCache,
}

pub(super) struct Plan {
    pub shape: Shape,
    pub multiple: usize,
    pub pad_id: i64,
    /// Positions keep the documents of a row from attending to each other.
    pub isolates: bool,
    pub made: Vec<(&'static str, Made)>,
}

impl Plan {
    pub(super) fn new(recipe: &Recipe, config: &LoaderConfig) -> Result<Self> {
        let text = &config.text;
        let multiple = text.pad_to_multiple_of.unwrap_or(1) as usize;
        let shape = shape_of(recipe, config, multiple)?;
        let pads = text.padding.is_some() || multiple > 1 || text.makes_labels() && !text.padding_free;
        let stated = recipe
            .tokenizer
            .as_ref()
            .and_then(|tokenizer| tokenizer.padding.as_ref());
        let pad_id = text.pad_id.or(stated.and_then(|it| it.id)).or(recipe.eos_id());
        if pads && pad_id.is_none() {
            let cause = match recipe.tokenizer {
                Some(_) => "the tokenizer has neither a padding token nor an EOS",
                None => "padding needs an id, and the source has neither a tokenizer nor an eos_id",
            };
            return Err(Error::usage(cause).with_hint("pass pad_id=N"));
        }
        let isolates = text.best_fit.is_some() || text.padding_free || config.seq_len.is_some() && config.position_ids;
        let has_types = stated.is_some_and(|it| it.token_type_ids);
        let is_task = recipe.task().is_some();
        let has_scalars = config.form != Form::Arrow && !config.random_access;
        // Given an attention mask or a cache, transformers would ignore the bounds that the positions show.
        let all = [
            ("input_ids", Made::Ids, true),
            (
                "token_type_ids",
                Made::TokenTypes,
                text.padding.is_some() && has_types && !is_task,
            ),
            (
                "attention_mask",
                Made::AttentionMask,
                (text.padding.is_some() || text.pads_tail) && !isolates,
            ),
            ("labels", Made::Labels, is_task || text.makes_labels()),
            ("position_ids", Made::Positions, isolates || config.position_ids),
            ("cu_seq_lens_q", Made::Bounds, text.padding_free),
            ("cu_seq_lens_k", Made::Bounds, text.padding_free),
            ("max_length_q", Made::LongestRun, text.padding_free),
            ("max_length_k", Made::LongestRun, text.padding_free),
            ("use_cache", Made::UseCache, isolates && has_scalars),
        ];
        Ok(Self {
            shape,
            multiple,
            pad_id: pad_id.unwrap_or(0).into(),
            isolates,
            made: all
                .into_iter()
                .filter(|it| it.2)
                .map(|(name, made, _)| (name, made))
                .collect(),
        })
    }

    pub(super) fn output(&self, name: &str, made: Made, form: Form) -> Output {
        let scalar = |kind| Output {
            is_scalar: true,
            ..Output::array(Field::new(name, kind, false))
        };
        let of_own_size = |dtype, shape| Output {
            varies: true,
            ..Output::tensor(name, TensorType::new(dtype, shape))
        };
        match (made, self.shape) {
            (Made::UseCache, _) => scalar(DataType::Boolean),
            (Made::LongestRun, _) => scalar(DataType::Int64),
            (Made::Bounds, _) => of_own_size(Dtype::I32, vec![0]),
            (_, Shape::Padded { width: Some(width), .. }) => {
                Output::tensor(name, TensorType::new(Dtype::I64, vec![width]))
            }
            (_, Shape::Padded { .. } | Shape::Flat) if form != Form::Arrow => of_own_size(Dtype::I64, vec![0]),
            _ => Output::array(Field::new(name, DataType::new_list(DataType::Int64, true), true)),
        }
    }
}

fn shape_of(recipe: &Recipe, config: &LoaderConfig, multiple: usize) -> Result<Shape> {
    let text = &config.text;
    let width = match (config.seq_len, text.padding) {
        _ if text.padding_free => return Ok(Shape::Flat),
        (Some(seq_len), _) => {
            return Ok(Shape::Padded {
                width: Some(seq_len as usize),
                side: Side::Right,
            });
        }
        (None, None) => return Ok(Shape::Ragged),
        (None, Some(PadTo::Longest)) => None,
        (None, Some(PadTo::MaxLength)) => {
            let most = recipe.max_length();
            let most = most.ok_or_else(|| Error::usage("padding=\"max_length\" needs max_length"))?;
            Some((most as usize).next_multiple_of(multiple))
        }
    };
    let of_tokenizer = recipe.tokenizer.as_ref().map(|tokenizer| tokenizer.padding.clone());
    let stated = of_tokenizer
        .unwrap_or_else(|| Some(Padding::default()))
        .ok_or_else(|| {
            Error::usage("this manifest or daemon is from a release that did not record how a tokenizer pads")
                .with_hint("write the manifest again with `shardfeed prefetch SOURCE -o FILE`, or upgrade the daemon")
        })?;
    let side = text.padding_side.unwrap_or(stated.side);
    Ok(Shape::Padded { width, side })
}
