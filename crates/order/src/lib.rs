//! Position → sample. Everything here is a pure function: no I/O, and no table with an entry for each row.
//!
//! The order is public. Saved states depend on it, and the golden tests pin it.

mod cursor;
mod dice;
mod mixture;
mod permutation;
mod step;
mod windows;

pub use cursor::{Cursor, Position, State, Stream};
pub use dice::Dice;
pub use mixture::Mixture;
pub use permutation::Permutation;
pub use step::{Share, Steps};
pub use windows::{Layout, Windowing};

/// Where each part starts, and then the total.
pub fn running_totals(sizes: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut total = 0;
    let totals = sizes.into_iter().map(|size| {
        total += size;
        total
    });
    std::iter::once(0).chain(totals).collect()
}

/// The part that holds `at`, and the place within it. Empty parts are passed over.
#[inline]
pub fn locate(starts: &[u64], at: u64) -> (usize, u64) {
    let part = starts.partition_point(|start| *start <= at) - 1;
    (part, at - starts[part])
}
