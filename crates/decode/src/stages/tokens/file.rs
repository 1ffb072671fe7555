//! Reads a `tokenizer.json` and upgrades it to the form that `tokenizers` 1 loads.
//!
//! The vocabulary and the merges are nearly all of the file. They go round the crate's upgrade pass, whose tree of
//! values would take as long to build as the tokenizer itself.

use std::collections::BTreeSet;

use jiter::{Jiter, JiterError, Peek};
use serde_json::Value;
use tokenizers::models::unigram::Unigram;
use tokenizers::normalizers::metaspace::MetaspaceNormalizer;
use tokenizers::pipeline::PipelineModel;
use tokenizers_stable::pre_tokenizers::byte_level::ByteLevel;

use super::metaspace;
use super::tokenizer::Cause;
use crate::stream::BOM;

#[derive(Default)]
pub(super) struct TokenizerFile<'a> {
    /// With an empty vocabulary and no merges.
    outline: Value,
    vocab: Option<&'a [u8]>,
    merges: Option<&'a [u8]>,
    /// Each token's text and id, added tokens first.
    pub vocabulary: Vec<(String, u32)>,
    /// Members to add to the vocabulary, each with a comma after it.
    stand_ins: String,
    /// A Unigram model's tokens and scores.
    scored: Vec<(String, f64)>,
}

fn invalid(cause: JiterError) -> Cause {
    format!("it is not the JSON of a tokenizer: {cause}").into()
}

/// The keys of an object, each with the text of its value.
fn members(object: &[u8]) -> Result<Vec<(String, &[u8])>, JiterError> {
    let mut json = Jiter::new(object);
    let mut members = Vec::new();
    let mut key = json.next_object()?.map(str::to_owned);
    while let Some(name) = key {
        json.peek()?;
        let start = json.current_index();
        json.next_skip()?;
        members.push((name, json.slice_to_current(start)));
        key = json.next_key()?.map(str::to_owned);
    }
    json.finish().map(|()| members)
}

fn scored_tokens(vocab: &[u8]) -> Result<Vec<(String, f64)>, JiterError> {
    let mut json = Jiter::new(vocab);
    let mut scored = Vec::new();
    let mut next = json.next_array()?;
    while next.is_some() {
        json.next_array()?;
        let text = json.next_str()?.to_owned();
        json.array_step()?;
        scored.push((text, json.next_float()?));
        json.array_step()?;
        next = json.array_step()?;
    }
    Ok(scored)
}

impl<'a> TokenizerFile<'a> {
    pub(super) fn parse(json: &'a [u8]) -> Result<Self, Cause> {
        let mut file = Self::default();
        for (name, text) in members(json.strip_prefix(BOM).unwrap_or(json)).map_err(invalid)? {
            if name != "model" {
                file.outline[name] = serde_json::from_slice(text)?;
                continue;
            }
            for (name, text) in members(text).map_err(invalid)? {
                let is_bulk = matches!(name.as_str(), "vocab" | "merges");
                if is_bulk {
                    *(if name == "vocab" {
                        &mut file.vocab
                    } else {
                        &mut file.merges
                    }) = Some(text);
                }
                let empty: &[u8] = if text.starts_with(b"{") { b"{}" } else { b"[]" };
                file.outline["model"][name] = serde_json::from_slice(if is_bulk { empty } else { text })?;
            }
        }
        let added = file.outline["added_tokens"].as_array().into_iter().flatten();
        let added = added.filter_map(|token| {
            Some((
                token["content"].as_str()?.into(),
                token["id"].as_u64()?.try_into().ok()?,
            ))
        });
        file.vocabulary.extend(added);
        file.read_vocab()?;
        Ok(file)
    }

    fn read_vocab(&mut self) -> Result<(), Cause> {
        match self.vocab {
            Some(named @ [b'{', ..]) => {
                for (text, id) in members(named).map_err(invalid)? {
                    self.vocabulary.push((text, serde_json::from_slice(id)?));
                }
            }
            Some(scored @ [b'[', ..]) => {
                self.scored = scored_tokens(scored).map_err(invalid)?;
                self.vocabulary
                    .extend(self.scored.iter().map(|(text, _)| text.clone()).zip(0..));
            }
            _ => return Err("its model has no vocabulary".into()),
        }
        Ok(())
    }

    pub(super) fn tokens_that_strip_before(&self) -> Vec<String> {
        let added = self.outline["added_tokens"].as_array().into_iter().flatten();
        let stripping = added.filter(|token| token["lstrip"] == true);
        stripping
            .filter_map(|token| Some(token["content"].as_str()?.to_owned()))
            .collect()
    }

    /// A member of the file's `padding` or `truncation`.
    pub(super) fn setting(&self, group: &str, name: &str) -> &Value {
        &self.outline[group][name]
    }

    pub(super) fn id_of(&self, token: &str) -> Option<u32> {
        self.vocabulary
            .iter()
            .find(|(text, _)| text == token)
            .map(|(_, id)| *id)
    }

    /// The crate's reader rounds scores twice, where `AutoTokenizer` reads them exactly. That last bit breaks ties, as
    /// in a row of dashes, so a Unigram model is built again from the exact scores.
    pub(super) fn exact_model(&mut self) -> Result<Option<PipelineModel>, Cause> {
        if self.scored.is_empty() {
            return Ok(None);
        }
        let model = &self.outline["model"];
        let unknown = model["unk_id"].as_u64().map(|id| id as usize);
        let byte_fallback = model["byte_fallback"] == true;
        Ok(Some(PipelineModel::Unigram(Unigram::from(
            std::mem::take(&mut self.scored),
            unknown,
            byte_fallback,
        )?)))
    }

    /// The crate refuses a byte-level vocabulary that lacks a byte, as SmolLM2's does. Such bytes get ids from `first`
    /// on. Returns whether there are any.
    pub(super) fn stand_in_for_missing_bytes(&mut self, first: u32) -> bool {
        let is_byte_level = self.outline["pre_tokenizer"].to_string().contains("\"ByteLevel\"");
        let added = self.outline["added_tokens"].as_array().map_or(0, Vec::len);
        let (added, own) = self.vocabulary.split_at(added.min(self.vocabulary.len()));
        let mut missing: BTreeSet<char> = ByteLevel::alphabet().into_iter().collect();
        // UTF-8 never has these.
        missing.retain(|byte| !matches!(byte, '\u{c0}' | '\u{c1}' | '\u{f5}'..='\u{ff}'));
        for byte in own.iter().filter_map(|(text, _)| text.parse().ok()) {
            missing.remove(&byte);
        }
        // An added token outside the model's vocabulary is numbered by its size.
        if !is_byte_level || missing.is_empty() || !added.iter().all(|token| own.contains(token)) {
            return false;
        }
        let member = |(byte, id): (char, u32)| format!("{}:{id},", Value::from(byte.to_string()));
        self.stand_ins = missing.into_iter().zip(first..).map(member).collect();
        true
    }

    /// Upgrades all but the vocabulary and the merges, and takes out the step that the crate would run too early.
    pub(super) fn upgrade(&mut self) -> Result<Option<MetaspaceNormalizer>, Cause> {
        tokenizers::canonicalize_value(&mut self.outline)?;
        metaspace::take_from(&mut self.outline)
    }

    pub(super) fn into_json(mut self) -> Result<String, Cause> {
        let Some(Value::Object(mut model)) = self.outline.as_object_mut().and_then(|root| root.remove("model")) else {
            return Err("it has no model".into());
        };
        // Dropout would give other ids on each node.
        model.retain(|name, _| !matches!(name.as_str(), "vocab" | "merges" | "dropout"));
        let (open, members) = self
            .vocab
            .and_then(|vocab| vocab.split_at_checked(1))
            .unwrap_or_default();
        let mut json = [b"{\"model\":{\"vocab\":", open, self.stand_ins.as_bytes(), members].concat();
        if let Some(merges @ [b'[', ..]) = self.merges {
            json.extend(b",\"merges\":");
            write_pairs(merges, &mut json)?;
        }
        // Both have members, for the upgrade gives the model a type and the whole a version.
        for rest in [Value::Object(model), self.outline] {
            json.push(b',');
            json.extend(&rest.to_string().as_bytes()[1..]);
        }
        Ok(String::from_utf8(json)?)
    }
}

/// Older files write a merge as one string, with a space between its parts.
fn write_pairs(merges: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
    if Jiter::new(merges).next_array().map_err(invalid)? != Some(Peek::String) {
        out.extend(merges);
        return Ok(());
    }
    let merges: Vec<String> = serde_json::from_slice(merges)?;
    let pairs = merges
        .iter()
        .filter(|merge| !merge.starts_with("#version"))
        .map(|merge| merge.split_once(' '));
    Ok(serde_json::to_writer(
        out,
        &pairs.collect::<Option<Vec<_>>>().ok_or("a merge is not a pair")?,
    )?)
}
