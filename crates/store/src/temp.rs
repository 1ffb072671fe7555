//! A file that one writer owns until it is published.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FlockOperation, RenameFlags};
use rustix::io::Errno;
use shardfeed_error::{IoContext, Result};
use shardfeed_manifest::Digest;

use crate::layout::{TMP, is_same_file};
use crate::{EntryKind, Store};

/// Removed when dropped. Its shared lock tells `gc` that the writer is alive.
#[derive(Debug)]
pub struct Temp {
    file: File,
    path: PathBuf,
    pub(crate) keep: bool,
}

impl Store {
    pub fn temp(&self, stem: &str) -> Result<Temp> {
        self.require_writable()?;
        let path = self.root().join(TMP).join(format!("{stem}.{}", unique_suffix()));
        let file = self.create_new(&path).doing("create", &path)?;
        let _ = rustix::fs::flock(&file, FlockOperation::NonBlockingLockShared);
        Ok(Temp {
            file,
            path,
            keep: false,
        })
    }

    /// Gives `temp` its name, unless another writer got there first, and returns a lease on whichever file has it.
    ///
    /// Blobs are synced. Tables are not: every block is checked when read, and a bad one is rebuilt from its blob.
    pub fn publish(&self, temp: &Temp, kind: EntryKind, name: Digest) -> Result<File> {
        let path = self.path(kind, name);
        match self.publish_as(temp, kind, &path) {
            // Where locks do not work, `gc` or a resuming writer may have unlinked it. The open file is still ours alone.
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                let copy = self.temp("copy")?;
                temp.file()
                    .rewind()
                    .and_then(|()| io::copy(&mut temp.file(), &mut copy.file()))
                    .doing("write", &copy.path)?;
                self.publish_as(&copy, kind, &path).doing("publish", &path)?;
            }
            outcome => outcome.doing("publish", &path)?,
        }
        let lease = self
            .lease(kind, name)?
            .map_or_else(|| temp.file.try_clone().doing("open", &path), Ok)?;
        if is_same_file(&temp.file, &path) {
            self.stamp(name, &lease);
        }
        Ok(lease)
    }

    fn publish_as(&self, temp: &Temp, kind: EntryKind, path: &Path) -> io::Result<()> {
        temp.file
            .set_permissions(Permissions::from_mode(temp.file.metadata()?.mode() & 0o444))?;
        if kind == EntryKind::Blobs {
            temp.file.sync_all()?;
        }
        match self.with_folders(|| rename_without_replacing(&temp.path, path)) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(()),
            outcome => outcome?,
        }
        self.book_gain(temp.file.metadata()?.len());
        Ok(())
    }

    /// Makes the names of the blobs that were published so far outlast a power cut, as their content does.
    pub fn sync_names(&self) -> Result<()> {
        let folder = self.root().join(EntryKind::Blobs.folder());
        match sync_folder(&folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound || !self.is_writable() => Ok(()),
            outcome => outcome.doing("sync", &folder),
        }
    }
}

impl Temp {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Temp {
    fn drop(&mut self) {
        if !self.keep {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The process id keeps a forked child, which inherits the generator's state, apart from its parent.
pub(crate) fn unique_suffix() -> String {
    format!("{:x}-{:016x}", std::process::id(), fastrand::u64(..))
}

fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS and Lustre lack the flag, and some FUSE file systems lack hard links too.
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => match fs::hard_link(from, to) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists && !to.exists() => fs::rename(from, to),
            outcome => outcome,
        },
        outcome => Ok(outcome?),
    }
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), sync_folder)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(cause)
            if matches!(
                cause.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}
