//! Media folders: one listing for a disk, an archive, a bucket and the Hub.
//!
//! Each becomes a tree of names. A census says whether it is a media folder, metadata is joined to its files, its
//! folders give splits and classes, and the samples are cut into packs.

mod archives;
mod census;
mod classes;
mod listing;
mod metadata;
mod packs;
mod samples;
mod tar_layout;
mod tree;
