//! Turns a blob into a table: file formats, schemas and tokenising. Nothing here touches the network.
//!
//! The calling thread decompresses a shard and cuts it into chunks at row boundaries. The pool parses, tokenises and
//! writes the chunks, a bounded number at a time, so one shard uses every core and memory does not grow with it.

mod cells;
mod damage;
mod decoder;
mod detect;
mod findings;
mod folders;
mod formats;
mod gunzip;
mod input;
mod job;
mod limits;
mod metadata;
mod meter;
mod numbers;
mod pool;
mod rows;
mod shard_file;
mod stages;
mod stream;
mod table_types;

pub use decoder::{Decoded, Decoder, Shard, check, may_be_revised};
pub use folders::folders_may_match;
pub use formats::{decompress, encoding_named, list_tar};
pub use input::Input;
pub use metadata::Metadata;
pub use pool::Pool;
pub use stages::{TokenizerConfig, eos_id, spell};
