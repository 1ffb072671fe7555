//! A manifest as a source: exactly those bytes again, from wherever they can be had.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use shardfeed_error::{Error, IoContext, Kind, Result};
use shardfeed_manifest::{
    FileEntry, FileFormat, MAX_MANIFEST_BYTES, Manifest, Split, is_compressed_name, is_pack_rows,
};

use super::hub::HubSource;
use super::presets::Preset;
use super::resolver::Resolver;
use crate::net::Repo;
use crate::pack::{Pack, Unlisted};
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::listing::Listing;
use crate::resolve::listing::Splits;
use crate::resolve::memo::{Fresh, MANIFEST_PEEK, Question};
use crate::resolve::pattern::{base_name, expand_braces, has_wildcard, split_folder};
use crate::urls::split_scheme;
use crate::{MediaOptions, Selection, SourceFile, absolute_source};

pub(super) fn is_manifest_file(path: &Path) -> bool {
    let mut head = Vec::new();
    path.is_file()
        && File::open(path)
            .and_then(|file| file.take(MANIFEST_PEEK).read_to_end(&mut head))
            .is_ok()
        && Manifest::is_manifest(&head)
}

/// The manifest in `source`, if that is a local file and holds one, whatever its name.
pub fn local_manifest(source: &str) -> Result<Option<Manifest>> {
    let Ok(Place::Path(path)) = Place::parse(&absolute_source(source)) else {
        return Ok(None);
    };
    // A tool that rewrote it may have moved `kind` to the end.
    let is_named_so = base_name(source).contains("manifest") && source.ends_with(".json") && path.is_file();
    if Preset::named(source).is_some() || !(is_named_so || is_manifest_file(&path)) {
        return Ok(None);
    }
    let mut text = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut text))
        .doing("read", &path)?;
    if !Manifest::is_manifest(&text) {
        return Ok(None);
    }
    if text.len() as u64 > MAX_MANIFEST_BYTES {
        let limit = MAX_MANIFEST_BYTES >> 20;
        return Err(Error::unreadable(format!(
            "the manifest `{source}` is larger than the limit of {limit} MiB"
        )));
    }
    Manifest::parse(&text)
        .map(Some)
        .map_err(|error| error.within(format_args!("`{source}`")))
}

pub(super) struct ManifestFile;

impl Resolver for ManifestFile {
    fn claims(&self, source: &str) -> bool {
        is_manifest_file(source.as_ref())
    }

    fn list(&self, cx: &ListContext, sources: &[String]) -> Result<Listing> {
        let changed = || Error::integrity(format!("`{}` changed while it was being read", sources[0]));
        cx.manifest(local_manifest(&sources[0])?.ok_or_else(changed)?)
    }
}

impl ListContext<'_> {
    /// Looks into a lone URL or object whose name does not rule out a manifest.
    pub(super) fn remote_manifest(&self, source: &str) -> Result<Option<Manifest>> {
        let Ok(place @ (Place::Http(_) | Place::Object(..))) = Place::parse(source) else {
            return Ok(None);
        };
        let shown = place.to_string();
        let name = base_name(shown.split('?').next().unwrap_or_default()).to_ascii_lowercase();
        let is_likely = name.contains("manifest");
        let has_no_format = FileFormat::from_name(&name).is_none() && !is_compressed_name(&name) && !name.is_empty();
        let is_possible = name.ends_with(".json") || (has_no_format && (is_likely || matches!(place, Place::Http(_))));
        let is_pattern =
            source.contains('{') || (has_wildcard(source) && !matches!(place, Place::Http(_))) || name.contains('*');
        let is_pinned_data = self.fetcher.pin_of(&SourceFile::new("", Some(place.clone()))).is_some();
        if !is_possible || is_pattern || is_pinned_data || (self.selection.checksums.is_some() && !is_likely) {
            return Ok(None);
        }
        // With mirrors, the source's own host may well be gone.
        let is_optional = !is_likely && !self.selection.mirrors.is_empty();
        let text = self.remembered(&Question::new(&place, &["manifest"], Fresh::Briefly), async |retries| {
            let head = self.first_bytes(&place, if is_optional { 0 } else { retries }).await?;
            if !Manifest::is_manifest(&head) {
                return Ok(None);
            }
            let parse = |bytes: bytes::Bytes| Manifest::parse(&bytes).map(|manifest| Some(manifest.to_json()));
            match parse(head) {
                Ok(whole) => Ok(whole),
                Err(_) => self.document(&place, MAX_MANIFEST_BYTES, retries.min(2), parse).await,
            }
        });
        match text {
            Err(error) if error.kind == Kind::Offline || (is_optional && error.kind == Kind::Source) => Ok(None),
            text => text?.map(|text| Manifest::parse(text.as_bytes())).transpose(),
        }
    }

    /// How to list the manifest's source again, if it is a media folder.
    fn unlisted_packs(&self, manifest: &Manifest) -> Unlisted<SourceFile> {
        let at_commit = |source: &str| match (&manifest.revision, HubSource::parse(source)) {
            (Some(commit), Ok(HubSource { repo, path })) => format!("{repo}@{commit}/{path}"),
            _ => source.to_owned(),
        };
        let is_local = manifest.source.starts_with('/');
        let mut files = manifest.splits.values().flat_map(|split| &split.files);
        let is_of_first_release = !files.any(|file| file.revised || is_pack_rows(&file.name));
        let reading = manifest.recipe.reading.clone();
        let selection = Selection {
            sources: manifest.source.lines().map(at_commit).collect(),
            config: manifest.config.clone(),
            mirrors: self.selection.mirrors.clone(),
            file_format: Some(FileFormat::Images),
            media: MediaOptions {
                metadata: reading.metadata.clone(),
                reading,
                by_first_rules: is_local && is_of_first_release,
            },
            ..Selection::default()
        };
        Unlisted {
            selection,
            is_local,
            packs: OnceLock::new(),
        }
    }

    pub(in crate::resolve) fn manifest(&self, mut manifest: Manifest) -> Result<Listing> {
        let home = Home::of(&manifest);
        let packs = Pack::Within(Arc::new(self.unlisted_packs(&manifest)));
        let file = |entry: &FileEntry| {
            let is_pack = FileFormat::from_name(&entry.name) == Some(FileFormat::Images) || is_pack_rows(&entry.name);
            if entry.url.is_none() && is_pack {
                return Ok(SourceFile {
                    pack: Some(packs.clone()),
                    ..SourceFile::of_entry(entry, None)
                });
            }
            let own = entry.url.as_deref().map(Place::parse).transpose()?;
            let name = entry.piece.as_ref().map_or(&entry.name, |piece| &piece.file);
            Ok(SourceFile::of_entry(entry, own.or_else(|| home.place_of(name))))
        };
        let files_of =
            |(name, split): (&String, &Split)| Ok((name.clone(), split.files.iter().map(file).collect::<Result<_>>()?));
        let natural: Splits = manifest.splits.iter().map(files_of).collect::<Result<_>>()?;
        let all: Vec<SourceFile> = if self.selection.splits.is_empty() {
            Vec::new()
        } else {
            natural.values().flatten().cloned().collect()
        };
        let mut splits = self.choose(&manifest.source, &all, || Ok(natural))?;
        self.direct(&mut splits)?;

        let entries = manifest.splits.values().flat_map(|split| &split.files);
        let key = |entry: &FileEntry| (entry.name.clone(), Some(entry.sha256));
        let entries: HashMap<_, _> = entries.map(|entry| (key(entry), entry)).collect();
        let cut = |(name, files): (&String, &Vec<SourceFile>)| {
            let old = manifest.splits.get(name);
            let own: HashMap<_, _> = old
                .iter()
                .flat_map(|old| &old.files)
                .map(|entry| (key(entry), entry))
                .collect();
            let entry = |file: &SourceFile| {
                let key = (file.name.clone(), file.checksum.as_ref()?.sha256());
                let borrowed = || entries.get(&key).map(|entry| in_another_split(entry, &manifest));
                own.get(&key).map(|entry| (*entry).clone()).or_else(borrowed)
            };
            let files: Vec<FileEntry> = files.iter().filter_map(entry).collect();
            if let Some(old) = old.filter(|old| old.files == files) {
                return (name.clone(), old.clone());
            }
            // A schema covers its own split's files and no others.
            let names: std::collections::HashSet<&String> =
                old.iter().flat_map(|old| &old.files).map(|file| &file.name).collect();
            let schema = old
                .filter(|_| files.iter().all(|file| names.contains(&file.name)))
                .and_then(|old| old.schema.clone());
            let mut split = Split {
                schema,
                files,
                ..Split::default()
            };
            split.add_up();
            (name.clone(), split)
        };
        manifest.splits = splits.iter().map(cut).collect();
        let source = manifest.source.clone();
        let revision = manifest.revision.clone();
        let config = manifest.config.clone();
        let (card, decisions) = Default::default();
        let classes = manifest.classes.clone();
        Ok(Listing {
            source,
            revision,
            config,
            splits,
            format_of_pieces: manifest.recipe.file_format.filter(|format| format.has_pieces()),
            manifest: Some(manifest),
            card,
            classes,
            decisions,
        })
    }
}

/// Under a holdout, a file's counts are those of one split.
fn in_another_split(entry: &FileEntry, manifest: &Manifest) -> FileEntry {
    if manifest.recipe.choice.holdout.is_empty() {
        return entry.clone();
    }
    FileEntry {
        rows: None,
        tokens: None,
        skipped_rows: None,
        packed: None,
        largest_id: None,
        ..entry.clone()
    }
}

/// Where a manifest's `source` says that its files are.
#[derive(Default)]
struct Home {
    folder: Option<Place>,
    /// By their last part.
    urls: HashMap<String, Place>,
}

impl Home {
    fn of(manifest: &Manifest) -> Self {
        let first = manifest.source.lines().next().unwrap_or_default();
        let first = Preset::named(first).map_or_else(|| first.to_owned(), |preset| preset.base);
        match split_scheme(&first).as_ref().map(|(scheme, _)| scheme.as_str()) {
            Some("hf") => {
                let at_commit = |HubSource { repo, .. }| {
                    let repo = Repo::new(
                        repo.kind,
                        &repo.id,
                        Some(manifest.revision.as_ref().unwrap_or(&repo.revision)),
                    );
                    Some(Place::Hub(Arc::new(repo.ok()?), String::new()))
                };
                Self {
                    folder: HubSource::parse(&first).ok().and_then(at_commit),
                    ..Self::default()
                }
            }
            _ if manifest
                .splits
                .values()
                .flat_map(|split| &split.files)
                .all(|file| file.url.is_some()) =>
            {
                Self::default()
            }
            None if !first.starts_with('/') => Self::default(),
            _ => {
                let is_pattern = first.contains(['*', '{']);
                let urls = manifest
                    .source
                    .lines()
                    .flat_map(|line| expand_braces(line).unwrap_or_default());
                let urls = urls
                    .filter_map(|url| Some((base_name(url.split('?').next()?).to_owned(), Place::parse(&url).ok()?)));
                let folder = Place::parse(if is_pattern { split_folder(&first).0 } else { &first }).ok();
                Self {
                    folder,
                    urls: urls.collect(),
                }
            }
        }
    }

    fn place_of(&self, name: &str) -> Option<Place> {
        self.urls
            .get(name)
            .cloned()
            .or_else(|| Some(self.folder.as_ref()?.join(name)))
    }
}
