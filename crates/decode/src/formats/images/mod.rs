//! A media folder's pack: a row for each sample, with its files' bytes, its class and its metadata.

mod archive;
mod joined;
mod pack;

pub use self::archive::{decompress, list_tar};
pub(crate) use self::joined::Joined;
pub(super) use self::pack::Images;
