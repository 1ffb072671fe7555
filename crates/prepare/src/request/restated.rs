//! An option may only repeat what a manifest or a daemon, its `holder`, has pinned.

use std::fmt::Display;

use shardfeed_error::{Error, Result};

/// The first of the `values` is asked for, and the second is pinned.
pub(crate) fn require_same_value<T: PartialEq + Display>(
    name: &str,
    values: [Option<T>; 2],
    holder: &str,
) -> Result<()> {
    match &values {
        [Some(ours), theirs] if theirs.as_ref() != Some(ours) => Err(differs(name, name, values, holder)),
        _ => Ok(()),
    }
}

/// `what` is the user's name for the value, which `option` sets.
pub(super) fn differs(what: &str, option: &str, values: [Option<impl Display>; 2], holder: &str) -> Error {
    let [ours, theirs] = values.map(|value| value.map_or_else(|| "none".to_owned(), |value| value.to_string()));
    let flag = option.replace('_', "-");
    Error::usage(format!("{what} is {ours:.300} here, and {holder} has {theirs:.300}")).with_hint(format!(
        "leave it out, or prefetch or serve the source itself with --{flag}"
    ))
}
