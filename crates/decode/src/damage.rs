//! The error for a file that is not what its format demands.

use shardfeed_error::{Error, Result};

/// Runs another crate's parser, whose panic means that the file is damaged.
pub(crate) fn catch_damage<T>(name: &str, format: &str, parse: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse))
        .unwrap_or_else(|_| Err(damaged(name, format, "its structure is inconsistent")))
}

pub(crate) fn damaged(name: &str, format: &str, cause: impl std::fmt::Display) -> Error {
    Error::unreadable(format!("`{name}` is cut short or is not valid {format}: {cause}"))
        .with_hint("fetch or write the file again")
}
