//! A source's files by name, wherever they are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use shardfeed_error::{Cancel, Result};
use walkdir::WalkDir;

use super::classes::Top;
use crate::archive::Container;
use crate::pack::Holder;
use crate::resolve::disk::{cannot_open, is_cache};
use crate::{Progress, SourceFile};

const MAX_CLASS_DEPTH: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    LocalFolder,
    /// A bucket, the Hub, or a glob.
    Listing,
    Archive(Container),
}

pub(super) struct Tree {
    pub origin: Origin,
    pub top: Top,
    pub files: BTreeMap<String, Holder<SourceFile>>,
    pub folders: BTreeSet<String>,
}

fn is_hidden(part: &str) -> bool {
    part.starts_with('.') || matches!(part, "__MACOSX" | "lost+found")
}

pub(super) fn is_visible(name: &str) -> bool {
    !name.split('/').any(is_hidden)
}

/// Empty at the top.
pub(super) fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').unwrap_or_default().0
}

/// All the folders that a file lies in.
pub(super) fn folders_above(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(at, _)| &name[..at])
}

/// Without `./` and doubled slashes. `None` for a name that would leave its folder.
pub(super) fn plain_name(name: &str) -> Option<String> {
    let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let leaves = name.starts_with('/') || name.contains(":/") || parts.contains(&"..");
    (!leaves).then(|| parts.join("/"))
}

impl Tree {
    pub(super) fn new(origin: Origin, top: Top) -> Self {
        Self {
            origin,
            top,
            files: BTreeMap::new(),
            folders: BTreeSet::new(),
        }
    }

    /// Says whether it took the place of another file of that name.
    pub(super) fn add(&mut self, name: String, holder: Holder<SourceFile>) -> bool {
        if !is_visible(&name) {
            return false;
        }
        if !self.folders.contains(folder_of(&name)) {
            self.folders.extend(folders_above(&name).map(str::to_owned));
        }
        self.files.insert(name, holder).is_some()
    }

    pub(super) fn of_folder(root: &Path, progress: &Progress, cancel: &Cancel) -> Result<Self> {
        let is_wanted = |entry: &walkdir::DirEntry| {
            let is_cache = entry.file_type().is_dir() && is_cache(entry.path());
            !(is_cache || is_hidden(&entry.file_name().to_string_lossy()))
        };
        let mut tree = Self::new(Origin::LocalFolder, Top::Named);
        let holder = Holder::Folder(Arc::from(root));
        for entry in WalkDir::new(root)
            .min_depth(1)
            .follow_links(true)
            .into_iter()
            .filter_entry(is_wanted)
        {
            cancel.check()?;
            progress.tick();
            let (path, depth, is_folder) = match &entry {
                Ok(entry) => (entry.path(), entry.depth(), entry.file_type().is_dir()),
                Err(cause) if cause.loop_ancestor().is_some() => continue,
                // A dangling link to a sample is reported when its size is asked for.
                Err(cause) => match cause.path().filter(|path| path.is_symlink() && !path.exists()) {
                    Some(link) => (link, cause.depth(), false),
                    None => return Err(cannot_open(cause.path().unwrap_or(root), cause)),
                },
            };
            let name = path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
            if is_folder {
                tree.folders.extend((depth <= MAX_CLASS_DEPTH).then_some(name));
            } else {
                tree.files.insert(name, holder.clone());
            }
        }
        Ok(tree)
    }
}
