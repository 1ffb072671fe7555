//! A source's files, in their splits.

use std::collections::BTreeMap;

use shardfeed_manifest::{Decision, FileFormat, Manifest};

use crate::SourceFile;
use crate::resolve::card_options::CardOptions;

#[derive(Debug, Clone)]
pub struct Listing {
    /// As a manifest records it.
    pub source: String,
    pub revision: Option<String>,
    pub config: Option<String>,
    pub splits: BTreeMap<String, Vec<SourceFile>>,
    /// The source, if it was a manifest, cut down to the same splits and files.
    pub manifest: Option<Manifest>,
    /// Megatron, bare tokens or MDS, which only a listing can tell.
    pub format_of_pieces: Option<FileFormat>,
    pub card: CardOptions,
    /// An image folder's.
    pub classes: Vec<String>,
    pub decisions: Vec<Decision>,
}

pub(super) type Splits = BTreeMap<String, Vec<SourceFile>>;

/// Each split's globs.
pub(super) type Layout = Vec<(String, Vec<String>)>;
