//! Finds a tokenizer's end-of-sequence id in its files, as `AutoTokenizer` would.

use super::config::{TokenizerConfig, text_of_token};

/// Families whose EOS is a default of their Python class, by the start of its name or of the model's type.
const DEFAULTS: [(&str, Option<&str>); 12] = [
    ("gpt2", Some("<|endoftext|>")),
    ("gptneox", Some("<|endoftext|>")),
    ("qwen2", Some("<|endoftext|>")),
    ("roberta", Some("</s>")),
    ("xlmroberta", Some("</s>")),
    ("bart", Some("</s>")),
    ("t5", Some("</s>")),
    ("llama", Some("</s>")),
    ("mpnet", Some("</s>")),
    ("bert", None),
    ("distilbert", None),
    ("electra", None),
];

/// Only packing needs an EOS, so `None` is no error.
pub fn eos_id(config: &TokenizerConfig) -> Option<u32> {
    if let Some(token) = config.stated("eos_token") {
        return config.id_of(text_of_token(token)?);
    }
    match DEFAULTS.iter().find(|(name, _)| config.family().starts_with(name)) {
        Some((_, None)) => return None,
        Some((_, Some(token))) if let Some(id) = config.id_of(token) => return Some(id),
        _ => {}
    }
    config.model["eos_token_id"].as_u64()?.try_into().ok()
}
