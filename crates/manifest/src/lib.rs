//! Digests, manifests, schemas and recipes. Nothing here does I/O.

mod digest;
mod manifest;
mod names;
mod pack;
mod recipe;
mod schema;

pub use digest::{Checksum, Digest, Hasher, Hashes};
pub use manifest::{Counts, FileEntry, MAX_MANIFEST_BYTES, Manifest, Split};
pub use names::{ShardFiles, check_name, group_shards, is_compressed_name};
pub use pack::{IMAGE_PACK_EXTENSION, IMAGE_PACK_MAGIC, PackedImage};
pub use recipe::{BadRows, FileFormat, ImageSizes, Recipe, TokenizerRecipe};
pub use schema::{Clash, Column, Evidence, Place, Sighting, merge_schemas};
