//! Joins many small files into one blob, so that they cost one digest, one table and one mapping.
//!
//! `F` is a source's file. A pack is one itself, and may be made of others.

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{IMAGE_PACK_MAGIC, PackedImage};

use crate::archive::Archive;
use crate::settings::Selection;

/// Where a file's bytes are.
#[derive(Clone)]
pub(crate) enum Holder<F> {
    /// Under its name in this folder.
    Folder(Arc<Path>),
    File(Arc<F>),
    Archive {
        archive: Arc<Archive<F>>,
        at: u64,
        size: u64,
    },
    /// The sample has no such file.
    Absent,
}

pub(crate) struct Member<F> {
    /// Its path below the folder.
    pub name: String,
    pub label: Option<usize>,
    pub size: u64,
    pub holder: Holder<F>,
}

#[derive(Clone)]
pub(crate) enum Pack<F> {
    Listed(Arc<Listed<F>>),
    /// The metadata of a pack's samples.
    Rows(Arc<[u8]>),
    /// A manifest names it.
    Within(Arc<Unlisted<F>>),
}

pub(crate) struct Listed<F> {
    pub members: Vec<Member<F>>,
    pub is_local: bool,
    /// How many of its split's packs are yet to be written.
    pub left: Arc<AtomicUsize>,
}

/// A source whose packs are listed when one is first needed.
pub(crate) struct Unlisted<F> {
    pub selection: Selection,
    pub is_local: bool,
    pub packs: OnceLock<Result<Vec<F>>>,
}

impl<F> Unlisted<F> {
    pub(crate) fn changed(&self) -> Error {
        let source = self.selection.sources.join("`, `");
        Error::integrity(format!("the files in `{source}` are not those of the manifest"))
            .with_hint("restore them; if they changed on purpose, write the manifest again")
    }
}

impl<F> Pack<F> {
    pub(crate) fn size_of(members: &[Member<F>]) -> u64 {
        let records = members
            .iter()
            .map(|member| (PackedImage::BYTES + member.name.len()) as u64 + member.size);
        IMAGE_PACK_MAGIC.len() as u64 + records.sum::<u64>()
    }

    /// Whether it is made with no network.
    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::Listed(listed) => listed.is_local,
            Self::Rows(_) => false,
            Self::Within(source) => source.is_local,
        }
    }
}
