//! Digests, manifests, schemas and recipes. Nothing here does I/O.

mod choice;
mod digest;
mod entry;
mod formats;
mod ids;
mod manifest;
mod merge;
mod mix;
mod names;
mod pack;
mod piece;
mod reading;
mod recipe;
mod schema;
mod slice;
mod table_schema;
mod tuning;
mod widening;

pub use choice::Choice;
pub use digest::{Checksum, Digest, Hasher, Hashes};
pub use entry::FileEntry;
pub use formats::{FileFormat, ShardFiles, group_shards};
pub use ids::{StoredIds, TokenType, ends_in_csv};
pub use manifest::{Counts, MAX_MANIFEST_BYTES, Manifest, Split};
pub use merge::merge_schemas;
pub use mix::{Extent, MixOutline, MixPlan, Phase};
pub use names::{check_name, is_compressed_name, partitions, without_compression};
pub use pack::{
    IMAGE_PACK_EXTENSION, IMAGE_PACK_MAGIC, MediaKind, PACK_ROWS_EXTENSION, PATH_COLUMN, PackedImage, is_pack_rows,
};
pub use piece::{ByteSpan, IndexPart, Layout, Piece};
pub use reading::{Decision, Quoting, Reading, Rules, SampleBy, some_of};
pub use recipe::{BadRows, ImageSizes, Recipe, ShardRecipe, TokenizerRecipe};
pub use schema::{Clash, Column, Evidence, Place, Sighting};
pub use slice::RowSlice;
pub use table_schema::{NULL_PARTITION, OPAQUE_PARTITION, TableField};
pub use tuning::{Amount, BestFit, Fitted, LossOn, Overlong, Padding, Side, Task, Truncated, Tuning};
