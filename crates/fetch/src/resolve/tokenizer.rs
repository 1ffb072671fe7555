//! Finds a tokenizer's files, on the Hub or on disk, and never a model's weights.

use std::path::Path;
use std::sync::Arc;

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::TokenizerRecipe;

use crate::net::{Repo, RepoKind};
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::disk::local_file;
use crate::resolve::memo::Fresh;
use crate::resolve::pattern::Depth;
use crate::{Fetcher, Selection, SourceFile};

const MAIN_FILE: &str = "tokenizer.json";
const TEMPLATES_FOLDER: &str = "additional_chat_templates";
/// All that `AutoTokenizer` may read, in order.
pub const TOKENIZER_FILES: [&str; 15] = [
    "added_tokens.json",
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "merges.txt",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "spm.model",
    MAIN_FILE,
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
];

#[derive(Debug, Clone)]
pub struct TokenizerListing {
    /// The Hub's name for it.
    pub name: Option<String>,
    pub revision: Option<String>,
    pub files: Vec<SourceFile>,
}

impl Fetcher {
    /// Takes `NAME[@REVISION]`, a folder, or a `tokenizer.json` under any name.
    pub fn resolve_tokenizer(&self, name_or_path: &str, revalidate: bool, cancel: &Cancel) -> Result<TokenizerListing> {
        let is_path = Path::new(name_or_path).exists()
            || name_or_path.starts_with(['/', '.', '~'])
            || name_or_path.ends_with(".json");
        let listing = if is_path {
            on_disk(name_or_path)?
        } else {
            let name = name_or_path.strip_prefix("hf://").unwrap_or(name_or_path);
            let (id, revision) = name
                .split_once('@')
                .map_or((name, None), |(id, revision)| (id, Some(revision)));
            let selection = Selection::default();
            let resolver = ListContext::new(self, &selection, revalidate, cancel);
            let repo = resolver.at_commit(&Repo::new(RepoKind::Model, id, revision)?, Fresh::Briefly)?;
            let mut top = resolver.tree(&repo, "", Depth::Flat)?;
            if top.iter().any(|entry| entry.path == TEMPLATES_FOLDER) {
                top.extend(resolver.tree(&repo, TEMPLATES_FOLDER, Depth::Flat)?);
            }
            let listed = |name: &&str| top.iter().find(|entry| entry.is_file() && entry.path == *name);
            let files = TOKENIZER_FILES
                .iter()
                .filter_map(listed)
                .map(|entry| entry.file(&repo))
                .collect();
            TokenizerListing {
                name: Some(repo.id.clone()),
                revision: Some(repo.revision.clone()),
                files,
            }
        };
        if listing.files.iter().all(|file| file.name != MAIN_FILE) {
            return Err(
                Error::usage(format!("the tokenizer `{name_or_path}` has no {MAIN_FILE}"))
                    .with_hint("write one with AutoTokenizer.from_pretrained(NAME).save_pretrained(DIR), and give DIR"),
            );
        }
        Ok(listing)
    }

    /// The tokenizer that a manifest pins.
    pub fn tokenizer_of(&self, recipe: &TokenizerRecipe) -> TokenizerListing {
        let repo = recipe
            .name
            .as_ref()
            .and_then(|id| Repo::new(RepoKind::Model, id, recipe.revision.as_deref()).ok());
        let root = repo.map(|repo| Place::Hub(Arc::new(repo), String::new()));
        let files = recipe.files.iter().map(|entry| {
            let own = entry.url.as_ref().and_then(|url| Place::parse(url).ok());
            SourceFile {
                copy: true,
                ..SourceFile::of_entry(entry, own.or_else(|| Some(root.as_ref()?.join(&entry.name))))
            }
        });
        TokenizerListing {
            name: recipe.name.clone(),
            revision: recipe.revision.clone(),
            files: files.collect(),
        }
    }
}

fn on_disk(path: &str) -> Result<TokenizerListing> {
    let path = std::path::absolute(path).map_err(|cause| Error::usage(format!("`{path}` is not a path: {cause}")))?;
    let folder = if path.is_dir() {
        Some(&*path)
    } else {
        path.parent().filter(|_| path.ends_with(MAIN_FILE) && path.exists())
    };
    let files = match folder {
        Some(folder) => {
            let present = TOKENIZER_FILES.iter().filter(|name| folder.join(name).is_file());
            present
                .map(|name| local_file(name, folder.join(name)))
                .collect::<Result<_>>()?
        }
        None => vec![local_file(MAIN_FILE, path)?],
    };
    let files = files
        .into_iter()
        .map(|file| SourceFile { copy: true, ..file })
        .collect();
    Ok(TokenizerListing {
        name: None,
        revision: None,
        files,
    })
}
