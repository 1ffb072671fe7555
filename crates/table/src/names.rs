//! The columns that a table may have besides the source's own.

/// The column of a tokenised table: each document's ids, with EOS appended unless it was already last.
pub const TOKENS: &str = "input_ids";
/// Beside [`TOKENS`]: whether the document's last id is an appended EOS.
pub const EOS_APPENDED: &str = "__eos_appended__";
/// What a row is called. It is stored even if it was not asked for, so that an error can name the row.
pub const KEY: &str = "__key__";
