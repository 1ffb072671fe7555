//! Files written for the user, outside the cache. Each appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use shardfeed_error::{Error, IoContext, Result};

use crate::Blob;
use crate::claim::{WithoutLocks, claim};
use crate::temp::{sync_parent, unique_suffix};

const TEMP_PREFIX: &str = ".shardfeed-tmp.";

/// A hidden file beside its destination, removed unless it is committed.
#[derive(Debug)]
pub struct Output {
    temp: PathBuf,
    path: PathBuf,
}

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).doing("find", path)?;
        let folder = path
            .parent()
            .ok_or_else(|| Error::usage("an output needs a file name"))?;
        fs::create_dir_all(folder).doing("create", folder)?;
        Ok(Self {
            temp: folder.join(format!("{TEMP_PREFIX}{}", unique_suffix())),
            path,
        })
    }

    /// Removes the hidden files that killed writers left in `folder`.
    pub fn sweep(folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            // A live writer locks its file, but only just after creating it.
            let settled = || {
                entry.metadata().is_ok_and(|meta| {
                    meta.nlink() == 1
                        && meta
                            .modified()
                            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() >= 60))
                })
            };
            if entry.file_name().to_string_lossy().starts_with(TEMP_PREFIX)
                && settled()
                && claim(&entry.path(), WithoutLocks::InUse).is_some()
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn write(self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let mut file = File::create_new(&self.temp).doing("write", &self.path)?;
        let _ = file.try_lock_shared();
        fill(&mut file)
            .and_then(|()| file.sync_all())
            .doing("write", &self.path)?;
        self.commit()
    }

    fn commit(self) -> Result<()> {
        fs::rename(&self.temp, &self.path)
            .and_then(|()| sync_parent(&self.path))
            .doing("write", &self.path)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temp);
    }
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    match fs::metadata(path) {
        // Renaming over /dev/stdout or a pipe would replace it.
        Ok(meta) if !meta.is_file() || path.starts_with("/dev") => fs::write(path, bytes).doing("write", path),
        _ => Output::new(path)?.write(|file| file.write_all(bytes)),
    }
}

/// Puts a blob's content at `path`: by reflink, else by hard link if it is the cache's read-only file, else by copy.
pub fn link_or_copy(blob: &Blob, path: &Path) -> Result<()> {
    let output = Output::new(path)?;
    if reflink_copy::reflink(&blob.path, &output.temp).is_ok() {
        File::open(&output.temp)
            .and_then(|file| file.sync_all())
            .doing("write", path)?;
        return output.commit();
    }
    if blob.in_cache && fs::hard_link(&blob.path, &output.temp).is_ok() {
        return output.commit();
    }
    let mut content = blob.reader()?;
    output.write(|file| io::copy(&mut content, file).map(drop))
}
