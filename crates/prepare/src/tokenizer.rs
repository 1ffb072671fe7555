//! Pins a tokenizer: its files, their digests and its EOS.

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::SourceFile;
use shardfeed_manifest::{Digest, FileEntry, TokenizerRecipe};

use crate::Spec;
use crate::context::Context;
use crate::parallel::map_all;

pub(crate) const TOKENIZER_JSON: &str = "tokenizer.json";
/// All that tokenising and finding the EOS read.
pub(crate) const NEEDED_FILES: [&str; 4] =
    [TOKENIZER_JSON, "tokenizer_config.json", "special_tokens_map.json", "config.json"];

pub(crate) struct Tokenizer {
    pub recipe: TokenizerRecipe,
    /// Empty where the files came as bytes.
    pub files: Vec<SourceFile>,
}

impl Tokenizer {
    /// The tokenizer that `spec` names, else the one that its manifest has `pinned`.
    pub(crate) fn settle(
        context: &Context,
        spec: &Spec,
        pinned: Option<&TokenizerRecipe>,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let is_pinned = |pinned: &&TokenizerRecipe| {
            spec.tokenizer_files.is_empty() && (spec.tokenizer.is_none() || spec.tokenizer == pinned.name)
        };
        let mut tokenizer = match (pinned.filter(is_pinned), &spec.tokenizer) {
            (Some(recipe), _) => Self { recipe: recipe.clone(), files: context.fetcher.tokenizer_of(recipe).files },
            _ if !spec.tokenizer_files.is_empty() => {
                Self { recipe: describe(&spec.tokenizer_files)?, files: Vec::new() }
            }
            (None, Some(name)) => Self::fetch(context, name, spec.revalidate, cancel)?,
            (None, None) if spec.text_column.is_some() || spec.eos_id.is_some() => {
                return Err(Error::usage("--text-column and --eos-id need a tokenizer").with_hint("add --tokenizer"));
            }
            (None, None) => return Ok(None),
        };
        if let Some(column) = spec.text_column.as_ref().or(pinned.map(|pinned| &pinned.text_column)) {
            tokenizer.recipe.text_column.clone_from(column);
        }
        tokenizer.recipe.eos_id = spec.eos_id.or(tokenizer.recipe.eos_id);
        Ok(Some(tokenizer))
    }

    fn fetch(context: &Context, name: &str, revalidate: bool, cancel: &Cancel) -> Result<Self> {
        let listing = context.fetcher.resolve_tokenizer(name, revalidate, cancel)?;
        let contents = map_all(&listing.files, context.width(), cancel, |file, cancel| {
            Ok((file.name.clone(), context.blob(file, true, cancel)?.read_all()?))
        })?;
        let mut recipe =
            describe(&contents).map_err(|error| error.within(format_args!("`{}`", crate::redact(name))))?;
        recipe.files.iter_mut().zip(&listing.files).for_each(|(entry, file)| entry.url = file.manifest_url());
        Ok(Self {
            recipe: TokenizerRecipe { name: listing.name, revision: listing.revision, ..recipe },
            files: listing.files,
        })
    }

    pub(crate) fn json(&self, context: &Context, spec: &Spec, cancel: &Cancel) -> Result<Vec<u8>> {
        if let Some(bytes) = content(&spec.tokenizer_files, TOKENIZER_JSON) {
            return Ok(bytes);
        }
        let file = self.files.iter().find(|file| file.name == TOKENIZER_JSON).ok_or_else(no_tokenizer_json)?;
        context.blob(file, true, cancel)?.read_all()
    }
}

fn content(files: &[(String, Vec<u8>)], name: &str) -> Option<Vec<u8>> {
    files.iter().find(|(known, _)| known == name).map(|(_, bytes)| bytes.clone())
}

fn describe(files: &[(String, Vec<u8>)]) -> Result<TokenizerRecipe> {
    if files.iter().all(|(name, _)| name != TOKENIZER_JSON) {
        return Err(no_tokenizer_json());
    }
    let entries = files.iter().map(|(name, bytes)| FileEntry::new(name.clone(), bytes.len() as u64, Digest::of(bytes)));
    let eos_id = shardfeed_decode::eos_id(&|name| content(files, name))?;
    Ok(TokenizerRecipe { name: None, revision: None, files: entries.collect(), text_column: "text".into(), eos_id })
}

fn no_tokenizer_json() -> Error {
    Error::unreadable("the tokenizer has no tokenizer.json")
        .with_hint("make one with `AutoTokenizer.from_pretrained(NAME).save_pretrained(DIR)`, and give that folder")
}
