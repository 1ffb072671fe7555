//! A tokenizer as the contents of its files.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use shardfeed_decode::{TokenizerConfig, eos_id};
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::{Digest, FileEntry, TokenizerRecipe, Tuning};

pub(crate) const TOKENIZER_JSON: &str = "tokenizer.json";
/// All that tokenising, padding and rendering chats read.
const NEEDED_FILES: [&str; 6] = [
    TOKENIZER_JSON,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
];

/// The sources of a mixture share one copy, which is hashed once.
#[derive(Clone, Default)]
pub struct TokenizerFiles(Arc<Contents>);

#[derive(Default)]
struct Contents {
    files: Vec<(String, Vec<u8>)>,
    recipe: OnceLock<Result<TokenizerRecipe>>,
}

impl PartialEq for TokenizerFiles {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.files() == other.files()
    }
}

impl TokenizerFiles {
    pub fn new(files: Vec<(String, Vec<u8>)>) -> Self {
        Self(Arc::new(Contents {
            files,
            recipe: OnceLock::new(),
        }))
    }

    /// `path` is a tokenizer's folder, or its JSON file. Where there is neither, there are no files.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let folder = if path.is_file() {
            path.parent().filter(|_| path.ends_with(TOKENIZER_JSON))
        } else {
            Some(path)
        };
        let paths = match folder {
            Some(folder) => NEEDED_FILES.iter().map(|name| (*name, folder.join(name))).collect(),
            None => vec![(TOKENIZER_JSON, path.to_owned())],
        };
        let mut files = Vec::new();
        for (name, path) in paths.into_iter().filter(|(_, path)| path.is_file()) {
            files.push((name.to_owned(), std::fs::read(&path).doing("read", &path)?));
        }
        Ok(Self::new(files))
    }

    pub fn files(&self) -> &[(String, Vec<u8>)] {
        &self.0.files
    }

    pub fn is_empty(&self) -> bool {
        self.files().is_empty()
    }

    /// A live tokenizer's JSON is spelled otherwise than the file that it was loaded from.
    pub(crate) fn require_vocabulary_of(&self, named: &Self, name: &str) -> Result<()> {
        let vocabulary = |files: &Self| {
            let mut json: serde_json::Value = serde_json::from_slice(files.content(TOKENIZER_JSON)?).ok()?;
            json.pointer_mut("/model/vocab").map(serde_json::Value::take)
        };
        if vocabulary(self) == vocabulary(named) {
            return Ok(());
        }
        let name = shardfeed_fetch::redact(name);
        Err(Error::usage(format!(
            "the tokenizer here has another vocabulary than the mix file's `{name}`"
        ))
        .with_hint("leave it out, or change the file's [options]"))
    }

    pub(crate) fn content(&self, name: &str) -> Option<&[u8]> {
        self.files()
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, bytes)| bytes.as_slice())
    }

    /// The files' digests and their EOS.
    pub(crate) fn recipe(&self) -> Result<TokenizerRecipe> {
        self.0.recipe.get_or_init(|| self.describe()).clone()
    }

    fn describe(&self) -> Result<TokenizerRecipe> {
        self.content(TOKENIZER_JSON).ok_or_else(no_tokenizer_json)?;
        let entry =
            |(name, bytes): &(String, Vec<u8>)| FileEntry::new(name.clone(), bytes.len() as u64, Digest::of(bytes));
        let files = |name: &str| self.content(name);
        let config = TokenizerConfig::read(&files)?;
        Ok(TokenizerRecipe {
            name: None,
            revision: None,
            files: self.files().iter().map(entry).collect(),
            text_column: "text".into(),
            eos_id: eos_id(&config),
            padding: Some(config.padding()),
            vocab_size: config.vocab_size(),
            tuning: Tuning::default(),
        })
    }

    /// Fills in what the options leave to the tokenizer.
    pub(crate) fn complete(&self, asked: &Tuning, eos_id: Option<u32>) -> Result<Tuning> {
        if asked.is_empty() {
            return Ok(Tuning::default());
        }
        TokenizerConfig::read(&|name| self.content(name))?.complete(asked.clone(), eos_id)
    }
}

pub(crate) fn no_tokenizer_json() -> Error {
    Error::unreadable("the tokenizer has no tokenizer.json")
        .with_hint("make one with `AutoTokenizer.from_pretrained(NAME).save_pretrained(DIR)`, and give that folder")
}
