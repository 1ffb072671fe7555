//! Position → sample. Everything here is a pure function: no I/O, and no table with an entry for each row.
//!
//! The order is public. Saved states depend on it, and the golden tests pin it.

mod cursor;
mod permutation;
mod step;

pub use cursor::{Cursor, Position, State, Stream};
pub use permutation::Permutation;
pub use step::{Share, Steps};
