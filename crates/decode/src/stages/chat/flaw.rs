//! Why a row gives no ids.

use crate::stages::tokens::Cause;

pub(super) enum Flaw {
    /// With the way out.
    BadRow(String, &'static str),
    /// Any row would fare as badly, so it is never skipped.
    Fatal(String, &'static str),
}

impl From<Cause> for Flaw {
    fn from(cause: Cause) -> Self {
        Self::Fatal(
            format!("cannot tokenise it: {cause}"),
            "try the tokenizer on it in transformers",
        )
    }
}
