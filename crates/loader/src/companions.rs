//! The names of the columns that come with a decoded one.

pub(crate) fn broken_flag(name: &str) -> String {
    format!("{name}_broken")
}

pub(crate) fn length_of(name: &str) -> String {
    format!("{name}_length")
}
