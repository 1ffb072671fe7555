//! What a tokenizer's files say besides its pipeline, with the defaults that transformers' classes have in code.

use std::collections::BTreeMap;

use serde_json::Value;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{LossOn, Padding, Side, Tuning};

use super::file::TokenizerFile;
use crate::stream::BOM;

/// Families go by the start of their class's name, or else of the model's type.
const PADDED_ON_THE_LEFT: [&str; 5] = ["codellama", "cohere", "gemma", "llama", "xlnet"];
const WITH_TOKEN_TYPES: [&str; 10] = [
    "bert",
    "convbert",
    "deberta",
    "distilbert",
    "electra",
    "ernie",
    "fnet",
    "megatronbert",
    "mobilebert",
    "squeezebert",
];
const END_OF_TEXT: &str = "<|endoftext|>";
/// Families, and their `bos_token` and `pad_token`.
const SPECIAL_TOKENS: [(&[&str], Option<&str>, Option<&str>); 8] = [
    (&WITH_TOKEN_TYPES, None, Some("[PAD]")),
    (
        &["bart", "camembert", "mpnet", "roberta", "xlmroberta"],
        Some("<s>"),
        Some("<pad>"),
    ),
    (&["albert", "t5"], None, Some("<pad>")),
    (&["gemma"], Some("<bos>"), Some("<pad>")),
    (&["gpt2"], Some(END_OF_TEXT), None),
    (&["gptneox"], Some(END_OF_TEXT), Some("<|padding|>")),
    (&["llama"], Some("<s>"), None),
    (&["qwen2"], None, Some(END_OF_TEXT)),
];

/// The contents of one of the tokenizer's files, by name.
type Files<'a> = &'a dyn Fn(&str) -> Option<&'a [u8]>;

pub struct TokenizerConfig<'a> {
    files: Files<'a>,
    config: Value,
    specials: Value,
    pub(super) model: Value,
    /// Whoever loads the tokenizer says what is wrong with a broken one.
    pipeline: Option<TokenizerFile<'a>>,
}

pub(super) fn text_of_token(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn side_named(name: &Value) -> Option<Side> {
    let is_left = name.as_str()?.eq_ignore_ascii_case("left");
    Some(if is_left { Side::Left } else { Side::Right })
}

impl<'a> TokenizerConfig<'a> {
    pub fn read(files: Files<'a>) -> Result<Self> {
        let read = |name: &str| {
            let parse = |bytes: &[u8]| serde_json::from_slice(bytes.strip_prefix(BOM).unwrap_or(bytes));
            files(name).map_or(Ok(Value::Null), parse).map_err(|cause| {
                Error::unreadable(format!("the tokenizer's {name} is not valid JSON: {cause}"))
                    .with_hint("save the tokenizer again, or give the EOS with --eos-id")
            })
        };
        Ok(Self {
            config: read("tokenizer_config.json")?,
            specials: read("special_tokens_map.json")?,
            // Python writes `Infinity` in some models' configs, which then say nothing here.
            model: read("config.json").unwrap_or_default(),
            pipeline: files("tokenizer.json").and_then(|json| TokenizerFile::parse(json).ok()),
            files,
        })
    }

    pub(super) fn stated(&self, token: &str) -> Option<&Value> {
        // The map is the older of the two, and counts only beside a config of its own age.
        let sources = match self.config.get("added_tokens_decoder") {
            Some(_) => [&self.config, &self.specials],
            None => [&self.specials, &self.config],
        };
        sources.into_iter().find_map(|source| source.get(token))
    }

    pub(super) fn id_of(&self, token: &str) -> Option<u32> {
        self.pipeline.as_ref()?.id_of(token)
    }

    pub(super) fn family(&self) -> String {
        let family = self.config["tokenizer_class"]
            .as_str()
            .or(self.model["model_type"].as_str());
        family.unwrap_or_default().to_ascii_lowercase().replace(['-', '_'], "")
    }

    fn is_among(&self, families: &[&str]) -> bool {
        let family = self.family();
        families.iter().any(|name| family.starts_with(name))
    }

    fn in_pipeline(&self, group: &str, name: &str) -> &Value {
        self.pipeline
            .as_ref()
            .map_or(&Value::Null, |file| file.setting(group, name))
    }

    fn special_tokens(&self) -> BTreeMap<String, String> {
        let usual = SPECIAL_TOKENS.iter().find(|(families, ..)| self.is_among(families));
        let (bos, pad) = usual.map_or((None, None), |(_, bos, pad)| (*bos, *pad));
        let pad = self.in_pipeline("padding", "pad_token").as_str().or(pad);
        let unstated = [("bos_token", bos), ("pad_token", pad)].into_iter();
        let unstated = unstated.filter(|(name, _)| self.stated(name).is_none());
        let named = [&self.config, &self.specials]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        let stated = named
            .filter(|(name, _)| name.ends_with("_token"))
            .map(|(name, _)| (name.as_str(), self.stated(name).and_then(text_of_token)));
        let extra = self.config["extra_special_tokens"].as_object().into_iter().flatten();
        let extra = extra.map(|(name, token)| (name.as_str(), text_of_token(token)));
        let all = unstated.chain(extra).chain(stated);
        all.filter_map(|(name, token)| Some((name.to_owned(), token?.to_owned())))
            .collect()
    }

    /// One more than the largest id, with the added tokens.
    pub fn vocab_size(&self) -> Option<u64> {
        let ids = self.pipeline.as_ref()?.vocabulary.iter().map(|(_, id)| u64::from(*id));
        ids.max().map(|largest| largest + 1)
    }

    pub fn padding(&self) -> Padding {
        let stated = side_named(&self.config["padding_side"]).or(side_named(self.in_pipeline("padding", "direction")));
        let inputs = self.config["model_input_names"].as_array();
        Padding {
            id: self
                .special_tokens()
                .get("pad_token")
                .and_then(|token| self.id_of(token)),
            side: stated
                .or(self.is_among(&PADDED_ON_THE_LEFT).then_some(Side::Left))
                .unwrap_or_default(),
            token_type_ids: inputs.map_or(self.is_among(&WITH_TOKEN_TYPES), |names| {
                names.iter().any(|name| name == "token_type_ids")
            }),
        }
    }

    /// A file of its own wins over the config, which has one template or a list of named ones.
    fn template(&self, file: &str, name: &str) -> Result<Option<String>> {
        if let Some(bytes) = (self.files)(file) {
            let text = String::from_utf8(bytes.to_vec());
            return text
                .map(Some)
                .map_err(|_| Error::unreadable(format!("the tokenizer's {file} is not UTF-8")));
        }
        let text = match &self.config["chat_template"] {
            _ if (self.files)("chat_template.jinja").is_some() => None,
            Value::Array(all) => all.iter().find(|one| one["name"] == name).map(|one| &one["template"]),
            Value::Object(all) => all.get(name),
            only => Some(only).filter(|_| name == "default"),
        };
        Ok(text.and_then(Value::as_str).map(str::to_owned))
    }

    /// Fills in what the options leave to the tokenizer.
    pub fn complete(&self, mut tuning: Tuning, eos_id: Option<u32>) -> Result<Tuning> {
        if tuning.max_length.is_some() {
            let stated = side_named(&self.config["truncation_side"]);
            tuning.truncation_side = stated.or(side_named(self.in_pipeline("truncation", "direction")));
            tuning.truncation_side.take_if(|side| *side == Side::Right);
        }
        if tuning.task.is_none() {
            return Ok(tuning);
        }
        tuning.loss_on.get_or_insert(LossOn::Assistant);
        if tuning.chat_template.is_none() {
            tuning.chat_template = self.template("chat_template.jinja", "default")?;
            tuning.tool_use_template = self.template("additional_chat_templates/tool_use.jinja", "tool_use")?;
        }
        tuning.special_tokens = self.special_tokens();
        let mut vocabulary = self.pipeline.iter().flat_map(|file| &file.vocabulary);
        let eos = vocabulary.find(|(_, id)| Some(*id) == eos_id);
        tuning
            .special_tokens
            .extend(eos.map(|(token, _)| ("eos_token".to_owned(), token.clone())));
        Ok(tuning)
    }
}
