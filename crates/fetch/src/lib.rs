//! Sources to file lists to verified blobs. Nothing here parses rows.
//!
//! The API blocks. Sockets are driven by a runtime that starts with the first request, so a warm cache starts no thread.

mod archive;
mod changed;
mod download;
mod fetcher;
mod file;
mod listed;
mod net;
mod pack;
mod peers;
mod piece;
mod pins;
mod place;
mod privacy;
mod progress;
mod readers;
mod redact;
mod resolve;
mod serving;
mod settings;
mod urls;
mod validator;
mod visit;

pub use download::{Arriving, Check};
pub use fetcher::Fetcher;
pub use file::SourceFile;
pub use progress::{Progress, Transfer};
pub use readers::{Readers, Tables};
pub use redact::redact;
pub use resolve::Cutting;
pub use resolve::{
    CardOptions, Listing, TOKENIZER_FILES, TokenizerListing, absolute_source, find_split, local_manifest,
    torchvision_folder,
};
pub use settings::{MediaOptions, Selection, Settings};
