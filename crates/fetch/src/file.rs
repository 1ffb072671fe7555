//! One file of a dataset: its name, what is known of its bytes, and where to get them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use shardfeed_manifest::{Checksum, Digest, FileEntry, Piece, is_pack_rows};

use crate::pack::{Holder, Pack};
use crate::place::Place;
use crate::validator::CutFrom;

/// How exactly the user, or a card, asked for a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Naming {
    Exact,
    /// As `*.json` does.
    Pattern,
    /// It lies in a folder, or matches a glob that ends in `*`.
    Found,
}

#[derive(Clone)]
pub struct SourceFile {
    pub name: String,
    pub size: Option<u64>,
    pub checksum: Option<Checksum>,
    /// Release 1 gave other rows for it, as far as a listing or a manifest knows.
    pub revised: bool,
    /// Where it is a shard of a token file or of MDS. The size and the checksum are then the piece's own.
    pub piece: Option<Piece>,
    pub(crate) naming: Naming,
    /// The place of its path in a card's list, which comes before its name in the order of files.
    pub(crate) rank: usize,
    /// Absent where a manifest does not say; then only the cache or a mirror has the file.
    pub(crate) origin: Option<Place>,
    pub(crate) pack: Option<Pack<Self>>,
    /// The files that were listed beside a token file and belong with it, such as its index.
    pub(crate) beside: Arc<[SourceFile]>,
    /// How a piece's files were when it was cut from them.
    pub(crate) cut_from: Option<Arc<CutFrom>>,
    /// Folders that are tried instead of the origin.
    pub(crate) mirrors: Arc<[Place]>,
    /// What a listing said of the content, short of a digest: an ETag or a time.
    pub(crate) version: Option<String>,
    /// The time of a pin that the origin has since contradicted.
    pub(crate) stale_pin: Option<SystemTime>,
    pub(crate) copy: bool,
    pub(crate) from_manifest: bool,
    /// A manifest's source and the file's name do not say where it is.
    pub(crate) needs_url: bool,
}

impl SourceFile {
    pub(crate) fn new(name: impl Into<String>, origin: Option<Place>) -> Self {
        Self {
            name: name.into(),
            size: None,
            checksum: None,
            revised: false,
            piece: None,
            naming: Naming::Exact,
            rank: 0,
            needs_url: !matches!(origin, Some(Place::Hub(..))),
            origin,
            pack: None,
            beside: Arc::default(),
            cut_from: None,
            mirrors: Arc::default(),
            version: None,
            stale_pin: None,
            copy: false,
            from_manifest: false,
        }
    }

    pub(crate) fn of_entry(entry: &FileEntry, origin: Option<Place>) -> Self {
        Self {
            size: Some(entry.size),
            checksum: Some(Checksum::Sha256(entry.sha256)),
            from_manifest: true,
            revised: entry.revised,
            piece: entry.piece.clone(),
            needs_url: entry.url.is_some(),
            ..Self::new(&entry.name, origin)
        }
    }

    /// The same for all who want these bytes, on any node.
    pub fn key(&self) -> Digest {
        match &self.checksum {
            Some(Checksum::Sha256(digest)) => *digest,
            Some(other) => Digest::of_parts(["checksum", &other.to_string()]),
            None => self.origin_key(),
        }
    }

    /// Names the file by where it is from, whatever its mirrors and checksum.
    pub(crate) fn origin_key(&self) -> Digest {
        let origin = self.origin.as_ref().map_or_else(|| self.name.clone(), Place::identity);
        Digest::of_parts(["origin", &origin, self.version.as_deref().unwrap_or_default()])
    }

    /// What a manifest records as the file's `url`.
    pub fn manifest_url(&self) -> Option<String> {
        self.origin.as_ref().filter(|_| self.needs_url).map(Place::to_string)
    }

    /// Whether it is a local file that is read where it lies, and needs no space in the cache.
    pub fn is_in_place(&self) -> bool {
        self.path_in_place().is_some()
    }

    /// Whether it is made here, from a media folder.
    pub fn is_pack(&self) -> bool {
        self.pack.is_some()
    }

    /// Whether it is a pack of local files, which need not be kept beside its table.
    pub fn is_transient(&self) -> bool {
        let is_pack = !is_pack_rows(&self.name) && self.pack.as_ref().is_some_and(Pack::is_local);
        is_pack && !self.copy && self.mirrors.is_empty()
    }

    /// The names and digests of the downloaded archives that a pack is made from.
    pub fn archives(&self) -> BTreeMap<&str, Digest> {
        let Some(Pack::Listed(listed)) = &self.pack else {
            return BTreeMap::new();
        };
        let archives = listed.members.iter().filter_map(|member| match &member.holder {
            Holder::Archive { archive, .. } if !archive.file.is_in_place() => {
                Some((&*archive.file.name, archive.digest))
            }
            _ => None,
        });
        archives.collect()
    }

    pub(crate) fn path_in_place(&self) -> Option<&Path> {
        match &self.origin {
            Some(Place::Path(path)) if !self.copy && self.mirrors.is_empty() => Some(path),
            _ => None,
        }
    }

    /// Where to ask, in order.
    pub(crate) fn places(&self) -> Vec<Place> {
        if self.mirrors.is_empty() {
            return self.origin.iter().cloned().collect();
        }
        self.mirrors
            .iter()
            .map(|mirror| mirror.join(self.whole_name()))
            .collect()
    }

    /// The name that its place knows.
    pub(crate) fn whole_name(&self) -> &str {
        self.piece.as_ref().map_or(&self.name, |piece| &piece.file)
    }

    /// Whether its bytes are not just those of one file.
    pub(crate) fn is_cut(&self) -> bool {
        self.piece.as_ref().is_some_and(|piece| piece.bytes.is_some())
    }

    /// Where the file `name` is that belongs with this one, which is at `place`. A listed URL may have its own signature.
    pub(crate) fn place_beside(&self, place: &Place, name: &str) -> Place {
        let listed = self.listed_beside(name).filter(|_| self.mirrors.is_empty());
        listed
            .and_then(|file| file.origin.clone())
            .unwrap_or_else(|| place.sibling(name))
    }

    pub(crate) fn listed_beside(&self, name: &str) -> Option<&Self> {
        self.beside
            .iter()
            .find(|file| file.name.rsplit('/').next() == Some(name))
    }
}

impl fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.origin.as_ref().map(Place::to_string);
        f.debug_struct("SourceFile")
            .field("name", &self.name)
            .field("origin", &origin)
            .finish_non_exhaustive()
    }
}
