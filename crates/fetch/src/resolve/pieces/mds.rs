//! The shards that the `index.json` of a folder of MDS lists.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Checksum, Digest, Layout, Piece, check_name};

use super::plan::damaged;
use super::probe::Asker;
use crate::SourceFile;
use crate::file::Naming;
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::disk::local_file;
use crate::resolve::memo::Fresh;
use crate::resolve::pattern::base_name;

pub(super) const INDEX: &str = "index.json";
const MAX_INDEX_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    version: u64,
    shards: Vec<Shard>,
}

#[derive(Serialize, Deserialize)]
struct Shard {
    format: String,
    samples: u64,
    /// Such as `zstd:7`.
    compression: Option<String>,
    raw_data: Stored,
    zip_data: Option<Stored>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    basename: String,
    bytes: u64,
    #[serde(default)]
    hashes: Hashes,
}

#[derive(Default, Serialize, Deserialize)]
struct Hashes {
    sha256: Option<Digest>,
}

/// Whether an `index.json` that starts so is one of MDS.
pub(super) fn is_index(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    head.trim_start().starts_with('{') && head.contains("\"shards\"") && head.contains("\"column_encodings\"")
}

fn folder_of(name: &str) -> &str {
    &name[..name.len() - base_name(name).len()]
}

/// An index that has another above it is left out, for that one has merged it.
pub(super) fn outermost_indexes(files: &[SourceFile]) -> Vec<&SourceFile> {
    let mut all: Vec<&SourceFile> = files.iter().filter(|file| base_name(&file.name) == INDEX).collect();
    all.sort_by_key(|file| folder_of(&file.name));
    all.dedup_by(|inner, outer| inner.naming != Naming::Exact && inner.name.starts_with(folder_of(&outer.name)));
    all
}

impl ListContext<'_> {
    pub(super) fn mds_shards(&self, files: &[SourceFile]) -> Result<Vec<SourceFile>> {
        let indexes = outermost_indexes(files);
        if indexes.is_empty() {
            return Err(
                Error::source(format!("the source has no {INDEX}, which lists the shards of MDS"))
                    .with_hint(format!("name the folder, or its {INDEX}")),
            );
        }
        let listed: HashMap<&str, &SourceFile> = files.iter().map(|file| (file.name.as_str(), file)).collect();
        let mut shards = Vec::new();
        for index in indexes {
            let entries = self.mds_index(index)?.shards;
            // Shards that were written again have the same names, and nothing else tells if they were not listed.
            let version = Digest::of_parts([index.key().to_string(), serde_json::json!(entries).to_string()]);
            for entry in entries {
                let mut file = shard_file(index, &entry, &listed)?;
                if !matches!(file.origin, Some(Place::Http(_))) {
                    file.version.get_or_insert_with(|| version.to_string());
                }
                file.rank = shards.len();
                shards.push(file);
            }
        }
        Ok(shards)
    }

    fn mds_index(&self, file: &SourceFile) -> Result<Index> {
        let name = &file.name;
        let parse = |text: Bytes| serde_json::from_slice::<Index>(&text).map_err(|cause| damaged(name, cause));
        let read = async |asker: Asker<'_>, place: &Place| {
            self.document(place, MAX_INDEX_BYTES, asker.retries.min(2), parse).await
        };
        let index = self.look_into(file, "mds", Fresh::Briefly, read)?;
        if index.version != 2 || index.shards.iter().any(|shard| shard.format != "mds") {
            return Err(
                Error::unreadable(format!("`{name}` is not an index of MDS shards in version 2"))
                    .with_hint("write the dataset with MDSWriter, or name its files and their --file-format"),
            );
        }
        Ok(index)
    }
}

/// The compressed file, unless only the other is seen to be there.
fn shard_file(index: &SourceFile, entry: &Shard, listed: &HashMap<&str, &SourceFile>) -> Result<SourceFile> {
    let mut choices = Vec::new();
    let compression = entry.compression.iter().flat_map(|name| name.split(':')).next();
    for (stored, compression) in entry
        .zip_data
        .iter()
        .map(|zip| (zip, compression))
        .chain([(&entry.raw_data, None)])
    {
        check_name(&stored.basename).map_err(|error| error.within(format_args!("`{}`", index.name)))?;
        let name = format!("{}{}", folder_of(&index.name), stored.basename);
        let origin = index.origin.as_ref().map(|place| place.sibling(&stored.basename));
        let file = match (listed.get(name.as_str()), origin) {
            (Some(file), _) => (*file).clone(),
            (None, Some(Place::Path(path))) if path.exists() => local_file(&name, path)?,
            (None, origin) => SourceFile::new(name, origin),
        };
        choices.push((file, stored, compression));
    }
    let seen = choices.iter().position(|(file, ..)| file.size.is_some());
    let (file, stored, compression) = choices.swap_remove(seen.unwrap_or(0));
    let mismatched = |cause| {
        Error::unreadable(format!("`{}` does not match `{}`: {cause}", file.name, index.name))
            .with_hint("check that the folder is whole, or write it again")
    };
    if let Some(size) = file.size.filter(|size| *size != stored.bytes) {
        return Err(mismatched(format!(
            "the index says {} bytes, and the file has {size}",
            stored.bytes
        )));
    }
    let piece = Piece {
        file: file.name.clone(),
        first_row: Some(0),
        bytes: None,
        index: None,
        layout: Layout::Mds {
            samples: entry.samples,
            compression: compression.map(str::to_owned),
        },
    };
    Ok(SourceFile {
        size: Some(stored.bytes),
        checksum: stored.hashes.sha256.map(Checksum::Sha256).or(file.checksum),
        piece: Some(piece),
        // The index names it, so no rule about what looks like data applies.
        naming: Naming::Exact,
        ..file
    })
}
