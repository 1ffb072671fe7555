//! Pins a tokenizer: its files, their digests and its EOS.

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::SourceFile;
use shardfeed_manifest::{Task, TokenizerRecipe, Tuning};
use shardfeed_store::Verify;

use super::context::Context;
use crate::parallel::map_all;
use crate::request::{DatasetSpec, TOKENIZER_JSON, TokenizerFiles, no_tokenizer_json, tuning};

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
        let (mut tokenizer, contents) = match (pinned.filter(is_pinned), &spec.tokenizer) {
            (Some(recipe), _) => {
                let files = context.fetcher.tokenizer_of(recipe).files;
                let recipe = recipe.clone();
                (Self { recipe, files }, TokenizerFiles::default())
            }
            _ if !spec.tokenizer_files.is_empty() => {
                // Only a mix file leaves a name beside a live tokenizer.
                if let Some(name) = spec.tokenizer.as_ref().filter(|name| !name.starts_with('/')) {
                    let (_, named) = Self::fetch(context, name, spec.revalidate, cancel)?;
                    spec.tokenizer_files.require_vocabulary_of(&named, name)?;
                }
                let recipe = spec.tokenizer_files.recipe()?;
                let files = Vec::new();
                (Self { recipe, files }, spec.tokenizer_files.clone())
            }
            (None, Some(name)) => Self::fetch(context, name, spec.revalidate, cancel)?,
            (None, None) => return needs_none(spec).map(|()| None),
        };
        let recipe = &mut tokenizer.recipe;
        if let Some(column) = spec.text_column.as_ref().or(pinned.map(|pinned| &pinned.text_column)) {
            recipe.text_column.clone_from(column);
        }
        recipe.eos_id = spec.eos_id.or(recipe.eos_id);
        recipe.tuning = match pinned {
            Some(pinned) => pinned_tuning(spec, recipe, pinned)?,
            None => {
                tuning::check(&spec.tuning, spec.text_column.as_ref())?;
                contents.complete(&spec.tuning, recipe.eos_id)?
            }
        };
        if recipe.tuning.task == Some(Task::Preference) && spec.best_fit.is_some() {
            return Err(Error::usage("preferences are not packed").with_hint("leave out --packing"));
        }
        Ok(Some(tokenizer))
    }

    fn fetch(context: &Context, name: &str, revalidate: bool, cancel: &Cancel) -> Result<(Self, TokenizerFiles)> {
        let listing = context.fetcher.resolve_tokenizer(name, revalidate, cancel)?;
        let contents = TokenizerFiles::new(map_all(&listing.files, context.width(), cancel, |file, cancel| {
            Ok((
                file.name.clone(),
                context.blob(file, Verify::Rehash, cancel)?.read_all()?,
            ))
        })?);
        let mut recipe = contents
            .recipe()
            .map_err(|error| error.within(format_args!("`{}`", shardfeed_fetch::redact(name))))?;
        recipe
            .files
            .iter_mut()
            .zip(&listing.files)
            .for_each(|(entry, file)| entry.url = file.manifest_url());
        let tokenizer = Self {
            recipe: TokenizerRecipe {
                name: listing.name,
                revision: listing.revision,
                ..recipe
            },
            files: listing.files,
        };
        Ok((tokenizer, contents))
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

fn needs_none(spec: &DatasetSpec) -> Result<()> {
    if spec.text_column.is_some() || spec.eos_id.is_some() {
        return Err(Error::usage("--text-column and --eos-id need a tokenizer")
            .with_hint("add --tokenizer, or --token-column if it has ids"));
    }
    let packing = spec.best_fit.map(|_| "packing".to_owned());
    match spec.tuning.entries().keys().next().or(packing.as_ref()) {
        Some(name) => Err(Error::usage(format!("{name} needs a tokenizer")).with_hint("add --tokenizer")),
        None => Ok(()),
    }
}

/// A manifest's template and special tokens suit only the tokenizer that they came from.
fn pinned_tuning(spec: &DatasetSpec, ours: &TokenizerRecipe, pinned: &TokenizerRecipe) -> Result<Tuning> {
    tuning::require_same(&spec.tuning, spec.text_column.as_ref(), &pinned.tuning, "the manifest")?;
    let digest = |recipe: &TokenizerRecipe| recipe.file(TOKENIZER_JSON).map(|file| file.sha256);
    if pinned.tuning.task.is_some() && (digest(ours), ours.eos_id) != (digest(pinned), pinned.eos_id) {
        return Err(
            Error::usage("the tokenizer or its eos_id is not the one with which the manifest pins its task")
                .with_hint("leave it out, or prefetch the source itself with it"),
        );
    }
    Ok(pinned.tuning.clone())
}
