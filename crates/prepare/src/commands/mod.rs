//! Work on a whole dataset, or on the whole cache. Nothing here serves ranks.

mod catalog;
mod export;
mod peers;
mod pin;
mod prefetch;
mod preview;
mod sources;
mod token_preview;
mod verify;

pub use catalog::{Catalog, Item};
pub use export::Outputs;
pub use pin::Pinned;
pub use prefetch::Part;
pub use preview::{Inspection, Preview};
pub use sources::Size;
pub use token_preview::{Passage, TokenPreview};
pub use verify::{Finding, Verdict};
