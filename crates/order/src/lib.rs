//! Position → sample. Everything here is a pure function: no I/O, and no table with an entry for each row.
//!
//! The order is public. Saved states depend on it, and the golden tests pin it.

mod cursor;
mod mixture;
mod orders;
mod permutation;
mod rng;
mod step;
mod totals;
mod windows;

pub use cursor::{Cursor, Position, State, Stream};
pub use mixture::Mixture;
pub use orders::{ByLength, Grouping, Mix, Order, OrderConfig, Pick, ShardSizes, Step, tables_of};
pub use permutation::Permutation;
pub use rng::SampleRng;
pub use step::{Share, Steps};
pub use totals::{locate, running_totals};
pub use windows::{Layout, Windowing};
