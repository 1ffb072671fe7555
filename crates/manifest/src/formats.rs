//! The file formats, a row each: their names, and which files make one shard.
//!
//! Extensions decide what a folder lists, and are part of tables' keys. A new row must not claim one that changes
//! what an existing source gives.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};

use crate::names::without_compression;
use crate::pack::IMAGE_PACK_EXTENSION;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileFormat {
    Json,
    Parquet,
    Arrow,
    Csv,
    Tsv,
    Text,
    Tar,
    /// An image folder's pack.
    Images,
    Idx,
    Megatron,
    /// Bare ids.
    Tokens,
    Mds,
    /// `.npy` and `.npz`.
    Numpy,
}

struct Row {
    format: FileFormat,
    /// Its name, and then its other extensions.
    names: &'static [&'static str],
    /// How a data file's name ends, and how that of a file which joins its shard does.
    companion: Option<(&'static str, &'static str)>,
    /// A listing tells it by content, and makes pieces of its files. Its names are no extensions.
    has_pieces: bool,
    /// Its files are a folder's data only where nothing else is, so [`FileFormat::from_name`] passes over them.
    is_last_resort: bool,
}

const fn row(format: FileFormat, names: &'static [&'static str]) -> Row {
    Row {
        format,
        names,
        companion: None,
        has_pieces: false,
        is_last_resort: false,
    }
}

const fn in_pieces(format: FileFormat, names: &'static [&'static str]) -> Row {
    Row {
        has_pieces: true,
        ..row(format, names)
    }
}

/// In the enum's order, which is also that in which their contents are told.
const FORMATS: [Row; 13] = [
    row(FileFormat::Json, &["json", "jsonl", "ndjson"]),
    row(FileFormat::Parquet, &["parquet", "parq", "pq"]),
    row(FileFormat::Arrow, &["arrow", "arrows", "feather", "ipc"]),
    row(FileFormat::Csv, &["csv"]),
    row(FileFormat::Tsv, &["tsv"]),
    row(FileFormat::Text, &["text", "txt"]),
    row(FileFormat::Tar, &["tar", "tgz", "webdataset"]),
    Row {
        companion: Some((".images", ".images-rows")),
        ..row(FileFormat::Images, &[IMAGE_PACK_EXTENSION])
    },
    Row {
        companion: Some(("images-idx3-ubyte", "labels-idx1-ubyte")),
        ..row(FileFormat::Idx, &["idx"])
    },
    in_pieces(FileFormat::Megatron, &["megatron"]),
    in_pieces(FileFormat::Tokens, &["tokens"]),
    in_pieces(FileFormat::Mds, &["mds"]),
    Row {
        is_last_resort: true,
        ..row(FileFormat::Numpy, &["numpy", "npy", "npz"])
    },
];

impl FileFormat {
    pub fn all() -> impl Iterator<Item = Self> {
        FORMATS.iter().map(|row| row.format)
    }

    /// What the extension suggests. Content has the last word wherever it can tell.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::from_any_name(name).filter(|format| !format.is_last_resort())
    }

    /// The same, with the formats of last resort.
    pub fn from_any_name(name: &str) -> Option<Self> {
        let name = without_compression(name);
        if name.ends_with("-ubyte") {
            return Some(Self::Idx);
        }
        Self::named(name.rsplit_once('.')?.1).filter(|format| !format.has_pieces())
    }

    pub fn is_last_resort(self) -> bool {
        FORMATS[self as usize].is_last_resort
    }

    /// Whether its shards are [`Piece`](crate::Piece)s.
    pub fn has_pieces(self) -> bool {
        FORMATS[self as usize].has_pieces
    }

    /// Whether its files hold nothing but token ids.
    pub fn is_of_ids(self) -> bool {
        matches!(self, Self::Megatron | Self::Tokens)
    }

    fn named(name: &str) -> Option<Self> {
        FORMATS
            .iter()
            .find(|row| row.names.contains(&name))
            .map(|row| row.format)
    }

    pub fn name(self) -> &'static str {
        FORMATS[self as usize].names[0]
    }
}

impl FromStr for FileFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::named(&text.to_ascii_lowercase()).ok_or_else(|| {
            let [others @ .., last] = FORMATS.map(|row| row.names[0]);
            Error::usage(format!("`{text}` is not a file format"))
                .with_hint(format!("use {} or {last}", others.join(", ")))
        })
    }
}

/// The files of one shard, as positions in its split's list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardFiles {
    pub data: usize,
    /// Such as the labels of IDX.
    pub companions: Vec<usize>,
}

impl ShardFiles {
    pub fn all(&self) -> impl Iterator<Item = usize> {
        std::iter::once(self.data).chain(self.companions.iter().copied())
    }
}

/// Each file is a shard, unless it is the companion of another.
pub fn group_shards<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<ShardFiles> {
    let names: Vec<String> = names
        .into_iter()
        .map(|name| without_compression(name).replace(".idx", "-idx"))
        .collect();
    let mut shards: Vec<_> = (0..names.len())
        .map(|data| ShardFiles {
            data,
            companions: Vec::new(),
        })
        .collect();
    for (data_end, companion_end) in FORMATS.iter().filter_map(|row| row.companion) {
        let stems = names
            .iter()
            .enumerate()
            .filter_map(|(at, name)| Some((name.strip_suffix(companion_end)?, at)));
        let mut unpaired: HashMap<&str, usize> = stems.collect();
        for (shard, name) in shards.iter_mut().zip(&names) {
            shard
                .companions
                .extend(name.strip_suffix(data_end).and_then(|stem| unpaired.remove(stem)));
        }
    }
    let paired: HashSet<usize> = shards.iter().flat_map(|shard| shard.companions.clone()).collect();
    shards.retain(|shard| !paired.contains(&shard.data));
    shards
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_is_named_as_manifests_spell_it() {
        for format in FileFormat::all() {
            assert_eq!(serde_json::json!(format), format.name());
        }
    }

    #[test]
    fn idx_labels_join_their_images() {
        let names = [
            "a-images-idx3-ubyte.gz",
            "a-labels.idx1-ubyte",
            "b-labels-idx1-ubyte.gz",
            "c.jsonl",
        ];
        let shards: Vec<Vec<_>> = group_shards(names).iter().map(|shard| shard.all().collect()).collect();
        assert_eq!(shards, [vec![0, 1], vec![2], vec![3]]);
    }
}
