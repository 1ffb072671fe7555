//! Marks the starts of words, as a `Metaspace` pre-tokenizer does.
//!
//! `tokenizers` 1 makes this the last normaliser, so it runs before added tokens are matched, and the text after such
//! a token loses its mark. It is taken out of the file, and run where the stable crate runs it.

use serde_json::Value;
use tokenizers::normalizers::metaspace::{MetaspaceNormalizer, PrependBehavior};

use super::tokenizer::Cause;

const TYPE: &str = "MetaspaceNormalizer";

/// `outline` is an upgraded `tokenizer.json`.
pub(super) fn take_from(outline: &mut Value) -> Result<Option<MetaspaceNormalizer>, Cause> {
    let chain = &mut outline["normalizer"];
    let is_alone = chain["type"] == TYPE;
    let step = if is_alone {
        Some(chain.take())
    } else {
        let steps = chain.get_mut("normalizers").and_then(Value::as_array_mut);
        steps.and_then(|steps| steps.pop_if(|last| last["type"] == TYPE))
    };
    let Some(step) = step else { return Ok(None) };
    let has_normalisers = chain["normalizers"].as_array().is_some_and(|steps| !steps.is_empty());
    let prepend = match step["prepend"].as_str() {
        Some("always") => PrependBehavior::Always,
        Some("never") => PrependBehavior::Never,
        // Only the stable crate tracks whether a normaliser removed the text's first character.
        Some("first") if !has_normalisers => PrependBehavior::First,
        _ => return Err("its first word cannot be told".into()),
    };
    let mark = step["replacement"]
        .as_str()
        .and_then(|mark| mark.chars().next())
        .ok_or("Metaspace has no mark")?;
    Ok(Some(MetaspaceNormalizer::new(
        mark,
        prepend,
        step["drop_whitespace"] == true,
    )))
}
