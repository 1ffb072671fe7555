//! The little that we ask of a tokenizer, and the only place that knows the `tokenizers` crate.

use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(super) trait Tokenizer: Send + Sync {
    fn largest_id(&self) -> u32;
    fn encoder(&self) -> Box<dyn Encoder + '_>;
}

/// One thread's use of a tokenizer.
pub(super) trait Encoder {
    /// A document's ids, with the post-processor on, and truncation and padding off.
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause>;
}

pub(super) fn load(json: &[u8]) -> Result<Box<dyn Tokenizer>, Cause> {
    let loaded = std::panic::catch_unwind(|| Pipeline::load(json));
    Ok(Box::new(loaded.map_err(|_| "its parts are inconsistent")??))
}

/// Each token's text and id, added tokens first.
pub(super) fn vocabulary(json: &Value) -> impl Iterator<Item = (&str, u64)> {
    let vocab = &json["model"]["vocab"];
    let added = json["added_tokens"].as_array().into_iter().flatten();
    let added = added.filter_map(|token| Some((token["content"].as_str()?, token["id"].as_u64()?)));
    let named = vocab.as_object().into_iter().flatten().filter_map(|(text, id)| Some((text.as_str(), id.as_u64()?)));
    let scored =
        vocab.as_array().into_iter().flatten().zip(0..).filter_map(|(entry, id)| Some((entry[0].as_str()?, id)));
    added.chain(named).chain(scored)
}

struct Pipeline {
    pipeline: PipelineTokenizer,
    options: EncodeOptions,
    largest_id: u32,
}

impl Pipeline {
    fn load(json: &[u8]) -> Result<Self, Cause> {
        let mut json: Value = serde_json::from_slice(json.strip_prefix(crate::charset::BOM).unwrap_or(json))?;
        // Dropout would give other ids on each node.
        if let Some(dropout) = json.pointer_mut("/model/dropout") {
            *dropout = Value::Null;
        }
        let largest_id = u32::try_from(vocabulary(&json).map(|(_, id)| id).max().unwrap_or(0))?;
        tokenizers::canonicalize_value(&mut json)?;
        let pipeline = tokenizers::from_json(&json.to_string())?;
        let options = EncodeOptions { padding: Override::Off, truncation: Override::Off, ..EncodeOptions::default() };
        // The post-processor's ids need not be in the vocabulary.
        let mut framing = Vec::new();
        pipeline.encode_into("", &options, &mut framing)?;
        let largest_id = framing.iter().map(|token| token.id()).fold(largest_id, u32::max);
        Ok(Self { pipeline, options, largest_id })
    }
}

impl Tokenizer for Pipeline {
    fn largest_id(&self) -> u32 {
        self.largest_id
    }

    fn encoder(&self) -> Box<dyn Encoder + '_> {
        Box::new((self, Vec::new()))
    }
}

impl Encoder for (&Pipeline, Vec<PipelineToken>) {
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause> {
        let (tokenizer, ids) = self;
        ids.clear();
        tokenizer.pipeline.encode_into(text, &tokenizer.options, ids)?;
        Ok(PipelineToken::cast_slice(ids))
    }
}
