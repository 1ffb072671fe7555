//! A zip or tar archive whose members are read by their place in it. No name in it ever becomes a path.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shardfeed_error::{Cancel, Error, IoContext, Result};
use shardfeed_manifest::Digest;
use shardfeed_store::{Blob, Temp};
use zip::ZipArchive;

/// As for any compressed file.
const FREE_EXPANSION_BYTES: u64 = 1 << 30;
const MAX_EXPANSION: u64 = 500;
const MAX_MEMBERS: usize = 20_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Container {
    Zip,
    Tar,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// Each file's name, its number in a zip or its offset in a tar, and its size.
    pub files: Vec<(String, u64, u64)>,
    pub links: Vec<String>,
}

impl Index {
    pub(crate) fn add(&mut self, archive: &str, name: String, place: Option<(u64, u64)>) -> Result<()> {
        if self.files.len() + self.links.len() == MAX_MEMBERS {
            let message = format!("`{archive}` has more members than the limit of {MAX_MEMBERS}");
            return Err(Error::unreadable(message).with_hint("unpack it, and name the folder"));
        }
        match place {
            Some((at, size)) => self.files.push((name, at, size)),
            None => self.links.push(name),
        }
        Ok(())
    }

    pub(crate) fn of_zip(name: &str, file: File) -> Result<Self> {
        let size = file.metadata().doing("read", name.as_ref())?.len();
        let mut zip = open_zip(name, file)?;
        let mut index = Self::default();
        let mut room = FREE_EXPANSION_BYTES.max(size.saturating_mul(MAX_EXPANSION));
        for at in 0..zip.len() {
            let member = zip.by_index_raw(at).map_err(|cause| damaged(name, &cause))?;
            room = room.checked_sub(member.size()).ok_or_else(|| {
                let message = format!("`{name}` expands past the limit of 1 GiB or {MAX_EXPANSION} times its size");
                Error::unreadable(message).with_hint("if the data really is that repetitive, unpack it yourself")
            })?;
            // macOS writes UTF-8 without the flag for it, and Windows has written backslashes.
            let own = match str::from_utf8(member.name_raw()) {
                Ok(own) => own.replace('\\', "/"),
                Err(_) => member.name().map_err(|cause| damaged(name, &cause))?.replace('\\', "/"),
            };
            if !own.ends_with('/') {
                index.add(name, own, (!member.is_symlink()).then_some((at as u64, member.size())))?;
            }
        }
        Ok(index)
    }
}

fn damaged(name: &str, cause: &dyn std::fmt::Display) -> Error {
    Error::unreadable(format!("`{name}` cannot be read as zip: {cause}"))
        .with_hint("fetch it again if it is damaged; unpack it yourself if it has a password, or is not deflated")
}

pub(crate) fn file_of(blob: &Blob) -> Result<File> {
    blob.reader()?.try_clone().doing("open", &blob.path)
}

fn open_zip(name: &str, file: File) -> Result<ZipArchive<BufReader<File>>> {
    ZipArchive::new(BufReader::new(file)).map_err(|cause| damaged(name, &cause))
}

/// An archive as it was listed. `F` says where to get it.
pub(crate) struct Archive<F> {
    pub file: F,
    pub digest: Digest,
    pub container: Container,
    /// A compressed tar cannot be read out of order, so its packs share a copy that is not compressed.
    pub unpacked: Mutex<Option<Arc<Temp>>>,
}

pub(crate) enum Opened {
    Zip(Blob, Box<ZipArchive<BufReader<File>>>),
    Tar(Blob),
    Unpacked(Arc<Temp>),
}

impl Opened {
    pub(crate) fn zip(name: &str, blob: Blob) -> Result<Self> {
        let zip = open_zip(name, file_of(&blob)?)?;
        Ok(Self::Zip(blob, Box::new(zip)))
    }

    pub(crate) fn read(&mut self, archive: &str, at: u64, size: u64, cancel: &Cancel) -> Result<Vec<u8>> {
        cancel.check()?;
        let (file, path) = match self {
            Self::Zip(_, zip) => {
                let member = zip.by_index(at as usize).map_err(|cause| damaged(archive, &cause))?;
                let mut bytes = Vec::new();
                member
                    .take(size + 1)
                    .read_to_end(&mut bytes)
                    .map_err(|cause| damaged(archive, &cause))?;
                if bytes.len() as u64 != size {
                    return Err(damaged(archive, &"it is not of the size that the archive states"));
                }
                return Ok(bytes);
            }
            Self::Tar(blob) => (blob.reader()?, blob.path.as_path()),
            Self::Unpacked(temp) => (temp.file(), temp.path()),
        };
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, at).doing("read", path)?;
        Ok(bytes)
    }

    pub(crate) fn check_untouched(&self) -> Result<()> {
        match self {
            Self::Zip(blob, _) | Self::Tar(blob) => blob.check_untouched(),
            Self::Unpacked(_) => Ok(()),
        }
    }
}

pub(crate) fn is_plain_tar(blob: &Blob) -> Result<bool> {
    let mut magic = [0; 5];
    Ok(blob.reader()?.read_exact_at(&mut magic, 257).is_ok() && magic == *b"ustar")
}

pub(crate) fn append(temp: &Temp, bytes: &[u8]) -> Result<()> {
    temp.file().write_all(bytes).doing("write", temp.path())
}
