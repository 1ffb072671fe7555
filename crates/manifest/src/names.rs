//! What a file's name says: whether it is safe, and which files make one shard.

use std::collections::{HashMap, HashSet};

use shardfeed_error::{Error, Result};

const COMPRESSED: [&str; 6] = [".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz"];
const MAX_NAME_BYTES: usize = 4096;

/// Refuses a name that could leave the folder it is joined to.
pub fn check_name(name: &str) -> Result<()> {
    let plain = name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    if plain && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::unreadable(format!("`{:.200}` is not a safe file name", name.escape_debug().to_string()))
        .with_hint("a name is a relative path with no `..` and no control characters"))
}

pub fn is_compressed_name(name: &str) -> bool {
    without_compression(name).len() < name.len()
}

/// The lower-case name, less its compression suffix.
pub fn without_compression(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    COMPRESSED.iter().find_map(|suffix| lower.strip_suffix(suffix)).unwrap_or(&lower).to_owned()
}

/// The keys and values of Hive's `key=value` folders, still percent-encoded.
pub fn partitions(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let folders = name.rsplit_once('/').unwrap_or_default().0.split('/');
    folders.filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty())
}

/// The files of one shard, as positions in its split's list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShardFiles {
    pub data: usize,
    /// IDX keeps labels in a file of their own.
    pub labels: Option<usize>,
}

impl ShardFiles {
    pub fn all(self) -> impl Iterator<Item = usize> {
        std::iter::once(self.data).chain(self.labels)
    }
}

/// Each file is a shard, except that `X-labels-idx1-ubyte` joins `X-images-idx3-ubyte`.
pub fn group_shards<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<ShardFiles> {
    let names: Vec<String> = names.into_iter().map(|name| without_compression(name).replace(".idx", "-idx")).collect();
    let mut unpaired: HashMap<&str, usize> =
        names.iter().enumerate().filter_map(|(at, name)| Some((name.strip_suffix("labels-idx1-ubyte")?, at))).collect();
    let mut shards: Vec<ShardFiles> = (names.iter().enumerate())
        .map(|(data, name)| ShardFiles {
            data,
            labels: name.strip_suffix("images-idx3-ubyte").and_then(|stem| unpaired.remove(stem)),
        })
        .collect();
    let paired: HashSet<usize> = shards.iter().filter_map(|shard| shard.labels).collect();
    shards.retain(|shard| !paired.contains(&shard.data));
    shards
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

    #[test]
    fn idx_labels_join_their_images() {
        let names = ["a-images-idx3-ubyte.gz", "a-labels.idx1-ubyte", "b-labels-idx1-ubyte.gz", "c.jsonl"];
        let shards: Vec<_> = group_shards(names).iter().map(|shard| (shard.data, shard.labels)).collect();
        assert_eq!(shards, [(0, Some(1)), (2, None), (3, None)]);
    }
}
