//! A tree's samples in order: each file with its class, its row of metadata and its partners.

use std::collections::{BTreeMap, BTreeSet};

use shardfeed_manifest::{MediaKind, some_of};

use super::census::is_alike;
use super::classes::{self, Arranged, Beside, Labelled};
use super::metadata::{Join, Row};
use super::tree::{Tree, folder_of, folders_above};
use crate::resolve::decisions::Decisions;

const LABEL: &str = "label";

pub(super) struct Sample<'a> {
    pub name: String,
    pub label: Option<usize>,
    pub row: Option<&'a Row<'a>>,
}

pub(super) struct Samples<'a> {
    pub kind: MediaKind,
    pub classes: Vec<String>,
    pub splits: BTreeMap<String, Vec<Sample<'a>>>,
}

impl<'a> Samples<'a> {
    pub(super) fn without_rows(kind: MediaKind, arranged: Arranged) -> Self {
        let plain = |files: Labelled| {
            files
                .into_iter()
                .map(|(label, name)| Sample { name, label, row: None })
                .collect()
        };
        Self {
            kind,
            classes: arranged.classes,
            splits: arranged
                .splits
                .into_iter()
                .map(|(split, files)| (split, plain(files)))
                .collect(),
        }
    }

    /// The order is that of the folders, and a file with several rows comes once for each.
    pub(super) fn joined(tree: &Tree, join: &'a Join<'a>, decisions: &Decisions) -> Self {
        let first = join.rows.keys().next().copied().unwrap_or_default();
        let has_partners = join.keys.len() > 1;
        let partners: BTreeSet<&str> = join
            .rows
            .values()
            .flatten()
            .flat_map(|row| row.partners.iter().flatten().copied())
            .collect();
        let described: BTreeSet<&str> = join.table_names.iter().map(|name| folder_of(name)).collect();
        let is_described = |name: &str| described.contains("") || folders_above(name).any(|it| described.contains(it));
        let mut files = Vec::new();
        let mut rowless = Vec::new();
        for name in tree.files.keys() {
            if join.rows.contains_key(name.as_str()) {
                files.push(name.clone());
            } else if is_alike(name, first) && !partners.contains(name.as_str()) {
                // It may be a mask, whose folder is no class.
                let is_out = has_partners && is_described(name);
                if is_out { &mut rowless } else { &mut files }.push(name.clone());
            }
        }
        let own_folders = || {
            files
                .iter()
                .flat_map(|name| folders_above(name))
                .map(str::to_owned)
                .collect()
        };
        let own_folders: Option<BTreeSet<String>> = has_partners.then(own_folders);
        let beside = if join.is_asked_for && join.has_column(LABEL) {
            Beside::Labels
        } else {
            Beside::Tables
        };
        let said = Decisions::default();
        let arranged = classes::arrange(
            own_folders.as_ref().unwrap_or(&tree.folders),
            &files,
            &tree.top,
            beside,
            &said,
        );
        // Files that metadata describes need no class.
        said.take()
            .into_iter()
            .filter(|it| !it.text.contains(classes::NO_LABEL))
            .for_each(|it| decisions.add(it));

        let tables = some_of(join.table_names.iter().map(String::as_str)).unwrap_or_default();
        let mut splits = BTreeMap::new();
        let mut with_nulls = Vec::new();
        for (split, files) in arranged.splits {
            let has_rows = files.iter().any(|(_, name)| join.rows.contains_key(name.as_str()));
            if !has_rows {
                decisions.tell(format!(
                    "{tables} has no row for the split `{split}`, so that has only its files"
                ));
            }
            let mut samples = Vec::new();
            for (label, name) in files {
                match join.rows.get(name.as_str()) {
                    Some(rows) => samples.extend(rows.iter().map(|row| Sample {
                        name: name.clone(),
                        label,
                        row: Some(row),
                    })),
                    None if has_rows && (label.is_none() || join.is_asked_for) => rowless.push(name),
                    None => {
                        with_nulls.extend(has_rows.then(|| name.clone()));
                        samples.push(Sample { name, label, row: None });
                    }
                }
            }
            splits.insert(split, samples);
        }
        decisions.tell_left_out(
            rowless.iter().map(String::as_str),
            &format!("{tables} has no row for it"),
        );
        if let Some(names) = some_of(with_nulls.iter().map(String::as_str)) {
            decisions.tell(format!(
                "{tables} has no row for {names}, whose columns are null; to leave such files out, name the \
                 table with --metadata, and to read no table, give --metadata none"
            ));
        }
        Self {
            kind: MediaKind::of(first),
            classes: arranged.classes,
            splits,
        }
    }

    /// Whether those rules give just these images.
    pub(super) fn agree_with(&self, arranged: &Arranged) -> bool {
        let same = |(ours, theirs): (&Vec<Sample>, &Labelled)| {
            let is_single = |sample: &Sample| sample.row.is_none_or(|row| row.partners.is_empty());
            let theirs = theirs.iter().map(|(label, name)| (*label, name));
            ours.iter().all(is_single) && ours.iter().map(|sample| (sample.label, &sample.name)).eq(theirs)
        };
        self.kind == MediaKind::Image
            && self.splits.keys().eq(arranged.splits.keys())
            && self.splits.values().zip(arranged.splits.values()).all(same)
    }

    /// Whether a split has rows for only some of its files.
    pub(super) fn lack_rows(&self) -> bool {
        let has_row = |sample: &Sample| sample.row.is_some();
        self.splits
            .values()
            .any(|samples| samples.iter().any(has_row) && !samples.iter().all(has_row))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.splits.values().flatten().flat_map(|sample| {
            let partners = sample
                .row
                .into_iter()
                .flat_map(|row| row.partners.iter().flatten().copied());
            std::iter::once(sample.name.as_str()).chain(partners)
        })
    }
}
