//! Which of a tree's files are its media, and whether they, and not its other files, are the dataset.

use std::collections::{BTreeMap, BTreeSet};

use shardfeed_manifest::{FileFormat, MediaKind, is_compressed_name};

use super::tree::{Origin, Tree, folder_of};
use crate::archive::Container;
use crate::resolve::data_files::is_note;
use crate::resolve::decisions::Decisions;
use crate::resolve::pattern::base_name;
use crate::resolve::split_names::loose_split;

const OTHER_PICTURES: [&str; 7] = ["avif", "gif", "heic", "heif", "jfif", "jp2", "jxl"];
/// Token files, shards and archives, which other listings tell by their content.
const NEVER_MEDIA: [&str; 10] = ["", "bin", "ds", "index", "loss", "mds", "metadata", "npy", "npz", "zip"];
const METADATA_NAMES: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];

pub(super) fn extension_of(name: &str) -> String {
    base_name(name)
        .rsplit_once('.')
        .unwrap_or_default()
        .1
        .to_ascii_lowercase()
}

/// Whether the two are media of one kind.
pub(super) fn is_alike(name: &str, other: &str) -> bool {
    let kind = MediaKind::of(name);
    kind == MediaKind::of(other) && (kind != MediaKind::Other || extension_of(name) == extension_of(other))
}

pub(super) fn is_metadata(name: &str) -> bool {
    METADATA_NAMES
        .iter()
        .any(|known| base_name(name).eq_ignore_ascii_case(known))
}

#[derive(Default)]
pub(super) struct Census<'a> {
    known: BTreeMap<MediaKind, Vec<&'a str>>,
    /// The rest, by extension.
    others: BTreeMap<String, Vec<&'a str>>,
    /// Files of a format that is read, but for text.
    pub data: Vec<&'a str>,
    /// Files of any format that is read, but for notes and metadata.
    rivals: Vec<&'a str>,
    pub metadata: Vec<&'a str>,
}

impl<'a> Census<'a> {
    pub(super) fn of(tree: &'a Tree) -> Self {
        let mut census = Self::default();
        for name in tree.files.keys().map(String::as_str) {
            let kind = MediaKind::of(name);
            if kind != MediaKind::Other {
                census.known.entry(kind).or_default().push(name);
                continue;
            }
            let format = FileFormat::from_name(name);
            census
                .data
                .extend(format.is_some_and(|it| it != FileFormat::Text).then_some(name));
            if is_metadata(name) {
                census.metadata.push(name);
            } else if !is_note(name) {
                census.rivals.extend(format.map(|_| name));
                census.others.entry(extension_of(name)).or_default().push(name);
            }
        }
        census
    }

    pub(super) fn images(&self) -> &[&'a str] {
        self.known.get(&MediaKind::Image).map_or(&[], Vec::as_slice)
    }

    /// The files of the commonest kind. Of a kind that has no name, unless they are of a format that is read.
    pub(super) fn commonest(&self) -> &[&'a str] {
        let is_free = |(extension, names): &(&String, &Vec<&str>)| {
            let is_taken = FileFormat::from_name(names[0]).is_some() || is_compressed_name(names[0]);
            !is_taken && !NEVER_MEDIA.contains(&extension.as_str())
        };
        let unnamed = || {
            self.others
                .iter()
                .filter(is_free)
                .map(|(_, names)| names)
                .max_by_key(|names| names.len())
        };
        let known = self.known.values().rev().max_by_key(|names| names.len());
        known.or_else(unnamed).map_or(&[], Vec::as_slice)
    }

    /// The files of the commonest extension, whatever it is.
    pub(super) fn commonest_of_any(&self) -> &[&'a str] {
        self.others
            .values()
            .max_by_key(|names| names.len())
            .map_or(&[], Vec::as_slice)
    }

    /// Whether the `media` are the dataset, given metadata that names them.
    pub(super) fn outnumbers_rivals(&self, media: &[&str]) -> bool {
        media.len() > self.rivals.len()
    }

    /// Whether they are with none. A few figures must not hide a repository's tables, nor photographs their captions.
    pub(super) fn stands_alone(&self, media: &[&str], origin: Origin) -> bool {
        let Some(first) = media.first() else { return false };
        let has_folders = media.iter().any(|name| folder_of(name) != folder_of(first));
        let is_aside = |name: &&str| {
            let is_list = matches!(FileFormat::from_name(name), Some(FileFormat::Csv | FileFormat::Tsv));
            let is_text = FileFormat::from_name(name) == Some(FileFormat::Text);
            is_text || is_list && loose_split(base_name(name)).is_none()
        };
        // Or `train/rows.xlsx` and `test/rows.xlsx` would be two samples.
        let is_classed = || {
            media
                .iter()
                .any(|name| loose_split(base_name(folder_of(name))).is_none())
        };
        match origin {
            _ if MediaKind::of(first) == MediaKind::Other => has_folders && is_classed() && self.rivals.is_empty(),
            Origin::Archive(Container::Tar) => has_folders && self.outnumbers_rivals(media),
            Origin::Archive(_) => media.len() > self.data.len(),
            _ if self.rivals.is_empty() => true,
            _ => has_folders && self.outnumbers_rivals(media) && self.rivals.iter().all(is_aside),
        }
    }

    pub(super) fn tell_left_out(&self, used: &BTreeSet<&str>, decisions: &Decisions) {
        let unused =
            |names: &[&'a str]| -> Vec<&str> { names.iter().copied().filter(|it| !used.contains(it)).collect() };
        let why = "the folder is mostly media; --metadata joins a table to them, and to read such files instead, \
                   name them or give --file-format";
        decisions.tell_left_out(unused(&self.data), why);
        for (kind, names) in &self.known {
            if !names.iter().any(|name| used.contains(name)) {
                let why = format!(
                    "the folder is read for another kind of file, and not for its {}",
                    kind.column()
                );
                decisions.tell_left_out(names.iter().copied(), &why);
            }
        }
        let pictures = OTHER_PICTURES
            .iter()
            .filter_map(|extension| self.others.get(*extension));
        let why = "an image folder takes the extensions that torchvision does; convert or rename it";
        decisions.tell_left_out(pictures.flat_map(|names| unused(names)), why);
    }
}
