//! Finds a tokenizer's end-of-sequence id in its files, as `AutoTokenizer` would.

use serde_json::Value;
use shardfeed_error::{Error, Result};

use super::file::TokenizerFile;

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

/// `file` gives the bytes of one of the tokenizer's files by name. Only packing needs an EOS, so `None` is no error.
pub fn eos_id(file: &dyn Fn(&str) -> Option<Vec<u8>>) -> Result<Option<u32>> {
    let read = |name: &str| {
        let parse = |bytes: Vec<u8>| serde_json::from_slice(bytes.strip_prefix(crate::stream::BOM).unwrap_or(&bytes));
        file(name).map_or(Ok(Value::Null), parse).map_err(|cause| {
            Error::unreadable(format!("the tokenizer's {name} is not valid JSON: {cause}"))
                .with_hint("save the tokenizer again, or give the EOS with --eos-id")
        })
    };
    let config = read("tokenizer_config.json")?;
    let specials = read("special_tokens_map.json")?;
    // The map is the older of the two, and counts only beside a config of its own age.
    let is_recent = config.get("added_tokens_decoder").is_some();
    let sources = if is_recent {
        [&config, &specials]
    } else {
        [&specials, &config]
    };
    let stated = sources.into_iter().find_map(|source| source.get("eos_token"));
    // Whoever loads the tokenizer says what is wrong with a broken one.
    let json = file("tokenizer.json").unwrap_or_default();
    let id_of = |token: &str| TokenizerFile::parse(&json).ok()?.id_of(token);
    if let Some(token) = stated {
        return Ok(token.as_str().or(token["content"].as_str()).and_then(id_of));
    }
    // Python writes `Infinity` in some models' configs, which then say nothing here.
    let model = read("config.json").unwrap_or_default();
    let family = config["tokenizer_class"]
        .as_str()
        .or(model["model_type"].as_str())
        .unwrap_or_default();
    let family = family.to_ascii_lowercase().replace(['-', '_'], "");
    match DEFAULTS.iter().find(|(name, _)| family.starts_with(name)) {
        Some((_, None)) => return Ok(None),
        Some((_, Some(token))) if let Some(id) = id_of(token) => return Ok(Some(id)),
        _ => {}
    }
    Ok(model["eos_token_id"].as_u64().and_then(|id| u32::try_from(id).ok()))
}
