//! What can be wrong with a row of JSON.

use jiter::JiterError;

/// Why a row has no text.
pub(super) enum Missing {
    Null,
    String,
}

pub(super) enum Fault {
    Syntax(JiterError),
    /// In the value, starting here, of a column that is not wanted.
    Unwanted(usize, JiterError),
    NotAnObject,
    RepeatedKey(String),
    /// A number that no type holds exactly.
    Huge(String),
    TooDeep,
    TooManyKeys,
    TooManyItems,
    NotUtf8,
    /// There is nothing to tokenise.
    NoText(Missing),
}

impl From<JiterError> for Fault {
    fn from(cause: JiterError) -> Self {
        Self::Syntax(cause)
    }
}
