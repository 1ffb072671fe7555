//! Turns sources into lists of files, split by split.

mod arrange;
mod card;
mod card_features;
mod card_options;
mod checksums;
mod context;
mod data_files;
mod decisions;
mod disk;
mod found;
mod listing;
mod memo;
mod pattern;
mod pieces;
mod revalidate;
mod saved;
mod small_file;
mod sources;
mod split_names;
mod splits;
mod tokenizer;

use shardfeed_error::{Cancel, Result};
use shardfeed_manifest::Manifest;

pub use self::card_options::CardOptions;
use self::context::ListContext;
pub use self::listing::Listing;
pub use self::pieces::Cutting;
pub use self::sources::{absolute_source, local_manifest, torchvision_folder};
pub use self::split_names::find_split;
pub use self::tokenizer::{TOKENIZER_FILES, TokenizerListing};
use crate::{Fetcher, Selection};

impl Fetcher {
    /// Lists any source. With `revalidate`, what was learnt of it before this process started is checked again.
    pub fn resolve(&self, selection: &Selection, revalidate: bool, cancel: &Cancel) -> Result<Listing> {
        // A mistake in the options is reported before any server is asked.
        splits::wanted(selection)?;
        sources::list(&ListContext::new(self, selection, revalidate, cancel))
    }

    /// Puts their pieces in place of a listing's token files. It changes no other listing.
    pub fn cut(&self, listing: &mut Listing, selection: &Selection, cutting: Cutting, cancel: &Cancel) -> Result<()> {
        ListContext::new(self, selection, cutting.revalidate, cancel).cut(listing, cutting)
    }

    /// Applies `selection` to a manifest, in place of its own sources.
    pub fn resolve_manifest(&self, manifest: Manifest, selection: &Selection, cancel: &Cancel) -> Result<Listing> {
        ListContext::new(self, selection, false, cancel).manifest(manifest)
    }
}
