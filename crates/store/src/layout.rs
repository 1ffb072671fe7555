//! The cache's folders and permissions, and the file system under them.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use rustix::fs::{Access, FlockOperation};
use rustix::io::Errno;
use shardfeed_error::{Error, IoContext, Result};
use shardfeed_manifest::Digest;

pub(crate) const TMP: &str = "tmp-v1";
pub(crate) const LOCKS: &str = "locks-v1";
pub(crate) const RECORDS: &str = "records-v1";
pub(crate) const JOURNAL_SUFFIX: &str = ".journal";
/// Those that every cache has.
pub const FOLDERS: [&str; 5] = [
    EntryKind::Blobs.folder(),
    EntryKind::Tables.folder(),
    RECORDS,
    LOCKS,
    TMP,
];
/// A millisecond apart.
const LEASE_TRIES: usize = 50;
const CACHEDIR_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# This folder is a shardfeed cache.\n";

/// `statfs` types on which a mapped file can vanish under the reader: NFS, Lustre, GPFS, CIFS, SMB2, Ceph, FUSE,
/// BeeGFS, 9P, WekaFS, PanFS and AFS.
const NETWORK_TYPES: [u32; 12] = [
    0x6969,
    0x0bd0_0bd0,
    0x4750_4653,
    0xff53_4d42,
    0xfe53_4d42,
    0x00c3_6400,
    0x6573_5546,
    0x1983_0326,
    0x0102_1997,
    0x1803_1977,
    0xaad7_aaea,
    0x5346_414f,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum EntryKind {
    Blobs,
    Tables,
}

impl EntryKind {
    pub(crate) const fn folder(self) -> &'static str {
        match self {
            Self::Blobs => "blobs-v1",
            Self::Tables => "tables-v1",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    /// Why nothing can be written, if so.
    read_only: Option<String>,
    /// The root is setgid and group-writable, so what we make is for the whole group whatever the umask says.
    shared: bool,
    network: bool,
}

impl Store {
    /// Opens a cache, creating it if need be. One that cannot be written still serves what it holds.
    pub fn open(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root).doing("find", root)?;
        let created = fs::create_dir_all(&root);
        if root.exists() && !root.is_dir() {
            return Err(Error::usage(format!("the cache `{}` is not a folder", root.display())));
        }
        let shared = fs::metadata(&root).is_ok_and(|meta| meta.mode() & 0o2020 == 0o2020);
        let network = rustix::fs::statfs(&root).is_ok_and(|stat| NETWORK_TYPES.contains(&(stat.f_type as u32)));
        let mut store = Self {
            root,
            read_only: None,
            shared,
            network,
        };
        match created.and_then(|()| store.create_folders()) {
            Err(cause) if cause.kind() == ErrorKind::StorageFull => return Err(cause).doing("create", &store.root),
            outcome => store.read_only = outcome.err().map(|cause| cause.to_string()),
        }
        Ok(store)
    }

    pub(crate) fn create_folder(&self, name: &str) -> std::io::Result<()> {
        let path = self.root.join(name);
        match fs::create_dir(&path) {
            Ok(()) if self.shared => {
                fs::set_permissions(&path, Permissions::from_mode(fs::metadata(&path)?.mode() | 0o2070))
            }
            Err(cause) if !path.is_dir() => Err(cause),
            _ => Ok(()),
        }
    }

    fn create_folders(&self) -> std::io::Result<()> {
        FOLDERS.iter().try_for_each(|name| self.create_folder(name))?;
        rustix::fs::access(self.root.join(TMP), Access::WRITE_OK)?;
        let tag = self.root.join("CACHEDIR.TAG");
        let is_ours = |entry: fs::DirEntry| {
            FOLDERS
                .iter()
                .chain(&["lost+found"])
                .any(|name| entry.file_name() == *name)
        };
        // Backup tools pass over all of a folder that has it, so it is not for one that holds other work.
        if !tag.exists() && fs::read_dir(&self.root).is_ok_and(|entries| entries.flatten().all(is_ours)) {
            let _ = fs::write(tag, CACHEDIR_TAG);
        }
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, kind: EntryKind, name: Digest) -> PathBuf {
        self.root.join(kind.folder()).join(name.to_string())
    }

    pub fn is_writable(&self) -> bool {
        self.read_only.is_none()
    }

    pub fn is_on_network(&self) -> bool {
        self.network
    }

    pub fn require_writable(&self) -> Result<()> {
        self.read_only.as_ref().map_or(Ok(()), |cause| {
            Err(
                Error::other(format!("cannot write to the cache `{}`: {cause}", self.root.display()))
                    .with_hint("prefetch where it is writable, or choose another with --cache-dir"),
            )
        })
    }

    pub fn require_space(&self, bytes: u64) -> Result<()> {
        let Ok(stat) = rustix::fs::statvfs(&self.root) else {
            return Ok(());
        };
        let free = stat.f_bavail.saturating_mul(stat.f_frsize);
        // Some FUSE file systems report no size at all.
        if bytes <= free || stat.f_blocks == 0 {
            return Ok(());
        }
        let root = self.root.display();
        let bytes = ByteSize(bytes);
        let free = ByteSize(free);
        Err(Error::no_space(format!(
            "not enough space in the cache `{root}`: {bytes} needed, {free} free"
        )))
    }

    /// Opens a published file and leases it. The kernel holds the lease until the last descriptor or mapping of this
    /// very opening is gone, in whichever process that is.
    pub fn lease(&self, kind: EntryKind, name: Digest) -> Result<Option<File>> {
        let path = self.path(kind, name);
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.doing("open", &path)?,
        };
        // Whoever looks for a file to evict locks it for a moment. With no lock at all, the open file is still whole.
        for _ in 0..LEASE_TRIES {
            if rustix::fs::flock(&file, FlockOperation::NonBlockingLockShared) != Err(Errno::WOULDBLOCK) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.mark_used(name);
        Ok(Some(file))
    }

    /// Runs `work` again if a folder was missing, for cleaners of scratch disks remove empty ones.
    pub(crate) fn with_folders<T>(&self, work: impl Fn() -> std::io::Result<T>) -> std::io::Result<T> {
        match work() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(&self.root)?;
                self.create_folders()?;
                work()
            }
            outcome => outcome,
        }
    }

    /// Creates a file that must not exist yet, with the cache's permissions.
    pub(crate) fn create_new(&self, path: &Path) -> std::io::Result<File> {
        let file = self.with_folders(|| {
            File::options()
                .read(true)
                .write(true)
                .create_new(true)
                .mode(0o666)
                .open(path)
        })?;
        if self.shared {
            file.set_permissions(Permissions::from_mode(file.metadata()?.mode() | 0o060))?;
        }
        Ok(file)
    }

    /// The names in one of the cache's folders.
    pub(crate) fn names_in(&self, folder: &str) -> impl Iterator<Item = (String, PathBuf)> + use<> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
    }
}

pub(crate) fn journal_path(data: &Path) -> PathBuf {
    let mut path = data.as_os_str().to_owned();
    path.push(JOURNAL_SUFFIX);
    path.into()
}

/// Whether `path` still names the file that `file` has open.
pub(crate) fn is_same_file(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}
