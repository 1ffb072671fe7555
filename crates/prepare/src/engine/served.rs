//! A dataset that a daemon was told to serve, and which requests mean it.

use shardfeed_error::Result;
use shardfeed_fetch::{absolute_source, local_manifest};
use shardfeed_manifest::{Digest, Manifest, Recipe, TokenizerRecipe};
use shardfeed_store::Eviction;

use super::dataset::Dataset;
use crate::request::{
    DATASET_OPTIONS, DatasetSpec, Options, Request, TOKENIZER_JSON, TokenizerFiles, choice, image_size, reading, tuning,
};

/// These say how to get the bytes, not which bytes.
const ROUTE_OPTIONS: [&str; 2] = ["mirror", "copy"];

pub(super) struct Served {
    pub dataset: Dataset,
    sources: Vec<String>,
    options: Options,
    /// The source's content, if it is a manifest.
    manifest: Option<Manifest>,
}

impl Served {
    pub(super) fn new(mut request: Request, open: impl FnOnce(DatasetSpec) -> Dataset) -> Result<Self> {
        request.sources = request.sources.iter().map(|source| absolute_source(source)).collect();
        request.options.make_paths_absolute();
        let dataset = open(request.spec()?);
        // One that cannot be read fails with its own error when it is prepared.
        let manifest = match request.sources.as_slice() {
            [source] => local_manifest(source).ok().flatten(),
            _ => request.manifest,
        };
        Ok(Self {
            dataset,
            sources: request.sources,
            options: request.options,
            manifest,
        })
    }

    pub(super) fn is_named_by(&self, request: &Request) -> bool {
        match (&request.manifest, &self.manifest) {
            (Some(theirs), ours) => ours.as_ref() == Some(theirs),
            // It is a source of a pinned mixture, which has no file of its own to be named by.
            (None, Some(ours)) if self.sources.is_empty() => ours.source.lines().eq(&request.sources),
            (None, _) => request.sources.is_empty() || request.sources == self.sources,
        }
    }

    /// How many of its dataset options the request leaves out.
    pub(super) fn options_omitted_by(&self, request: &Request) -> usize {
        let is_omitted = |name: &&str| self.options.has(name) && !request.options.has(name);
        DATASET_OPTIONS
            .iter()
            .map(|option| option.name)
            .filter(is_omitted)
            .count()
    }

    /// Lays the request's options over the served ones, and says whether the served dataset is the outcome.
    pub(super) fn overlay(&self, request: &mut Request) -> Result<bool> {
        let resolved = self.dataset.state().resolved()?;
        let recipe = &resolved.recipe;
        ROUTE_OPTIONS.iter().for_each(|name| request.options.remove(name));
        drop_pinned(&mut request.options, recipe, "the daemon")?;
        let same_path =
            request.options.has("tokenizer") && request.options.text("tokenizer") == self.options.text("tokenizer");
        if let Some(tokenizer) = &recipe.tokenizer {
            drop_restated(request, tokenizer, same_path);
        }
        let mut inherited = self.options.clone();
        if request.options.has("tokenizer") || !request.tokenizer_files.is_empty() {
            inherited.remove("tokenizer");
            // Stored ids keep the EOS that parts their documents.
            if !recipe.is_pretokenised() {
                inherited.remove("eos_id");
            }
        }
        request.options.inherit(&inherited, DATASET_OPTIONS);
        request.sources.clone_from(&self.sources);
        if self.sources.is_empty() {
            request.manifest.clone_from(&self.manifest);
        }
        let spec = DatasetSpec {
            manifest: self.dataset.state().spec().manifest.clone(),
            ..DatasetSpec::parse(self.sources.clone(), &request.options)?
        };
        let unchanged = spec == *self.dataset.state().spec();
        Ok(unchanged
            && request.tokenizer_files.is_empty()
            && request
                .columns
                .as_ref()
                .is_none_or(|wanted| resolved.is_held_by(recipe, wanted)))
    }

    /// Whether the request has a manifest of the served source.
    pub(super) fn is_source_of(&self, request: &Request) -> bool {
        let listed = || self.dataset.state().resolved().map(|resolved| &resolved.listing.source);
        let mut manifests = request.manifest.iter();
        manifests.any(|manifest| listed().is_ok_and(|source| *source == manifest.source))
    }

    /// A manifest of the served source is fetched by the same ways.
    pub(super) fn lend_routes(&self, request: &mut Request) {
        if self.is_source_of(request) {
            let routes = DATASET_OPTIONS
                .iter()
                .copied()
                .filter(|option| ROUTE_OPTIONS.contains(&option.name));
            request.options.inherit(&self.options, &routes.collect::<Vec<_>>());
        }
    }

    /// Whether the request's manifest has the served split's very samples.
    pub(super) fn has_samples_of(&self, request: &Request) -> Result<bool> {
        let Some(manifest) = &request.manifest else {
            return Ok(false);
        };
        let plain = DATASET_OPTIONS
            .iter()
            .all(|option| ROUTE_OPTIONS.contains(&option.name) || !request.options.has(option.name));
        let served = || {
            self.dataset
                .state()
                .split(&request.split, Eviction::Forbidden)?
                .fingerprint(&request.split)
        };
        Ok(plain && request.tokenizer_files.is_empty() && manifest.fingerprint(&request.split)? == served()?)
    }
}

/// Takes out the options that may only repeat what `holder` has pinned, and refuses one that differs.
pub(super) fn drop_pinned(options: &mut Options, pinned: &Recipe, holder: &str) -> Result<()> {
    image_size::drop_restated(options, &pinned.image_size, holder)?;
    choice::drop_restated(options, &pinned.choice, holder)?;
    reading::drop_restated_of_ids(options, pinned, holder)?;
    if let Some(tokenizer) = &pinned.tokenizer {
        tuning::drop_restated(options, &tokenizer.tuning, holder)?;
    }
    reading::drop_restated(options, &pinned.reading, holder)
}

/// Takes out of a request whatever only repeats the served tokenizer.
fn drop_restated(request: &mut Request, served: &TokenizerRecipe, same_path: bool) {
    let digest = request.tokenizer_files.content(TOKENIZER_JSON).map(Digest::of);
    let same = match (digest, request.options.text("tokenizer")) {
        _ if same_path => true,
        (Some(digest), _) => served.file(TOKENIZER_JSON).is_some_and(|file| file.sha256 == digest),
        (None, name) => name.is_none() || name == served.name.as_deref(),
    };
    if same {
        request.options.remove("tokenizer");
        request.tokenizer_files = TokenizerFiles::default();
        if request.options.text("eos_id") == served.eos_id.map(|id| id.to_string()).as_deref() {
            request.options.remove("eos_id");
        }
        if request.options.all("text_column").first() == Some(&served.text_column) {
            request.options.remove("text_column");
            request.options.remove("text_pair");
        }
    }
}
