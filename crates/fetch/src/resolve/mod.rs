//! Turns sources into lists of files, split by split.

mod card;
mod card_options;
mod checksums;
mod data_files;
mod decisions;
mod gather;
mod hub;
mod image_classes;
mod image_folder;
mod local;
mod manifest;
mod memo;
mod pattern;
mod presets;
mod revalidate;
mod saved;
mod split_names;
mod splits;
mod tokenizer;

use std::collections::BTreeMap;
use std::sync::Arc;

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::{Decision, Manifest, check_name};

use self::card::Chosen;
pub use self::card_options::CardOptions;
use self::decisions::Decisions;
use self::hub::HubSource;
pub(crate) use self::image_folder::ImageFolder;
pub use self::local::absolute_source;
pub use self::manifest::local_manifest;
use self::memo::Fresh;
use self::pattern::{Globs, base_name};
use self::presets::Preset;
pub use self::presets::torchvision_folder;
pub use self::split_names::find_split;
use self::splits::{Layout, Splits};
pub use self::tokenizer::{TOKENIZER_FILES, TokenizerListing};
use crate::place::{Place, split_scheme};
use crate::{Fetcher, Selection, SourceFile, redact};

#[derive(Debug, Clone)]
pub struct Listing {
    /// As a manifest records it.
    pub source: String,
    pub revision: Option<String>,
    pub config: Option<String>,
    pub splits: BTreeMap<String, Vec<SourceFile>>,
    /// The source, if it was a manifest, cut down to the same splits and files.
    pub manifest: Option<Manifest>,
    pub card: CardOptions,
    /// An image folder's.
    pub classes: Vec<String>,
    pub decisions: Vec<Decision>,
}

struct Resolver<'a> {
    fetcher: &'a Fetcher,
    selection: &'a Selection,
    revalidate: bool,
    cancel: &'a Cancel,
    decisions: Decisions,
}

/// A source's files, before they are put in splits.
#[derive(Default)]
struct Found {
    source: String,
    revision: Option<String>,
    config: Option<String>,
    files: Vec<SourceFile>,
    /// From a dataset card. Without it the files' names decide.
    layout: Option<Layout>,
    /// The config's, below which names count.
    folder: String,
    card: CardOptions,
    classes: Vec<String>,
    /// The user named these files, and not just their folder, so none may be left out.
    all_named: bool,
}

impl Found {
    fn new(source: String, files: Vec<SourceFile>) -> Self {
        Self { source, files, all_named: true, ..Self::default() }
    }

    fn configure(&mut self, Chosen { name, folder, layout, options }: Chosen) {
        self.config = Some(name).filter(|name| !name.is_empty());
        self.folder = folder;
        self.layout = layout;
        self.card = options;
    }
}

impl Fetcher {
    /// Lists any source. With `revalidate`, what was learnt of it before this process started is checked again.
    pub fn resolve(&self, selection: &Selection, revalidate: bool, cancel: &Cancel) -> Result<Listing> {
        Resolver::new(self, selection, revalidate, cancel).resolve()
    }

    /// Applies `selection` to a manifest, in place of its own sources.
    pub fn resolve_manifest(&self, manifest: Manifest, selection: &Selection, cancel: &Cancel) -> Result<Listing> {
        Resolver::new(self, selection, false, cancel).manifest(manifest)
    }
}

impl<'a> Resolver<'a> {
    fn new(fetcher: &'a Fetcher, selection: &'a Selection, revalidate: bool, cancel: &'a Cancel) -> Self {
        Self { fetcher, selection, revalidate, cancel, decisions: Decisions::default() }
    }

    fn resolve(&self) -> Result<Listing> {
        let sources = &self.selection.sources[..];
        let is_on_hub = |source: &String| split_scheme(source).is_some_and(|(scheme, _)| scheme == "hf");
        // A mistake in the options is reported before any server is asked.
        splits::wanted(self.selection)?;
        if sources.is_empty() || sources.iter().any(String::is_empty) {
            return Err(Error::usage("no source was given").with_hint("name one, or set SHARDFEED_SOURCE"));
        }
        if sources.iter().all(is_on_hub) {
            let sources = sources.iter().map(|source| HubSource::parse(source)).collect::<Result<Vec<_>>>()?;
            return self.arrange(self.hub(&sources, Fresh::Briefly, None)?);
        }
        if let [source] = sources {
            if let Some(preset) = Preset::named(source) {
                return self.arrange(self.preset(&preset)?);
            }
            if let Some(manifest) =
                local_manifest(source)?.map_or_else(|| self.remote_manifest(source), |found| Ok(Some(found)))?
            {
                return self.manifest(manifest);
            }
        }
        let is_whole = |source: &&String| {
            is_on_hub(source) || Preset::named(source).is_some() || manifest::is_manifest_file(source.as_ref())
        };
        if let Some(whole) = sources.iter().find(is_whole) {
            return Err(Error::usage(format!(
                "`{}` is a dataset by itself, and cannot be joined to other sources",
                redact(whole)
            ))
            .with_hint("prefetch each on its own; to train on several, use shardfeed.Mix"));
        }
        self.arrange(self.gather(sources)?)
    }

    fn arrange(&self, found: Found) -> Result<Listing> {
        let Found { source, revision, config, mut files, layout, folder, card, classes, all_named } = found;
        if let Some(wanted) = self.selection.config.as_ref().filter(|wanted| config.is_none() && *wanted != "default") {
            return Err(Error::usage(format!("`{source}` has no configs, so none called `{wanted}`"))
                .with_hint("leave out --config"));
        }
        let ignore = &self.selection.ignore;
        let ignored = Globs::across_folders(ignore)?;
        files.retain(|file| {
            let name = &file.name;
            !(ignored.matches(name)
                || ignored.matches(base_name(name))
                || ignore.iter().any(|end| !end.is_empty() && name.ends_with(end)))
        });
        let saved = if self.selection.every_file { None } else { self.apply_saved(&mut files)? };
        let natural = || {
            if self.selection.every_file {
                return Ok(Splits::from_iter((!files.is_empty()).then(|| ("train".to_owned(), files.clone()))));
            }
            if let Some(layout) = layout.as_ref().or(saved.as_ref()) {
                return self.by_layout(&files, layout);
            }
            let mut data = files.clone();
            self.keep_data(&mut data);
            Ok(split_names::by_names(&data, &folder, all_named, &self.decisions))
        };
        let mut splits = self.choose(&source, &files, natural)?;
        let decisions = self.decisions.take();
        if splits.is_empty() {
            let why: String = decisions.iter().map(|decision| format!("\n  {}", decision.text)).collect();
            return Err(Error::source(format!("no data file is in `{source}`{why}"))
                .with_hint("check the source and its --config"));
        }
        splits.values().flatten().try_for_each(|file| check_name(&file.name))?;
        self.direct(&mut splits)?;
        if let Some(checksums) = &self.selection.checksums {
            self.apply_checksums(checksums, splits.values_mut().flatten())?;
        }
        self.revalidate_pins(splits.values_mut().flatten())?;
        Ok(Listing { source, revision, config, splits, manifest: None, card, classes, decisions })
    }

    /// Applies `--mirror` and `--copy`.
    fn direct(&self, splits: &mut Splits) -> Result<()> {
        let mirrors: Arc<[Place]> =
            self.selection.mirrors.iter().map(|mirror| Place::parse(mirror)).collect::<Result<_>>()?;
        for file in splits.values_mut().flatten() {
            (file.mirrors, file.copy) = (mirrors.clone(), self.selection.copy);
        }
        Ok(())
    }
}
