//! The manifest: which bytes a dataset is. The same inputs give the same text on any node.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};

use crate::entry::FileEntry;
use crate::{
    BestFit, Column, Digest, Fitted, Recipe, Rules, ShardFiles, Truncated, check_name, group_shards, is_pack_rows,
    partitions,
};

const KIND: &str = "shardfeed-manifest";
const NEWEST_VERSION: u64 = 2;
/// About a million files.
pub const MAX_MANIFEST_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    kind: String,
    version: u64,
    /// As the user named it, less any credentials; one a line where there were several.
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    #[serde(flatten)]
    pub recipe: Recipe,
    /// An image folder's, in the order of their labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// The packing whose sequences the files count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_fit: Option<BestFit>,
    pub splits: BTreeMap<String, Split>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Split {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped_rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Vec<Column>>,
    pub files: Vec<FileEntry>,
}

/// What decoding one shard found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub rows: u64,
    pub tokens: Option<u64>,
    pub skipped_rows: Option<u64>,
    /// The shard's rows before any was left out. Release 1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_rows: Option<u64>,
    /// Of the ids, where the source was tokenised already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub largest_id: Option<u32>,
    pub schema: Vec<Column>,
    #[serde(default)]
    pub rules: Rules,
    /// What was guessed of the file. None names it, for a table serves every file with the same bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guesses: Vec<String>,
    /// The columns that `where` or `holdout_key` names, and that the file does not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub truncated: Option<Truncated>,
    /// By the packing that was last asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed: Option<(BestFit, Fitted)>,
}

impl Split {
    pub fn shards(&self) -> Vec<ShardFiles> {
        group_shards(self.files.iter().map(|file| file.name.as_str()))
    }

    /// Whether a Loader can lay out an epoch without decoding anything.
    pub fn is_counted(&self, recipe: &Recipe) -> bool {
        let counted = |file: &FileEntry| file.rows.is_some() && (!recipe.has_tokens() || file.tokens.is_some());
        self.schema.is_some() && self.files.iter().all(|file| is_pack_rows(&file.name) || counted(file))
    }

    /// Sets the split's totals from its files.
    pub fn add_up(&mut self) {
        self.rows = self.total(|file| file.rows);
        self.tokens = self.total(|file| file.tokens);
        self.skipped_rows = self.total(|file| file.skipped_rows);
    }

    fn total(&self, count: impl Fn(&FileEntry) -> Option<u64>) -> Option<u64> {
        self.shards()
            .iter()
            .try_fold(0u64, |sum, shard| sum.checked_add(count(&self.files[shard.data])?))
    }

    fn validate(&self) -> Result<()> {
        let mut names = HashSet::new();
        for file in &self.files {
            check_name(&file.name)?;
            file.piece.iter().try_for_each(|piece| piece.validate(file.size))?;
            if !names.insert(&file.name) {
                return Err(Error::unreadable(format!("`{}` is listed twice", file.name)));
            }
        }
        let largest = |file: &FileEntry| {
            let sequences = file.packed.map(|packed| packed.sequences);
            u128::from(file.rows.max(file.tokens).max(sequences).unwrap_or(0).max(file.size))
        };
        if self.files.iter().map(largest).sum::<u128>() > 1 << 62 {
            return Err(Error::unreadable("its counts add up to more than 2^62"));
        }
        match (self.rows, self.total(|file| file.rows)) {
            (Some(stated), Some(sum)) if stated != sum => Err(Error::unreadable(format!(
                "it says {stated} rows, but its files add up to {sum}"
            ))),
            _ => Ok(()),
        }
    }
}

impl Manifest {
    /// It has the oldest version that can hold it. A reader of version 1 would pass over a newer key, and misread.
    pub fn new(source: String, recipe: Recipe, splits: BTreeMap<String, Split>) -> Self {
        let is_new = |split: &Split| {
            split
                .files
                .iter()
                .any(|file| file.revised || file.piece.is_some() || is_pack_rows(&file.name))
                || split.schema.iter().flatten().any(|column| column.kind == Column::JSON)
        };
        let is_first = recipe.image_size.is_empty()
            && recipe.reading.is_empty()
            && recipe.choice.is_empty()
            && recipe.table_schema.is_empty()
            && !recipe
                .file_format
                .is_some_and(|format| format.has_pieces() || format.is_last_resort())
            && recipe.tokenizer.iter().all(|tokenizer| tokenizer.tuning.is_empty())
            && !splits.values().any(is_new);
        let version = if is_first { 1 } else { 2 };
        Self {
            kind: KIND.to_owned(),
            version,
            source,
            revision: None,
            config: None,
            recipe,
            classes: Vec::new(),
            best_fit: None,
            splits,
        }
    }

    /// Whether `text`, which may be cut short, has a manifest's `kind` among the keys of its outermost object.
    pub fn is_manifest(text: &[u8]) -> bool {
        struct FindKind<'a>(&'a mut bool);
        impl<'de> serde::de::Visitor<'de> for FindKind<'_> {
            type Value = ();

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
                while let Some(key) = map.next_key::<String>()? {
                    if key == "kind" {
                        *self.0 = map.next_value::<String>()? == KIND;
                        break;
                    }
                    map.next_value::<serde::de::IgnoredAny>()?;
                }
                Ok(())
            }
        }
        let mut found = false;
        let mut json = serde_json::Deserializer::from_slice(without_bom(text));
        // The visitor stops at `kind`, so the parser's complaint about the rest means nothing.
        let _ = serde::Deserializer::deserialize_map(&mut json, FindKind(&mut found));
        found
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            kind: String,
            version: u64,
            mix: Option<serde::de::IgnoredAny>,
        }
        let text = without_bom(text);
        let damaged = |error: Error| {
            error
                .within("not a valid manifest")
                .with_hint("write it again with `shardfeed prefetch SOURCE -o FILE`")
        };
        let not_json = |cause: serde_json::Error| damaged(Error::unreadable(cause.to_string()));
        let head: Head = serde_json::from_slice(text).map_err(not_json)?;
        if head.kind != KIND || head.version == 0 {
            return Err(damaged(Error::unreadable(format!(
                "its kind is not `{KIND}`, version 1 or later"
            ))));
        }
        if head.version > NEWEST_VERSION {
            let message = format!(
                "the manifest has version {}, and this shardfeed reads up to {NEWEST_VERSION}",
                head.version
            );
            return Err(Error::unreadable(message).with_hint("upgrade shardfeed"));
        }
        if head.mix.is_some() {
            return Err(Error::usage("it pins a mixture, which cannot be a source of another")
                .with_hint("open it by itself, or list its sources"));
        }
        let manifest: Self = serde_json::from_slice(text).map_err(not_json)?;
        for (name, split) in &manifest.splits {
            split
                .validate()
                .map_err(|error| damaged(error.within(format_args!("split `{name}`"))))?;
        }
        manifest
            .recipe
            .choice
            .check_shares()
            .map_err(|error| damaged(Error::unreadable(error.message)))?;
        let reading = &manifest.recipe.reading;
        if [reading.delimiter, reading.quote]
            .iter()
            .flatten()
            .any(|mark| !mark.is_ascii() || *mark == '\n')
        {
            return Err(damaged(Error::unreadable(
                "its delimiter or its quote is not one ASCII character",
            )));
        }
        for file in manifest.recipe.tokenizer.iter().flat_map(|tokenizer| &tokenizer.files) {
            check_name(&file.name).map_err(damaged)?;
        }
        Ok(manifest)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest has only string keys") + "\n"
    }

    pub fn split(&self, name: &str) -> Result<&Split> {
        self.splits
            .get(name)
            .ok_or_else(|| Self::no_such_split(name, self.splits.keys()))
    }

    /// A manifest for each shard of a split, and that shard's data file.
    pub fn by_shard(mut self, name: &str) -> Result<Vec<(Self, FileEntry)>> {
        let whole = self.split(name)?.clone();
        self.splits.clear();
        let part = |shard: ShardFiles| {
            let files = shard.all().map(|at| whole.files[at].clone()).collect();
            let mut split = Split {
                schema: whole.schema.clone(),
                files,
                ..Split::default()
            };
            split.add_up();
            (
                Self {
                    splits: [(name.to_owned(), split)].into(),
                    ..self.clone()
                },
                whole.files[shard.data].clone(),
            )
        };
        Ok(whole.shards().into_iter().map(part).collect())
    }

    pub fn no_such_split<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Error {
        let known: Vec<&str> = known.map(String::as_str).collect();
        Error::usage(format!(
            "there is no split `{name}`; the dataset has: {}",
            known.join(", ")
        ))
        .with_hint("ask for one of those, or assign files to splits with --splits NAME=GLOB")
    }

    /// Identifies a split's samples and their numbering. Names, mirrors and the choice of columns play no part.
    pub fn fingerprint(&self, split: &str) -> Result<Digest> {
        let mut parts = vec![format!("split={split}")];
        parts.extend(self.recipe.identity());
        let files = &self.split(split)?.files;
        if files.iter().any(|file| file.revised) {
            parts.extend(self.recipe.reading.identity());
        }
        // Metadata that release 1 passed over only adds columns to its samples.
        for file in files.iter().filter(|file| file.revised || !is_pack_rows(&file.name)) {
            parts.push(format!("blob={}", file.sha256));
            parts.extend(file.piece.iter().map(|piece| piece.layout.identity()));
            parts.extend(
                file.revised
                    .then(|| format!("revised={:?}", partitions(&file.name).collect::<Vec<_>>())),
            );
        }
        Ok(Digest::of_parts(parts))
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(version: u32, name: &str, rows: u32) -> Vec<u8> {
        format!(
            r#"{{"later": [1], "kind": "shardfeed-manifest", "version": {version}, "source": "c4",
                "splits": {{"train": {{"rows": {rows}, "files": [{{"name": "{name}", "size": 3, "sha256": "{}", "rows": 2, "x": 1}}]}}}}}}"#,
            Digest::of(b"abc")
        )
        .into_bytes()
    }

    #[test]
    fn unknown_keys_are_ignored_and_the_rest_round_trips() {
        let manifest = Manifest::parse(&sample(1, "a.json", 2)).unwrap();
        assert_eq!(Manifest::parse(manifest.to_json().as_bytes()).unwrap(), manifest);
    }

    #[test]
    fn newer_versions_unsafe_names_and_wrong_totals_are_refused() {
        for (text, cause) in [
            (sample(3, "a", 2), "version 3"),
            (sample(1, "../a", 2), "../a"),
            (sample(1, "a", 3), "add up"),
        ] {
            assert!(Manifest::parse(&text).unwrap_err().message.contains(cause));
        }
    }

    #[test]
    fn a_manifest_is_known_by_its_kind_even_when_cut() {
        assert!(Manifest::is_manifest(&sample(1, "a", 2)[..60]));
        assert!(!Manifest::is_manifest(
            br#"{"text": "shardfeed-manifest", "meta": {"kind": "shardfeed-manifest"}}"#
        ));
    }

    #[test]
    fn the_fingerprint_is_pinned_and_ignores_names() {
        let fingerprint = |name| {
            Manifest::parse(&sample(1, name, 2))
                .unwrap()
                .fingerprint("train")
                .unwrap()
        };
        assert_eq!(fingerprint("a"), fingerprint("b"));
        assert_eq!(
            fingerprint("a").to_string(),
            "0795086b4ef082488e5576783622d948af8d2169846414d8b9371bcb2bdb80e6"
        );
    }
}
