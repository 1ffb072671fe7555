//! Which of a source's files are its data. The less exactly the user named a file, the more it has to look the part.

use std::collections::{HashMap, HashSet};

use shardfeed_manifest::{FileFormat, some_of, without_compression};

use crate::SourceFile;
use crate::file::Naming;
use crate::resolve::context::ListContext;
use crate::resolve::pattern::{base_name, has_wildcard};

const TO_INCLUDE: &str = "to include a file, name it, or use --splits NAME=GLOB";
/// What `datasets` and shardfeed write beside data.
const NEVER_DATA: [&str; 6] = [
    "readme.md",
    "config.json",
    "data-files.json",
    "dataset_dict.json",
    "dataset_info.json",
    "dataset_infos.json",
];
const NOTES: [&str; 8] = [
    "readme",
    "license",
    "licence",
    "notice",
    "changelog",
    "md5sums",
    "sha256sums",
    "checksums",
];
const NOTE_EXTENSIONS: [&str; 8] = ["md", "rst", "py", "sh", "yaml", "yml", "toml", "crc"];
/// A file with such a name describes the data.
const ABOUT_DATA: [&str; 7] = [
    "croissant",
    "manifest",
    "meta",
    "metadata",
    "schema",
    "statistics",
    "stats",
];
/// Those of Spark, Delta Lake and Lance.
const LOG_FOLDERS: [&str; 6] = [
    "_change_data",
    "_delta_log",
    "_spark_metadata",
    "_temporary",
    "_transactions",
    "_versions",
];
/// Of equally common extensions the first wins, as in `datasets`.
const PREFERRED: [&str; 7] = ["parquet", "arrow", "jsonl", "json", "csv", "tsv", "tar"];

pub(super) fn is_hidden(name: &str) -> bool {
    let (folders, base) = name.rsplit_once('/').unwrap_or(("", name));
    base.starts_with('.') || folders.split('/').any(is_hidden_folder)
}

pub(super) fn is_hidden_folder(name: &str) -> bool {
    name.starts_with("__") || name.starts_with('.') && name != "."
}

pub(super) fn naming_by(glob: &str) -> Naming {
    if !has_wildcard(glob) {
        Naming::Exact
    } else if glob.ends_with('*') && !is_hidden(glob) {
        Naming::Found
    } else {
        Naming::Pattern
    }
}

/// Lower-case, with no folder and no compression.
fn stem_and_extension(name: &str) -> (String, String) {
    let base = without_compression(base_name(name));
    let (stem, extension) = base.rsplit_once('.').unwrap_or((&base, ""));
    (stem.to_owned(), extension.to_owned())
}

/// The delimiter is found for each file, so these two are one.
fn family(name: &str) -> Option<FileFormat> {
    FileFormat::from_any_name(name).map(|format| {
        if format == FileFormat::Tsv {
            FileFormat::Csv
        } else {
            format
        }
    })
}

fn is_never_data(name: &str) -> bool {
    NEVER_DATA.contains(&base_name(name).to_ascii_lowercase().as_str())
}

/// A note or a setting.
pub(super) fn is_note(name: &str) -> bool {
    let (stem, extension) = stem_and_extension(name);
    is_never_data(name)
        || NOTE_EXTENSIONS.contains(&extension.as_str())
        || NOTES.contains(&stem.as_str()) && matches!(extension.as_str(), "" | "txt")
        || stem.starts_with('_') && extension.is_empty()
}

fn is_plainly_no_data(file: &SourceFile) -> bool {
    match file.naming {
        Naming::Exact => false,
        Naming::Pattern => is_never_data(&file.name),
        Naming::Found => is_note(&file.name) || is_hidden(&file.name),
    }
}

fn is_about_data(name: &str) -> bool {
    let (stem, extension) = stem_and_extension(name);
    let last_word = stem.rsplit(['_', '-', '.']).next().unwrap_or_default();
    ABOUT_DATA.contains(&stem.trim_start_matches('_')) || extension == "json" && ABOUT_DATA.contains(&last_word)
}

/// Takes out the files that were only found and for which `is_out` holds, unless that would be all of them.
fn take_out(files: &mut Vec<SourceFile>, mut is_out: impl FnMut(&str) -> bool) -> Vec<String> {
    let out: Vec<bool> = files
        .iter()
        .map(|file| file.naming == Naming::Found && is_out(&file.name))
        .collect();
    if !out.contains(&false) {
        return Vec::new();
    }
    let mut out = out.into_iter();
    files
        .extract_if(.., |_| out.next() == Some(true))
        .map(|file| file.name)
        .collect()
}

fn commonest_format(files: &[SourceFile]) -> Option<FileFormat> {
    let mut counts = HashMap::<_, usize>::new();
    for file in files.iter().filter(|file| file.naming == Naming::Found) {
        if let Some(format) = family(&file.name) {
            let extension = if format == FileFormat::Idx {
                String::new()
            } else {
                stem_and_extension(&file.name).1
            };
            *counts.entry((extension, format)).or_default() += 1;
        }
    }
    let preference = |extension: &str| PREFERRED.iter().rev().position(|known| *known == extension);
    let best = counts.iter().max_by_key(|((extension, format), count)| {
        (**count, preference(extension), *format != FileFormat::Text, extension)
    });
    best.map(|((_, format), _)| *format)
}

impl ListContext<'_> {
    fn leave_out(&self, files: &mut Vec<SourceFile>, why: &str, is_out: impl FnMut(&str) -> bool) {
        let out = take_out(files, is_out);
        self.decisions.tell_left_out(out.iter().map(String::as_str), why);
    }

    /// Leaves out what lies beside the data: hidden files, notes, metadata and files of no known format.
    pub(super) fn keep_data(&self, files: &mut Vec<SourceFile>) {
        let plain: Vec<SourceFile> = files.extract_if(.., |file| is_plainly_no_data(file)).collect();
        if let Some(names) = some_of(plain.iter().map(|file| file.name.as_str())) {
            self.decisions
                .mention(format!("leaving out {names}: hidden, a note or a setting"));
        }
        let is_in_log = |name: &str| name.split('/').any(|part| LOG_FOLDERS.contains(&part));
        self.leave_out(
            files,
            "a table's own log, which is not read, so files that it has removed still count",
            is_in_log,
        );
        if self.selection.file_format.is_none() {
            let is_last_resort = |name: &str| family(name).is_some_and(FileFormat::is_last_resort);
            let is_plain_data = |name: &str| FileFormat::from_name(name).is_some() && !is_about_data(name);
            if files.iter().any(|file| is_plain_data(&file.name)) {
                let why = "arrays among files of another format; --file-format numpy chooses them";
                self.leave_out(files, why, is_last_resort);
            }
            let is_unknown = |file: &mut SourceFile| file.naming == Naming::Found && family(&file.name).is_none();
            let unknown: Vec<SourceFile> = files.extract_if(.., is_unknown).collect();
            let why = "not named for a format that is read; --file-format says one";
            self.decisions
                .tell_left_out(unknown.iter().map(|file| file.name.as_str()), why);
        }
        self.leave_out(
            files,
            &format!("named as a description of the data; {TO_INCLUDE}"),
            is_about_data,
        );
        // Or a note such as `test_results.txt` would make a split.
        if self.selection.file_format.is_none() && commonest_format(files) != Some(FileFormat::Text) {
            let why = "text among files of another format; --file-format chooses";
            self.leave_out(files, why, |name| family(name) == Some(FileFormat::Text));
        }
    }

    /// Leaves a split the files of one format, and each of them once.
    pub(super) fn keep_one_format(&self, files: &mut Vec<SourceFile>) {
        let forced = self.selection.file_format.map(|format| {
            if format == FileFormat::Tsv {
                FileFormat::Csv
            } else {
                format
            }
        });
        let Some(format) = forced.or_else(|| commonest_format(files)) else {
            return;
        };
        if files.iter().any(|file| family(&file.name) == Some(format)) {
            let why = format!(
                "the split is read from its {} files; --file-format chooses",
                format.name()
            );
            self.leave_out(files, &why, |name| family(name).is_some_and(|other| other != format));
        }
        let mut seen = HashSet::new();
        let is_copy = |name: &str| {
            let whole = without_compression(name);
            let stem = whole
                .rsplit_once('.')
                .filter(|_| format != FileFormat::Idx)
                .map_or(&*whole, |(stem, _)| stem);
            // Its letter case still tells a file from another.
            family(name).is_some() && !seen.insert(name[..stem.len()].to_owned())
        };
        self.leave_out(
            files,
            &format!("another file differs from it only in its extension; {TO_INCLUDE}"),
            is_copy,
        );
    }
}
