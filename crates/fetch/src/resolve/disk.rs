//! Files on this machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use shardfeed_error::{Error, Result};

use crate::SourceFile;
use crate::place::Place;

pub(super) fn cannot_open(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::source(format!("cannot open `{}`: {cause}", path.display())).with_hint("check the path and its permissions")
}

/// Changes whenever the file does.
pub(super) fn version_of(meta: &fs::Metadata) -> String {
    format!(
        "{} {:?}",
        meta.len(),
        [meta.mtime(), meta.mtime_nsec(), meta.ctime(), meta.ctime_nsec()]
    )
}

pub(super) fn local_file(name: &str, path: PathBuf) -> Result<SourceFile> {
    let meta = fs::metadata(&path).map_err(|cause| cannot_open(&path, &cause))?;
    if !meta.is_file() {
        return Err(Error::usage(format!("`{}` is not a regular file", path.display()))
            .with_hint("the data is read more than once, so save it to a file first"));
    }
    let version = Some(version_of(&meta));
    Ok(SourceFile {
        size: Some(meta.len()),
        version,
        ..SourceFile::new(name, Some(Place::Path(path)))
    })
}

/// A cache that shares its folder with other work has no tag, and is known by its own subfolders.
pub(super) fn is_cache(folder: &Path) -> bool {
    let is_ours = |name: &std::ffi::OsStr| {
        shardfeed_store::FOLDERS
            .iter()
            .chain(&[shardfeed_store::POLICY])
            .any(|ours| name == *ours)
    };
    folder.file_name().is_some_and(is_ours) || folder.join("CACHEDIR.TAG").exists()
}
