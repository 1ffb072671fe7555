//! Outputs for the user: the manifest, and layouts for programs that know nothing of shardfeed.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use shardfeed_error::{Error, IoContext, Result};
use shardfeed_fetch::{SourceFile, TOKENIZER_FILES, torchvision_folder};
use shardfeed_manifest::{FileEntry, Manifest, check_name};
use shardfeed_store::{Blob, Output, Verify, link_or_copy, write_atomically};

use crate::engine::{Dataset, DatasetState};
use crate::parallel::map_all;

/// `AutoTokenizer` asks for these, and offline it must be told that they do not exist.
const PROBED_FILES: [&str; 6] = [
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "tokenizer.model",
];

#[derive(Debug, Clone, Default)]
pub struct Outputs {
    pub manifest: Option<PathBuf>,
    pub export: Option<PathBuf>,
    pub hub_cache: Option<PathBuf>,
    /// Just the files, under their own names.
    pub files: Option<PathBuf>,
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        [&self.manifest, &self.export, &self.hub_cache, &self.files]
            .iter()
            .all(|path| path.is_none())
    }
}

impl Dataset {
    /// Refuses, before any shard is fetched, outputs that could not be written afterwards.
    pub fn check_outputs(&self, outputs: &Outputs) -> Result<()> {
        if let Some(path) = outputs.manifest.as_ref().filter(|path| path.is_dir()) {
            return Err(Error::usage(format!("`{}` is a folder", path.display())).with_hint("give -o a file name"));
        }
        if outputs.export.is_some()
            && self
                .state()
                .resolved()?
                .listing
                .splits
                .values()
                .flatten()
                .any(SourceFile::is_pack)
        {
            return Err(
                Error::usage("a media folder has no files to --export").with_hint("give other programs the folder")
            );
        }
        if outputs.export.is_some() && !self.state().resolved()?.recipe.choice.is_empty() {
            return Err(Error::usage(
                "--export gives other programs whole files, so where and holdout would not apply",
            )
            .with_hint("leave them out, or write a manifest with -o"));
        }
        if outputs.export.is_some()
            && let Some(format) = self.state().resolved()?.listing.format_of_pieces
        {
            let message = format!(
                "--export gives other programs whole files, and {} is read in pieces",
                format.name()
            );
            return Err(Error::usage(message).with_hint("give them the source itself, or write a manifest with -o"));
        }
        for folder in outputs.export.iter().chain(&outputs.hub_cache).chain(&outputs.files) {
            std::fs::create_dir_all(folder).doing("create", folder)?;
        }
        outputs
            .hub_cache
            .as_ref()
            .map_or(Ok(()), |_| self.state().hub_tokenizer().map(drop))
    }

    /// `manifest` is what [`Dataset::prepare`] returned. It is written last, so its presence vouches for the rest.
    pub fn write_outputs(&self, outputs: &Outputs, manifest: &Manifest) -> Result<()> {
        if let Some(folder) = &outputs.hub_cache {
            self.state().write_hub_cache(folder)?;
        }
        if let Some(folder) = &outputs.files {
            self.state().lay_out(folder, None, manifest)?;
        }
        if let Some(folder) = &outputs.export {
            self.state()
                .export(&std::path::absolute(folder).doing("find", folder)?, manifest)?;
        }
        outputs
            .manifest
            .as_ref()
            .map_or(Ok(()), |path| write_atomically(path, manifest.to_json().as_bytes()))
    }
}

impl DatasetState {
    /// Other programs check nothing, so what they are given is rehashed first.
    fn proved_blob(&self, file: &SourceFile, entry: &FileEntry) -> Result<Blob> {
        check_name(&entry.name)?;
        let blob = self.context().blob(file, Verify::Rehash, self.cancel())?;
        if blob.digest == entry.sha256 {
            return Ok(blob);
        }
        Err(Error::integrity(format!("`{}` changed while it was being exported", entry.name)).with_hint("run again"))
    }

    /// Puts each file in `folder`, and decompressed in `raw`.
    fn lay_out(&self, folder: &Path, raw: Option<&Path>, manifest: &Manifest) -> Result<()> {
        let listing = &self.resolved()?.listing;
        let mut files = HashMap::new();
        for (split, sources) in &listing.splits {
            for (file, entry) in sources.iter().zip(&manifest.split(split)?.files) {
                if files
                    .insert(&entry.name, (file, entry))
                    .is_some_and(|(_, other)| other.sha256 != entry.sha256)
                {
                    return Err(Error::usage(format!("two different files are named `{}`", entry.name))
                        .with_hint("export each split to a folder of its own, with --splits"));
                }
            }
        }
        std::iter::once(folder).chain(raw).for_each(Output::sweep);
        map_all(
            &files.into_values().collect::<Vec<_>>(),
            self.context().pool.threads(),
            self.cancel(),
            |(file, entry), _| {
                let blob = self.proved_blob(file, entry)?;
                link_or_copy(&blob, &folder.join(&entry.name))?;
                raw.map_or(Ok(()), |raw| {
                    unpack(&blob, &raw.join(entry.name.trim_end_matches(".gz")))
                })
            },
        )
        .map(drop)
    }

    fn export(&self, folder: &Path, manifest: &Manifest) -> Result<()> {
        let raw = torchvision_folder(&manifest.source).map(|name| folder.join(name).join("raw"));
        Output::sweep(folder);
        self.lay_out(&folder.join("files"), raw.as_deref(), manifest)?;
        let manifest_path = folder.join("manifest.json");
        let index_path = folder.join("data-files.json");
        write_atomically(&manifest_path, manifest.to_json().as_bytes())?;
        let variables = [
            ("HF_DATA_FILES_MANIFEST", index_path.as_path()),
            ("SHARDFEED_SOURCE", &manifest_path),
            ("SHARDFEED_CACHE_DIR", self.context().store.root()),
        ];
        write_atomically(
            &folder.join("env.sh"),
            &variables.map(|(name, path)| shell_export(name, path)).concat(),
        )?;
        let paths = |files: &[FileEntry]| files.iter().map(|file| folder.join("files").join(&file.name)).collect();
        let filled = manifest.splits.iter().filter(|(_, split)| !split.files.is_empty());
        let index: BTreeMap<&String, Vec<PathBuf>> = filled.map(|(name, split)| (name, paths(&split.files))).collect();
        let index = serde_json::to_string_pretty(&index).doing("write", &index_path)? + "\n";
        write_atomically(&index_path, index.as_bytes())
    }

    /// The tokenizer's name and commit.
    fn hub_tokenizer(&self) -> Result<(&str, &str)> {
        let tokenizer = self.resolved()?.recipe.tokenizer.as_ref();
        let named = tokenizer.and_then(|tokenizer| tokenizer.name.as_deref().zip(tokenizer.revision.as_deref()));
        let (name, commit) = named.ok_or_else(|| {
            Error::usage("--hub-cache needs a tokenizer from the Hub").with_hint("add --tokenizer NAME")
        })?;
        check_name(name).and(check_name(commit))?;
        Ok((name, commit))
    }

    fn write_hub_cache(&self, folder: &Path) -> Result<()> {
        let ((name, commit), Some(tokenizer)) = (self.hub_tokenizer()?, &self.resolved()?.tokenizer) else {
            return Ok(());
        };
        let repo = folder.join(format!("models--{}", name.replace('/', "--")));
        for (file, entry) in tokenizer.files.iter().zip(&tokenizer.recipe.files) {
            link_or_copy(
                &self.proved_blob(file, entry)?,
                &repo.join("snapshots").join(commit).join(&entry.name),
            )?;
        }
        for absent in PROBED_FILES.iter().filter(|name| tokenizer.recipe.file(name).is_none()) {
            write_atomically(&repo.join(".no_exist").join(commit).join(absent), b"")?;
        }
        let asked = self
            .spec()
            .tokenizer
            .as_deref()
            .and_then(|name| Some(name.split_once('@')?.1));
        for reference in asked.filter(|asked| *asked != commit).into_iter().chain(["main"]) {
            check_name(reference)?;
            let path = repo.join("refs").join(reference);
            let old = std::fs::read_to_string(&path).unwrap_or_default();
            if !old.is_empty() && old != commit && holds_a_model(&repo.join("snapshots").join(old.trim())) {
                tracing::warn!(
                    "`{}` stays at {old:.40}, whose snapshot holds more than a tokenizer; \
                     to load the pinned tokenizer, pass revision=\"{commit}\"",
                    path.display()
                );
                continue;
            }
            // A newline here would become part of the snapshot's path.
            write_atomically(&path, commit.as_bytes())?;
        }
        Ok(())
    }
}

fn holds_a_model(snapshot: &Path) -> bool {
    let mut entries = std::fs::read_dir(snapshot).into_iter().flatten().flatten();
    entries.any(|entry| {
        TOKENIZER_FILES
            .iter()
            .all(|name| !Path::new(name).starts_with(entry.file_name()))
    })
}

fn unpack(blob: &Blob, path: &Path) -> Result<()> {
    let mut content = flate2::bufread::MultiGzDecoder::new(BufReader::new(blob.reader()?));
    Output::new(path)?.write(|file| {
        let mut file = io::BufWriter::with_capacity(1 << 20, file);
        io::copy(&mut content, &mut file).and_then(|_| io::Write::flush(&mut file))
    })
}

/// Inside single quotes every byte but the quote is itself.
fn shell_export(name: &str, value: &Path) -> Vec<u8> {
    let pieces: Vec<&[u8]> = value.as_os_str().as_bytes().split(|byte| *byte == b'\'').collect();
    [
        format!("export {name}='").as_bytes(),
        &pieces.join(&br"'\''"[..]),
        b"'\n",
    ]
    .concat()
}
