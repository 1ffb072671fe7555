//! The limits that keep a hostile or broken file from exhausting memory or time. `docs/formats.md` states them.

/// The size that chunks and blocks aim at.
pub(crate) const BLOCK_BYTES: usize = 1 << 20;
/// A block spends about 200 bytes on each column, however few its rows. So it grows with each so many columns.
const COLUMNS_TO_A_BLOCK: usize = 1000;
/// One line, record or sample.
pub(crate) const MAX_ROW_BYTES: usize = 256 << 20;
/// Items of the lists in one row of JSON.
pub(crate) const MAX_ROW_ITEMS: usize = 1 << 25;
/// Levels of lists and objects within a row.
pub(crate) const MAX_DEPTH: usize = 48;
/// The columns of a CSV file, and the distinct keys of the objects at one place in a block of JSON.
pub(crate) const MAX_KEYS: usize = 20_000;
/// Nulls that stand in for absent keys, in one block.
pub(crate) const MAX_ABSENT_CELLS: usize = 1 << 24;
/// A file may decompress to this much whatever its size; beyond it, to `MAX_EXPANSION` times its size.
pub(crate) const FREE_EXPANSION_BYTES: u64 = 1 << 30;
pub(crate) const MAX_EXPANSION: u64 = 500;

/// How many times [`BLOCK_BYTES`] the blocks of a table with so many columns aim at.
pub(crate) fn block_scale(columns: usize) -> usize {
    (columns.min(MAX_KEYS) / COLUMNS_TO_A_BLOCK).max(1)
}

pub(crate) fn check_expansion(name: &str, stored: u64, expanded: u64) -> shardfeed_error::Result<()> {
    if expanded <= FREE_EXPANSION_BYTES.max(stored.saturating_mul(MAX_EXPANSION)) {
        return Ok(());
    }
    let message = format!("`{name}` expands past the limit of 1 GiB or {MAX_EXPANSION} times its size");
    Err(shardfeed_error::Error::unreadable(message)
        .with_hint("if the data really is that repetitive, store it uncompressed or in smaller shards"))
}
