//! Why an image cannot be decoded.

/// What is wrong with an image, worded to follow its name.
pub type Flaw = String;

pub(crate) fn damaged(format: &str, cause: impl std::fmt::Display) -> Flaw {
    format!("is cut short or is not a valid {format}: {}", cause.to_string().trim())
}

/// Runs another crate's decoder, whose panic means that the image is damaged.
pub(crate) fn catch_damage<T>(decode: impl FnOnce() -> Result<T, Flaw>) -> Result<T, Flaw> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode))
        .map_err(|_| "is damaged: its structure is inconsistent")?
}
