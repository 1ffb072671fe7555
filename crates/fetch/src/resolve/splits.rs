//! Which files are data, and which split each belongs to. The rules are those of Hugging Face's `datasets`.

use std::collections::BTreeMap;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{FileFormat, Manifest, group_shards};

use crate::resolve::pattern::{Globs, base_name, split_commas};
use crate::{Selection, SourceFile};

pub(super) type Splits = BTreeMap<String, Vec<SourceFile>>;
/// Each split's globs.
pub(super) type Layout = Vec<(String, Vec<String>)>;

const KEYWORDS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "dev", "val"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];
const NOT_DATA: [&str; 7] = [
    "config.json",
    "data-files.json",
    "dataset_dict.json",
    "dataset_info.json",
    "dataset_infos.json",
    "state.json",
    "croissant.json",
];

/// One `NAME` or `NAME=GLOB` of `--splits`.
pub(super) struct Wanted<'a> {
    pub name: &'a str,
    pub glob: Option<&'a str>,
}

pub(super) fn wanted(selection: &Selection) -> Result<Vec<Wanted<'_>>> {
    let items =
        selection.splits.iter().flat_map(|text| split_commas(text)).map(str::trim).filter(|item| !item.is_empty());
    let parsed = items.map(|item| {
        let (name, glob) = item.split_once('=').map_or((item, None), |(name, glob)| (name, Some(glob)));
        if name.is_empty() || name.contains(['/', '*']) || name.contains(char::is_control) || glob == Some("") {
            return Err(Error::usage(format!("`{}` does not name a split", item.escape_debug()))
                .with_hint("write --splits NAME, or --splits NAME=GLOB"));
        }
        Ok(Wanted { name, glob })
    });
    parsed.collect()
}

pub(super) fn is_hidden(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with(['.', '_']))
}

/// Leaves out what lies beside the data in a folder: hidden files, notes, metadata and files of no known format.
pub(super) fn keep_data<T>(files: &mut Vec<T>, name_of: impl Fn(&T) -> &str, selection: &Selection) {
    if selection.every_file {
        return;
    }
    files.retain(|file| {
        let base = base_name(name_of(file)).to_ascii_lowercase();
        let stem = base.split('.').next().unwrap_or_default();
        let is_note = matches!(stem, "readme" | "license" | "licence" | "md5sums" | "sha256sums" | "checksums");
        !(is_hidden(name_of(file)) || is_note || NOT_DATA.contains(&base.as_str()) || base.ends_with("manifest.json"))
    });
    if selection.file_format.is_some() {
        return;
    }
    // A text file among Parquet shards is a note on them.
    let rank = |file: &T| FileFormat::from_name(name_of(file)).map(|format| format != FileFormat::Text);
    let best = files.iter().map(rank).max().flatten();
    let is_left_out = |file: &&T| rank(file) != best && rank(file).is_some();
    warn_left_out(files.iter().filter(is_left_out).map(&name_of), "text among files of another format");
    files.retain(|file| rank(file) == best);
}

pub(super) fn warn_left_out<'a>(mut names: impl Iterator<Item = &'a str>, why: &str) {
    if let Some(first) = names.next() {
        let more = Some(names.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        tracing::warn!("leaving out `{first}`{}: {why}", more.unwrap_or_default());
    }
}

/// `data/SPLIT-00000-of-00008.parquet`
fn sharded_split(name: &str) -> Option<&str> {
    let (head, total) = name.strip_prefix("data/")?.rsplit_once("-of-")?;
    let (split, number) = head.rsplit_once('-')?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(number) && is_number(total.get(..5)?) && !split.is_empty() && !split.contains('/')).then_some(split)
}

/// The split that a folder with just this name holds.
pub(super) fn split_named(name: &str) -> Option<&'static str> {
    KEYWORDS.iter().find(|(_, keywords)| keywords.contains(&name)).map(|(split, _)| *split)
}

fn keyword_split(text: &str) -> Option<&'static str> {
    let words = || text.split(|letter: char| "-._ /".contains(letter) || letter.is_ascii_digit());
    let named = KEYWORDS.iter().find(|(_, keywords)| words().any(|word| keywords.contains(&word)));
    named.map(|(split, _)| *split).or_else(|| text.contains("t10k-").then_some("test"))
}

/// The first rule that fits any file decides for all. Files that it does not fit are `train` if the user named them.
pub(super) fn by_names(files: &[SourceFile], all_named: bool) -> Splits {
    let rules: [fn(&str) -> Option<&str>; 3] =
        [sharded_split, |name| keyword_split(name.rsplit_once('/')?.0), |name| keyword_split(base_name(name))];
    let rule = rules.into_iter().find(|rule| files.iter().any(|file| rule(&file.name).is_some()));
    let mut splits = Splits::new();
    let mut left_out = Vec::new();
    for file in files {
        match rule.and_then(|rule| rule(&file.name)).or((all_named || rule.is_none()).then_some("train")) {
            Some(split) => splits.entry(split.to_owned()).or_default().push(file.clone()),
            None => left_out.push(file.name.as_str()),
        }
    }
    warn_left_out(left_out.into_iter(), "other files are named for a split; to include it, use --splits NAME=GLOB");
    splits
}

pub(super) fn by_layout(files: &[SourceFile], layout: &Layout) -> Result<Splits> {
    let mut splits = Splits::new();
    for (split, globs) in layout {
        let globs = Globs::new(globs)?;
        splits.entry(split.clone()).or_default().extend(files.iter().filter(|file| globs.matches(&file.name)).cloned());
    }
    splits.retain(|_, files| !files.is_empty());
    Ok(splits)
}

/// Applies `--splits` and `--max-shards`. `natural` gives the splits that the source has by itself.
pub(super) fn choose(
    files: &[SourceFile],
    natural: impl FnOnce() -> Result<Splits>,
    selection: &Selection,
) -> Result<Splits> {
    let wanted = wanted(selection)?;
    let natural =
        if wanted.iter().all(|want| want.glob.is_some()) && !wanted.is_empty() { Splits::new() } else { natural()? };
    let mut splits = Splits::new();
    for Wanted { name, glob } in &wanted {
        let members = match glob {
            Some(glob) => matching(files, name, glob)?,
            None => natural.get(*name).cloned().ok_or_else(|| Manifest::no_such_split(name, natural.keys()))?,
        };
        splits.entry((*name).to_owned()).or_default().extend(members);
    }
    if wanted.is_empty() {
        splits = natural;
    }
    if selection.max_shards == Some(0) {
        return Err(Error::usage("--max-shards must be 1 or more"));
    }
    for files in splits.values_mut() {
        // A manifest's own order is kept, for the order of files is the order of rows.
        if !files.iter().all(|file| file.from_manifest) {
            files.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let mut seen = std::collections::HashSet::new();
        files.retain(|file| seen.insert(file.name.clone()));
        if let Some(most) = selection.max_shards {
            let shards = group_shards(files.iter().map(|file| file.name.as_str()));
            let mut kept: Vec<usize> = shards.iter().take(most).flat_map(|shard| shard.all()).collect();
            kept.sort_unstable();
            *files = kept.into_iter().map(|at| files[at].clone()).collect();
        }
    }
    Ok(splits)
}

fn matching(files: &[SourceFile], split: &str, glob: &str) -> Result<Vec<SourceFile>> {
    let globs = Globs::new([glob])?;
    let found: Vec<SourceFile> = files
        .iter()
        .filter(|file| globs.matches(&file.name) || globs.matches(base_name(&file.name)))
        .cloned()
        .collect();
    if found.is_empty() {
        let example = files.first().map(|file| format!(", such as `{}`", file.name)).unwrap_or_default();
        return Err(Error::usage(format!("no file matches `{glob}`, which was given for the split `{split}`"))
            .with_hint(format!("the glob is matched against the source's file names{example}")));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn splits_of(names: &[&str], all_named: bool) -> String {
        let files: Vec<SourceFile> = names.iter().map(|name| SourceFile::new(*name, None)).collect();
        let splits = by_names(&files, all_named);
        splits.iter().map(|(split, files)| format!("{split}:{}", files.len())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_first_rule_that_fits_decides() {
        assert_eq!(splits_of(&["data/extra-00000-of-00002.parquet", "test.csv"], false), "extra:1");
        assert_eq!(splits_of(&["val/train.csv", "training_2/a.csv"], false), "train:1 validation:1");
        assert_eq!(
            splits_of(&["c4-train.0.gz", "dev1.gz", "t10k-images-idx3-ubyte"], false),
            "test:1 train:1 validation:1"
        );
    }

    #[test]
    fn a_keyword_inside_a_word_is_none() {
        assert_eq!(splits_of(&["contest.csv", "devices.csv", "values/x.csv"], false), "train:3");
    }

    #[test]
    fn a_file_that_the_user_named_is_never_left_out() {
        assert_eq!(splits_of(&["a.csv", "test.csv"], true), "test:1 train:1");
        assert_eq!(splits_of(&["a.csv", "test.csv"], false), "test:1");
    }
}
