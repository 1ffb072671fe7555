//! The table format: one shard as checksummed Arrow IPC blocks, written once and mapped by every rank.
//!
//! ```text
//! block …   a whole Arrow IPC stream with one record batch; it and its buffers are 64-byte aligned
//! index     offset, length, rows, tokens and XXH3 of each block in row order, as little-endian u64
//! summary   JSON: the table's key, its counts, and where its blocks lay in the shard
//! trailer   length of the index, length of the summary, XXH3 of both, magic
//! ```
//!
//! Each block carries its own schema, so a decoder never goes back when a later row widens a type.

mod best_fit;
mod cells;
mod conform;
mod describe;
mod documents;
mod format;
mod memory;
mod names;
mod numa;
mod paging;
mod read;
mod types;
mod write;

pub use best_fit::{Excerpt, Excerpts, Loss, Sequences};
pub use cells::{BYTES, cell, holds_files};
pub use conform::conform;
pub use describe::{describe, measure};
pub use documents::{Documents, marks};
pub use memory::{Mapping, memory_file, seal};
pub use names::{EOS_APPENDED, KEY, MADE_OF_TOKENS, TOKENS, is_made, marks_of, token_columns};
pub use numa::Placement;
pub use paging::{disk_activity, read_ahead};
pub use read::{Footer, Table};
pub use types::{arrow_field, arrow_schema, column_of, tensor_metadata};
pub use write::{Block, TableWriter};
