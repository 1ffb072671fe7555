//! Pins a tokenizer: its files, their digests and its EOS.

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::SourceFile;
use shardfeed_manifest::TokenizerRecipe;
use shardfeed_store::Verify;

use super::context::Context;
use crate::parallel::map_all;
use crate::request::{DatasetSpec, TOKENIZER_JSON, TokenizerFiles, no_tokenizer_json};

pub(crate) struct Tokenizer {
    pub recipe: TokenizerRecipe,
    /// Empty where the files came as bytes.
    pub files: Vec<SourceFile>,
}

impl Tokenizer {
    /// The tokenizer that `spec` names, else the one that its manifest has `pinned`.
    pub(crate) fn settle(
        context: &Context,
        spec: &DatasetSpec,
        pinned: Option<&TokenizerRecipe>,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let is_pinned = |pinned: &&TokenizerRecipe| {
            spec.tokenizer_files.is_empty() && (spec.tokenizer.is_none() || spec.tokenizer == pinned.name)
        };
        let mut tokenizer = match (pinned.filter(is_pinned), &spec.tokenizer) {
            (Some(recipe), _) => Self {
                recipe: recipe.clone(),
                files: context.fetcher.tokenizer_of(recipe).files,
            },
            _ if !spec.tokenizer_files.is_empty() => Self {
                recipe: spec.tokenizer_files.recipe()?,
                files: Vec::new(),
            },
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
            Ok((
                file.name.clone(),
                context.blob(file, Verify::Rehash, cancel)?.read_all()?,
            ))
        })?;
        let mut recipe = TokenizerFiles::new(contents)
            .recipe()
            .map_err(|error| error.within(format_args!("`{}`", shardfeed_fetch::redact(name))))?;
        recipe
            .files
            .iter_mut()
            .zip(&listing.files)
            .for_each(|(entry, file)| entry.url = file.manifest_url());
        Ok(Self {
            recipe: TokenizerRecipe {
                name: listing.name,
                revision: listing.revision,
                ..recipe
            },
            files: listing.files,
        })
    }

    pub(crate) fn json(&self, context: &Context, spec: &DatasetSpec, cancel: &Cancel) -> Result<Vec<u8>> {
        if let Some(bytes) = spec.tokenizer_files.content(TOKENIZER_JSON) {
            return Ok(bytes.to_vec());
        }
        let file = self
            .files
            .iter()
            .find(|file| file.name == TOKENIZER_JSON)
            .ok_or_else(no_tokenizer_json)?;
        context.blob(file, Verify::Rehash, cancel)?.read_all()
    }
}
