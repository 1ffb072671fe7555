//! Datasets known by a short name. What is known of them is in `presets.json`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use shardfeed_error::{Error, Kind, Result};
use shardfeed_manifest::{Checksum, Column};

use super::hub::HubSource;
use super::resolver::Resolver;
use crate::SourceFile;
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::found::Found;
use crate::resolve::listing::Listing;
use crate::resolve::memo::Fresh;
use crate::resolve::pattern::expand_braces;

#[derive(Deserialize)]
pub(super) struct Preset {
    name: String,
    pub base: String,
    torchvision: Option<String>,
    columns: Vec<Column>,
    #[serde(default)]
    files: Vec<PresetFile>,
    default_config: Option<String>,
    /// For a dataset on the Hub: each config's splits and their files' names, so that a mirror needs no listing.
    #[serde(default)]
    configs: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct PresetFile {
    name: String,
    size: Option<u64>,
    digest: String,
}

impl Preset {
    pub(super) fn named(name: &str) -> Option<Self> {
        let presets: Vec<Self> = serde_json::from_str(include_str!("presets.json")).ok()?;
        presets.into_iter().find(|preset| preset.name == name)
    }
}

/// The folder in which torchvision looks for a manifest's `source`, if it is one of its datasets.
pub fn torchvision_folder(manifest_source: &str) -> Option<&'static str> {
    let folder = Preset::named(manifest_source)?.torchvision?;
    ["FashionMNIST", "MNIST"].into_iter().find(|known| *known == folder)
}

pub(super) struct Presets;

impl Resolver for Presets {
    fn claims(&self, source: &str) -> bool {
        Preset::named(source).is_some()
    }

    fn list(&self, cx: &ListContext, sources: &[String]) -> Result<Listing> {
        let preset = Preset::named(&sources[0]).ok_or_else(|| Error::panicked("finding a preset"))?;
        let mut found = cx.preset(&preset)?;
        found.card.features = Some(preset.columns);
        cx.arrange(found)
    }
}

impl ListContext<'_> {
    pub(super) fn preset(&self, preset: &Preset) -> Result<Found> {
        if let Some(default_config) = &preset.default_config {
            return self.hub_preset(preset, self.selection.config.as_ref().unwrap_or(default_config));
        }
        let base = Place::parse(&preset.base)?;
        let file = |listed: &PresetFile| SourceFile {
            size: listed.size,
            checksum: Checksum::from_hex(&listed.digest),
            needs_url: false,
            ..SourceFile::new(&listed.name, Some(base.join(&listed.name)))
        };
        Ok(Found::new(preset.name.clone(), preset.files.iter().map(file).collect()))
    }

    fn hub_preset(&self, preset: &Preset, config: &str) -> Result<Found> {
        let source = HubSource::parse(&preset.base)?;
        let Some(splits) = preset.configs.get(config) else {
            return self.hub(&[source], Fresh::Always, None);
        };
        let from_names = || -> Result<Found> {
            let root = Place::Hub(Arc::new(source.repo.clone()), String::new());
            let names = splits
                .values()
                .map(|names| expand_braces(names))
                .collect::<Result<Vec<_>>>()?
                .concat();
            let files = names
                .iter()
                .map(|name| SourceFile::new(name, Some(root.join(name))))
                .collect();
            Ok(Found::new(preset.base.clone(), files))
        };
        // The Hub's own listing has the last word on how many shards there are.
        let any_shard = |names: &str| format!("{}*.json.gz", names.split('{').next().unwrap_or_default());
        let layout = splits
            .iter()
            .map(|(split, names)| (split.clone(), vec![any_shard(names)]))
            .collect();
        let found = if self.selection.mirrors.is_empty() {
            match self.hub(std::slice::from_ref(&source), Fresh::Always, Some(layout)) {
                // It may have come from a mirror.
                Err(error) if error.kind == Kind::Offline => from_names()?,
                found => found?,
            }
        } else {
            from_names()?
        };
        Ok(Found {
            config: Some(config.to_owned()),
            ..found
        })
    }
}
