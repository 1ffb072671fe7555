//! Decides which dataset a rank's request means, and whether it may have it.

use shardfeed_error::{Error, Result};
use shardfeed_fetch::{absolute_source, local_manifest};
use shardfeed_manifest::{Digest, Manifest, Recipe, TokenizerRecipe};

use crate::plan::holds;
use crate::spec::sorted;
use crate::tokenizer::TOKENIZER_JSON;
use crate::{DATASET_OPTIONS, Dataset, Engine, Options, Request, Spec, image_size, reading};

/// These say how to get the bytes, not which bytes.
const ROUTE_OPTIONS: [&str; 2] = ["mirror", "copy"];

/// The dataset that a daemon was told to serve.
pub(crate) struct Served {
    pub dataset: Dataset,
    sources: Vec<String>,
    options: Options,
    /// The source's content, if it is a manifest.
    manifest: Option<Manifest>,
}

impl Served {
    pub(crate) fn new(engine: &Engine, sources: &[String], options: &Options) -> Result<Self> {
        let (sources, mut options): (Vec<_>, _) =
            (sources.iter().map(|source| absolute_source(source)).collect(), options.clone());
        options.make_paths_absolute();
        // One that cannot be read fails with its own error when it is prepared.
        let manifest = if let [source] = sources.as_slice() { local_manifest(source).ok().flatten() } else { None };
        Ok(Self { dataset: engine.dataset(Spec::parse(sources.clone(), &options)?), sources, options, manifest })
    }

    fn is_named_by(&self, request: &Request) -> bool {
        match &request.manifest {
            Some(manifest) => self.manifest.as_ref() == Some(manifest),
            None => request.sources.is_empty() || request.sources == self.sources,
        }
    }

    /// Lays the request's options over the served ones, and says whether the served dataset is the outcome.
    fn overlay(&self, request: &mut Request) -> Result<bool> {
        let recipe = &self.dataset.shared().plan()?.recipe;
        ROUTE_OPTIONS.iter().for_each(|name| request.options.remove(name));
        drop_pinned(&mut request.options, recipe, "the daemon")?;
        let same_path =
            request.options.has("tokenizer") && request.options.text("tokenizer") == self.options.text("tokenizer");
        if let Some(tokenizer) = &recipe.tokenizer {
            drop_restated(request, tokenizer, same_path);
        }
        let mut inherited = self.options.clone();
        if request.options.has("tokenizer") || !request.tokenizer_files.is_empty() {
            ["tokenizer", "eos_id"].iter().for_each(|name| inherited.remove(name));
        }
        request.options.inherit(&inherited, DATASET_OPTIONS);
        request.sources.clone_from(&self.sources);
        let unchanged = Spec::parse(self.sources.clone(), &request.options)? == self.dataset.shared().spec;
        Ok(unchanged
            && request.tokenizer_files.is_empty()
            && request.columns.as_ref().is_none_or(|wanted| holds(recipe, wanted)))
    }

    /// Whether the request's manifest has the served split's very samples.
    fn has_samples_of(&self, request: &Request) -> Result<bool> {
        let Some(manifest) = &request.manifest else { return Ok(false) };
        let plain = DATASET_OPTIONS
            .iter()
            .all(|option| ROUTE_OPTIONS.contains(&option.name) || !request.options.has(option.name));
        let served = || self.dataset.shared().split(&request.split, false)?.fingerprint(&request.split);
        Ok(plain && request.tokenizer_files.is_empty() && manifest.fingerprint(&request.split)? == served()?)
    }
}

/// Takes out the options that may only repeat what `holder` has pinned, and refuses one that differs.
fn drop_pinned(options: &mut Options, pinned: &Recipe, holder: &str) -> Result<()> {
    image_size::drop_restated(options, &pinned.image_size, holder)?;
    reading::drop_restated(options, &pinned.reading, holder)
}

/// Takes out of a request whatever only repeats the served tokenizer.
fn drop_restated(request: &mut Request, served: &TokenizerRecipe, same_path: bool) {
    let digest =
        request.tokenizer_files.iter().find(|(name, _)| name == TOKENIZER_JSON).map(|(_, bytes)| Digest::of(bytes));
    let same = match (digest, request.options.text("tokenizer")) {
        _ if same_path => true,
        (Some(digest), _) => served.file(TOKENIZER_JSON).is_some_and(|file| file.sha256 == digest),
        (None, name) => name.is_none() || name == served.name.as_deref(),
    };
    if same {
        request.options.remove("tokenizer");
        request.tokenizer_files.clear();
        if request.options.text("eos_id") == served.eos_id.map(|id| id.to_string()).as_deref() {
            request.options.remove("eos_id");
        }
        if request.options.text("text_column") == Some(&served.text_column) {
            request.options.remove("text_column");
        }
    }
}

impl Engine {
    /// A `trusted` rank has the engine's own rights, and may open anything. Others get only what is served.
    pub(crate) fn choose(&self, mut request: Request, trusted: bool) -> Result<Dataset> {
        if let Some(manifest) = &request.manifest {
            drop_pinned(&mut request.options, &manifest.recipe, "the manifest")?;
        }
        if let Some(served) = self.0.served.get() {
            if served.is_named_by(&request) {
                if served.overlay(&mut request)? {
                    return Ok(served.dataset.clone());
                }
            } else if !trusted && served.has_samples_of(&request)? {
                return Ok(served.dataset.clone());
            } else if let Some(manifest) = &request.manifest
                && served.dataset.shared().plan().is_ok_and(|plan| plan.listing.source == manifest.source)
            {
                let routes: Vec<_> =
                    DATASET_OPTIONS.iter().copied().filter(|option| ROUTE_OPTIONS.contains(&option.name)).collect();
                request.options.inherit(&served.options, &routes);
            }
        }
        if !trusted {
            return Err(Error::usage(
                "this daemon runs as another user, and serves only the dataset that it was started with",
            )
            .with_hint("leave out the source and the dataset options, or start the daemon with the same ones"));
        }
        if request.sources.is_empty() && request.manifest.is_none() {
            return Err(
                Error::usage("no dataset was named").with_hint("give the Loader a source, or set SHARDFEED_SOURCE")
            );
        }
        // The path of a manifest plays no part, so that ranks with different mounts share the work.
        let sources = if request.manifest.is_some() { Vec::new() } else { request.sources };
        Ok(self.dataset(Spec {
            manifest: request.manifest,
            tokenizer_files: request.tokenizer_files,
            wanted_columns: request.columns.and_then(|names| sorted(names.into_iter())),
            offline: request.options.switch("offline")? && !self.settings().fetch.offline,
            ..Spec::parse(sources, &request.options)?
        }))
    }
}
