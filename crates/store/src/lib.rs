//! The cache on disk. It never touches the network.
//!
//! Invariant: a file in `blobs-v1/` or `tables-v1/` was complete when it got its name, and is never written again.
//! Locks only save work: with none at all, every writer still owns its temporary file and publishes without replacing.

mod blob;
mod evict;
mod layout;
mod lock;
mod output;
mod partial;
mod record;
mod room;
mod temp;

pub use blob::{Blob, Lookup, hash_reader};
pub use evict::{Entry, Sweep};
pub use layout::{FOLDERS, Shelf, Store};
pub use lock::Lock;
pub use output::{Output, link_or_copy, write_atomically};
pub use partial::{Journal, Partial};
pub use room::{Crowd, Reservation};
pub use temp::Temp;
