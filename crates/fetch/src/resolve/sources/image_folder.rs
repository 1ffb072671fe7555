//! Lists a folder of images as packs, with classes and an order that are torchvision's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::{Digest, FileFormat, IMAGE_PACK_EXTENSION};
use walkdir::WalkDir;

use super::image_classes::{self, Arranged, Labelled};
use crate::pack::{Image, Pack, PackedFolder};
use crate::resolve::decisions::Decisions;
use crate::resolve::disk::{cannot_open, is_cache, version_of};
use crate::{Progress, SourceFile};

/// torchvision's, so that the samples are numbered alike. A file's content decides how it is decoded.
const EXTENSIONS: [&str; 9] = ["jpg", "jpeg", "png", "ppm", "bmp", "pgm", "tif", "tiff", "webp"];
const OTHER_PICTURES: [&str; 7] = ["avif", "gif", "heic", "heif", "jfif", "jp2", "jxl"];
const MAX_CLASS_DEPTH: usize = 6;
/// A pack is a shard: enough of them to use every core, and few enough to map.
const PACK_BYTES: u64 = 128 << 20;

pub(super) struct ImageFolder {
    path: PathBuf,
    by_first_rules: bool,
    packs: OnceLock<Result<Vec<SourceFile>>>,
}

impl ImageFolder {
    pub(super) fn new(path: &str, by_first_rules: bool) -> Arc<Self> {
        Arc::new(Self {
            path: path.into(),
            by_first_rules,
            packs: OnceLock::new(),
        })
    }
}

impl PackedFolder for ImageFolder {
    fn pack(&self, name: &str, progress: &Progress, cancel: &Cancel) -> Result<Pack> {
        let list = || {
            let contents = walk(&self.path, progress, cancel)?;
            let arranged = if self.by_first_rules {
                contents.by_first_rules()
            } else {
                contents.arrange(&Decisions::default())
            };
            packs_of(&self.path, arranged, progress)
        };
        let packs = self.packs.get_or_init(list).as_ref().map_err(Error::clone)?;
        packs
            .iter()
            .find(|file| file.name == name)
            .and_then(|file| file.pack.clone())
            .ok_or_else(|| self.changed())
    }

    fn changed(&self) -> Error {
        Error::integrity(format!(
            "the images in `{}` are not those of the manifest",
            self.path.display()
        ))
        .with_hint("restore them; if they changed on purpose, write the manifest again")
    }
}

fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, extension)| extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

#[derive(Default)]
struct Contents {
    folders: BTreeSet<String>,
    images: Vec<String>,
    other_pictures: Vec<String>,
    other_data: Vec<String>,
}

impl Contents {
    fn by_first_rules(&self) -> Arranged {
        image_classes::by_first_rules(&self.folders, &self.images)
    }

    fn arrange(&self, decisions: &Decisions) -> Arranged {
        image_classes::arrange(&self.folders, &self.images, !self.other_data.is_empty(), decisions)
    }
}

fn walk(root: &Path, progress: &Progress, cancel: &Cancel) -> Result<Contents> {
    let is_visible = |entry: &walkdir::DirEntry| {
        let is_cache = entry.file_type().is_dir() && is_cache(entry.path());
        let name = entry.file_name().to_string_lossy();
        !(is_cache || name.starts_with('.') || matches!(&*name, "__MACOSX" | "lost+found"))
    };
    let mut contents = Contents::default();
    for entry in WalkDir::new(root)
        .min_depth(1)
        .follow_links(true)
        .into_iter()
        .filter_entry(is_visible)
    {
        cancel.check()?;
        progress.tick();
        let (path, depth, is_folder) = match &entry {
            Ok(entry) => (entry.path(), entry.depth(), entry.file_type().is_dir()),
            Err(cause) if cause.loop_ancestor().is_some() => continue,
            // A dangling link to an image is reported when its size is asked for.
            Err(cause) => match cause.path().filter(|path| path.is_symlink() && !path.exists()) {
                Some(link) => (link, cause.depth(), false),
                None => return Err(cannot_open(cause.path().unwrap_or(root), cause)),
            },
        };
        let name = path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
        if is_folder {
            contents.folders.extend((depth <= MAX_CLASS_DEPTH).then_some(name));
        } else if has_extension(&name, &EXTENSIONS) {
            contents.images.push(name);
        } else if has_extension(&name, &OTHER_PICTURES) {
            contents.other_pictures.push(name);
        } else if FileFormat::from_name(&name).is_some_and(|format| format != FileFormat::Text) {
            contents.other_data.push(name);
        }
    }
    Ok(contents)
}

/// The packs, named `SPLIT/NUMBER.images`, and the classes. Unless it is `forced`, a folder with as many other data
/// files has none.
pub(super) fn list(
    root: &Path,
    forced: bool,
    decisions: &Decisions,
    progress: &Progress,
    cancel: &Cancel,
) -> Result<(Vec<SourceFile>, Vec<String>)> {
    let mut contents = match walk(root, progress, cancel) {
        // The ordinary listing has its own say on what cannot be read.
        Err(_) if !forced => return cancel.check().map(|()| Default::default()),
        contents => contents?,
    };
    if contents.images.len() <= contents.other_data.len() && !forced {
        return Ok(Default::default());
    }
    contents.images.sort_unstable();
    let why = "the folder is mostly images; to read such files instead, name them or give --file-format";
    decisions.tell_left_out(contents.other_data.iter().map(String::as_str), why);
    let why = "an image folder takes the extensions that torchvision does; convert or rename it";
    decisions.tell_left_out(contents.other_pictures.iter().map(String::as_str), why);
    let mut arranged = contents.arrange(decisions);
    let classes = std::mem::take(&mut arranged.classes);
    let revised = arranged.splits != contents.by_first_rules().splits;
    let packs = packs_of(root, arranged, progress)?
        .into_iter()
        .map(|pack| SourceFile { revised, ..pack });
    Ok((packs.collect(), classes))
}

fn packs_of(root: &Path, arranged: Arranged, progress: &Progress) -> Result<Vec<SourceFile>> {
    let packs = arranged
        .splits
        .into_iter()
        .map(|(split, images)| cut_into_packs(root, split, images, progress));
    Ok(packs.collect::<Result<Vec<_>>>()?.concat())
}

fn cut_into_packs(root: &Path, split: &str, images: Labelled, progress: &Progress) -> Result<Vec<SourceFile>> {
    let mut packs = Vec::new();
    let mut members = Vec::new();
    let mut versions = Vec::new();
    let mut bytes = 0;
    let mut images = images.into_iter().peekable();
    while let Some((label, name)) = images.next() {
        progress.tick();
        let path = root.join(&name);
        if name.contains(char::REPLACEMENT_CHARACTER) && !path.exists() {
            return Err(Error::usage(format!("the name of `{name}` is not UTF-8")).with_hint("rename the file"));
        }
        let meta = path.metadata().map_err(|cause| cannot_open(&path, &cause))?;
        versions.push(format!("{} {label:?} {}", path.display(), version_of(&meta)));
        members.push(Image {
            name,
            label,
            size: meta.len(),
        });
        bytes += meta.len();
        if bytes >= PACK_BYTES || images.peek().is_none() {
            packs.push(SourceFile {
                size: Some(Pack::size_of(&members)),
                version: Some(Digest::of_parts(versions.drain(..)).to_string()),
                pack: Some(Pack::Listed(root.into(), std::mem::take(&mut members).into())),
                ..SourceFile::new(format!("{split}/{:06}.{IMAGE_PACK_EXTENSION}", packs.len()), None)
            });
            bytes = 0;
        }
    }
    Ok(packs)
}
