//! Shared mappings and sealed memory files.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use arrow_buffer::Buffer;
use memmap2::{Advice, Mmap};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;
use shardfeed_error::{Error, Result};

/// A read-only view of a whole file. It keeps the file's lease alive after the descriptor is closed.
#[derive(Debug, Clone)]
pub struct Mapping(Arc<Mmap>);

pub(crate) enum Pages {
    /// Reading a file in these costs the kernel a seventh of the time.
    Huge,
    Small,
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapping {
    #[allow(unsafe_code)]
    pub fn new(file: &File) -> Result<Self> {
        // SAFETY: only published tables and sealed memory files are mapped, and nothing writes to or shortens those.
        let mapped = unsafe { Mmap::map(file) };
        mapped.map(|map| Self(Arc::new(map))).map_err(|cause| {
            Error::io("map a table", cause)
                .with_hint("each shard takes a mapping; raise vm.max_map_count if there are tens of thousands")
        })
    }

    /// A mapping that is only there to keep the lease. A forked child does not get it, and must not drop it.
    pub fn for_lease(file: &File) -> Result<Self> {
        let mapping = Self::new(file)?;
        let _ = mapping.0.advise(Advice::DontFork);
        Ok(mapping)
    }

    /// For what is not in memory yet. A kernel may ignore it.
    pub(crate) fn read_in(&self, pages: Pages) {
        let _ = self.0.advise(match pages {
            Pages::Huge => Advice::HugePage,
            Pages::Small => Advice::NoHugePage,
        });
    }

    pub(crate) fn buffer(&self) -> Buffer {
        bytes::Bytes::from_owner(self.clone()).into()
    }

    /// Faults a range in with one call. Returns false where touching it would raise SIGBUS.
    pub(crate) fn populate(&self, offset: usize, len: usize) -> bool {
        let outcome = self.0.advise_range(Advice::PopulateRead, offset, len);
        outcome.err().and_then(|cause| Errno::from_io_error(&cause)) != Some(Errno::FAULT)
    }
}

/// An anonymous file, outside `/dev/shm`, that vanishes with its last user.
pub fn memory_file() -> Result<File> {
    rustix::fs::memfd_create("shardfeed-table", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
        .map(File::from)
        .map_err(|cause| Error::io("create a table in memory", cause))
}

/// Makes a memory file immutable, and returns a descriptor that is fit to hand out.
pub fn seal(file: &File) -> Result<File> {
    let failed = |cause: std::io::Error| Error::io("seal a table in memory", cause);
    let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
    rustix::fs::fcntl_add_seals(file, seals).map_err(|cause| failed(cause.into()))?;
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        .or_else(|_| file.try_clone())
        .map_err(failed)
}
