//! What a file's name says: whether it is safe, and whether it is compressed.

use shardfeed_error::{Error, Result};

const COMPRESSED: [&str; 6] = [".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz"];
const MAX_NAME_BYTES: usize = 4096;

/// Refuses a name that could leave the folder it is joined to.
pub fn check_name(name: &str) -> Result<()> {
    let plain = name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    if plain && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::unreadable(format!(
        "`{:.200}` is not a safe file name",
        name.escape_debug().to_string()
    ))
    .with_hint("a name is a relative path with no `..` and no control characters"))
}

pub fn is_compressed_name(name: &str) -> bool {
    without_compression(name).len() < name.len()
}

/// The lower-case name, less its compression suffix.
pub fn without_compression(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    COMPRESSED
        .iter()
        .find_map(|suffix| lower.strip_suffix(suffix))
        .unwrap_or(&lower)
        .to_owned()
}

/// The keys and values of Hive's `key=value` folders, still percent-encoded.
pub fn partitions(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let folders = name.rsplit_once('/').unwrap_or_default().0.split('/');
    folders
        .filter_map(|folder| folder.split_once('='))
        .filter(|(key, _)| !key.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_escape_are_refused() {
        for name in ["", "/etc/passwd", "../a", "a/../../b", "a//b", "a/.", "a\nb", "a\0"] {
            assert!(check_name(name).is_err(), "{name:?}");
        }
        check_name("en/c4 train..00.json.gz").unwrap();
    }
}
