//! The cache on disk. It never touches the network.
//!
//! Invariant: a file in `blobs-v1/` or `tables-v1/` was complete when it got its name, and is never written again.
//! Locks only save work: with none at all, every writer still owns its temporary file and publishes without replacing.

mod blob;
mod census;
mod claim;
mod evict;
mod evictions;
mod extents;
mod layout;
mod ledger;
mod lock;
mod output;
mod partial;
mod policy;
mod record;
mod room;
mod temp;
mod users;

pub use blob::{Blob, Lookup, Verify, hash_reader};
pub use evict::{Collection, Entry, Sweep};
pub use extents::Extent;
pub use layout::{EntryKind, FOLDERS, Store};
pub use lock::Lock;
pub use output::{Output, link_or_copy, write_atomically};
pub use partial::{Journal, Partial};
pub use policy::POLICY;
pub use record::RECORD_BYTES;
pub use room::{Ask, Budget, Eviction, Reservation, Shortfall};
pub use temp::Temp;
pub use users::{group_name, user_name};
