//! Lists a folder of images as packs, with classes and an order that are torchvision's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::{Digest, FileFormat, IMAGE_PACK_EXTENSION};
use walkdir::WalkDir;

use crate::pack::{Image, Pack};
use crate::resolve::local::{cannot_open, version_of};
use crate::resolve::splits::{split_named, warn_left_out};
use crate::{Progress, SourceFile};

/// torchvision's, so that the samples are numbered alike. A file's content decides how it is decoded.
const EXTENSIONS: [&str; 9] = ["jpg", "jpeg", "png", "ppm", "bmp", "pgm", "tif", "tiff", "webp"];
/// A pack is a shard: enough of them to use every core, and few enough to map.
const PACK_BYTES: u64 = 128 << 20;

/// A folder whose packs are listed when one is first needed.
pub(crate) struct ImageFolder {
    path: PathBuf,
    packs: OnceLock<Result<Vec<SourceFile>>>,
}

impl ImageFolder {
    pub(super) fn new(path: &str) -> Arc<Self> {
        Arc::new(Self { path: path.into(), packs: OnceLock::new() })
    }

    pub(crate) fn pack(&self, name: &str, progress: &Progress, cancel: &Cancel) -> Result<Pack> {
        let packs =
            self.packs.get_or_init(|| list(&self.path, true, progress, cancel)).as_ref().map_err(Error::clone)?;
        packs.iter().find(|file| file.name == name).and_then(|file| file.pack.clone()).ok_or_else(|| self.changed())
    }

    pub(crate) fn changed(&self) -> Error {
        Error::integrity(format!("the images in `{}` are not those of the manifest", self.path.display()))
            .with_hint("restore them; if they changed on purpose, write the manifest again")
    }
}

fn is_image(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, extension)| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

#[derive(Default)]
struct Contents {
    /// The two top levels of folders.
    folders: BTreeSet<String>,
    images: Vec<String>,
    other_data: Vec<String>,
}

fn walk(root: &Path, progress: &Progress, cancel: &Cancel) -> Result<Contents> {
    let is_visible = |entry: &walkdir::DirEntry| {
        let is_cache = entry.file_type().is_dir() && entry.path().join("CACHEDIR.TAG").exists();
        let name = entry.file_name().to_string_lossy();
        !(is_cache || name.starts_with('.') || matches!(&*name, "__MACOSX" | "lost+found"))
    };
    let mut contents = Contents::default();
    for entry in WalkDir::new(root).min_depth(1).follow_links(true).into_iter().filter_entry(is_visible) {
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
            contents.folders.extend((depth <= 2).then_some(name));
        } else if is_image(&name) {
            contents.images.push(name);
        } else if FileFormat::from_name(&name).is_some_and(|format| format != FileFormat::Text) {
            contents.other_data.push(name);
        }
    }
    Ok(contents)
}

/// The packs, named `SPLIT/NUMBER.images`. Unless it is `forced`, a folder with as many other data files has none.
pub(super) fn list(root: &Path, forced: bool, progress: &Progress, cancel: &Cancel) -> Result<Vec<SourceFile>> {
    let Contents { folders, images, other_data } = match walk(root, progress, cancel) {
        // The ordinary listing has its own say on what cannot be read.
        Err(_) if !forced => return cancel.check().map(|()| Vec::new()),
        contents => contents?,
    };
    if images.len() <= other_data.len() && !forced {
        return Ok(Vec::new());
    }
    let why = "the folder is mostly images; to read such files instead, name them or give --file-format";
    warn_left_out(other_data.iter().map(String::as_str), why);
    let tops: BTreeSet<&str> = images.iter().filter_map(|name| Some(name.split_once('/')?.0)).collect();
    let (for_splits, others): (Vec<&str>, Vec<&str>) = tops.into_iter().partition(|top| split_named(top).is_some());
    let has_splits = !for_splits.is_empty() && others.is_empty();
    if let ([first, second, ..], [other, ..]) = (&for_splits[..], &others[..]) {
        tracing::warn!("`{first}` and `{second}` are taken for classes, not splits, because `{other}` has images too");
    }
    let class_of = |folder: &'_ String| match folder.split_once('/') {
        Some((top, class)) => (has_splits && split_named(top).is_some()).then(|| class.to_owned()),
        None => (!has_splits).then(|| folder.clone()),
    };
    let classes: Vec<String> = folders.iter().filter_map(class_of).collect::<BTreeSet<_>>().into_iter().collect();

    let (mut splits, mut loose) = (BTreeMap::<&str, Vec<(Option<usize>, String)>>::new(), Vec::new());
    for name in images {
        let (split, rest) = match name.split_once('/').filter(|_| has_splits) {
            Some((top, rest)) => (split_named(top), rest),
            None => ((!has_splits).then_some("train"), &name[..]),
        };
        let label =
            rest.split_once('/').and_then(|(class, _)| classes.binary_search_by(|known| known[..].cmp(class)).ok());
        match split {
            Some(split) => splits.entry(split).or_default().push((label, name)),
            None => loose.push(name),
        }
    }
    let mut packs = Vec::new();
    for (split, mut images) in splits {
        if images.iter().any(|(label, _)| label.is_some()) {
            loose.extend(images.extract_if(.., |(label, _)| label.is_none()).map(|(_, name)| name));
        }
        images.sort_unstable_by(|(a, x), (b, y)| (a, x.rsplit_once('/'), x).cmp(&(b, y.rsplit_once('/'), y)));
        packs.extend(cut_into_packs(root, split, images, progress)?);
    }
    warn_left_out(loose.iter().map(String::as_str), "it is in no class's folder");
    Ok(packs)
}

fn cut_into_packs(
    root: &Path,
    split: &str,
    images: Vec<(Option<usize>, String)>,
    progress: &Progress,
) -> Result<Vec<SourceFile>> {
    let (mut packs, mut members, mut versions, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let mut images = images.into_iter().peekable();
    while let Some((label, name)) = images.next() {
        progress.tick();
        let path = root.join(&name);
        if name.contains(char::REPLACEMENT_CHARACTER) && !path.exists() {
            return Err(Error::usage(format!("the name of `{name}` is not UTF-8")).with_hint("rename the file"));
        }
        let meta = path.metadata().map_err(|cause| cannot_open(&path, &cause))?;
        versions.push(format!("{} {label:?} {}", path.display(), version_of(&meta)));
        members.push(Image { name, label, size: meta.len() });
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
