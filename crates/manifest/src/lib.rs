//! Digests, manifests, schemas and recipes. Nothing here does I/O.

mod digest;
mod manifest;
mod names;
mod pack;
mod reading;
mod recipe;
mod schema;
mod widening;

pub use digest::{Checksum, Digest, Hasher, Hashes};
pub use manifest::{Counts, FileEntry, MAX_MANIFEST_BYTES, Manifest, Split};
pub use names::{ShardFiles, check_name, group_shards, is_compressed_name, partitions, without_compression};
pub use pack::{IMAGE_PACK_EXTENSION, IMAGE_PACK_MAGIC, PackedImage};
pub use reading::{Decision, Quoting, Reading, Rules, SampleBy, some_of};
pub use recipe::{BadRows, FileFormat, ImageSizes, Recipe, ShardRecipe, TokenizerRecipe};
pub use schema::{Clash, Column, Evidence, Place, Sighting, merge_schemas};
