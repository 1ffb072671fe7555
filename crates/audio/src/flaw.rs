//! What is wrong with a file.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use symphonia::core::errors::Error;

/// The rest of a sentence that starts with the file's name.
pub type Flaw = String;

pub(crate) const CUT_SHORT: &str = "is cut short, or has lost a part";
/// It never reaches the user, for the general decoder then has a try.
pub(crate) const DECLINED: &str = "needs the general decoder";

pub(crate) fn flaw_of(cause: Error) -> Flaw {
    match cause {
        Error::IoError(cause) if cause.kind() == ErrorKind::UnexpectedEof => CUT_SHORT.into(),
        Error::Unsupported(what) => format!("is damaged, or of a kind that cannot be decoded ({what})"),
        Error::ResetRequired => "is a chain of several Ogg streams".into(),
        other => format!("is damaged ({other})"),
    }
}

/// A file that makes a library panic is one more broken file.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T, Flaw>) -> Result<T, Flaw> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("is damaged".into()))
}
