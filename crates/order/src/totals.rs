//! Parts that lie one after the other.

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
