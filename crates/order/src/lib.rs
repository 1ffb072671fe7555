//! Position → sample. Everything here is a pure function: no I/O, and no table with an entry for each row.
//!
//! The order is public. Saved states depend on it, and the golden tests pin it.

mod cursor;
mod dealing;
mod mixture;
mod orders;
mod permutation;
mod phases;
mod rng;
mod schedule;
mod shares;
mod state;
mod step;
mod totals;
mod windows;

pub use cursor::Cursor;
pub use dealing::Mark;
pub use mixture::Mixture;
pub use orders::{
    ByLength, Chosen, Grouping, LaneCursor, Order, OrderConfig, Pick, ShardSizes, Step, Streamed, Uncounted, tables_of,
};
pub use permutation::Permutation;
pub use rng::SampleRng;
pub use state::{Change, Position, State, Stream};
pub use step::{Share, Steps};
pub use totals::{locate, running_totals};
pub use windows::{Layout, Windowing};
