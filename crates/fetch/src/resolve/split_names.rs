//! Which split a name speaks of. The plain rules are those of Hugging Face's `datasets`.

use std::collections::BTreeSet;

use shardfeed_manifest::{FileFormat, some_of};

use crate::SourceFile;
use crate::file::Naming;
use crate::resolve::decisions::Decisions;
use crate::resolve::listing::Splits;
use crate::resolve::pattern::{base_name, has_wildcard};

const TRAIN: &str = "train";
const KEYWORDS: [(&str, &[&str]); 3] = [
    (TRAIN, &["train", "training"]),
    ("validation", &["validation", "valid", "dev", "val"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];
const SETTLES: &str = "--splits NAME=GLOB settles it";

/// The split that a folder with just this name holds.
pub(super) fn split_named(name: &str) -> Option<&'static str> {
    KEYWORDS
        .iter()
        .find(|(_, keywords)| keywords.contains(&name))
        .map(|(split, _)| *split)
}

/// `data/SPLIT-00000-of-00008.parquet`
fn sharded_split(name: &str) -> Option<&str> {
    let (head, total) = name.strip_prefix("data/")?.rsplit_once("-of-")?;
    let (split, number) = head.rsplit_once('-')?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(number) && is_number(total.get(..5)?) && !split.is_empty() && !split.contains('/')).then_some(split)
}

fn first_split<'a>(words: impl Iterator<Item = &'a str>) -> Option<&'static str> {
    let named: Vec<_> = words.filter_map(split_named).collect();
    KEYWORDS
        .iter()
        .map(|(split, _)| *split)
        .find(|split| named.contains(split))
}

/// By a keyword in lower case, set off by `-._`, a space or a digit.
fn plain_split(text: &str) -> Option<&'static str> {
    let words = text.split(|letter: char| "-._ ".contains(letter) || letter.is_ascii_digit());
    first_split(words).or_else(|| text.contains("t10k-").then_some("test"))
}

/// In lower case, with a space for all that is no letter, and between the words of `camelCase`.
fn as_words(text: &str) -> String {
    let mut words = String::new();
    let mut after_small = false;
    for letter in text.chars() {
        if !letter.is_alphabetic() || after_small && letter.is_uppercase() {
            words.push(' ');
        }
        words.extend(letter.to_lowercase().filter(|letter| letter.is_alphabetic()));
        after_small = letter.is_lowercase();
    }
    words
}

/// By a keyword in any case and with any mark beside it, as in `Test.csv`, `testSet` and `split=test`.
pub(super) fn loose_split(text: &str) -> Option<&'static str> {
    plain_split(text).or_else(|| first_split(as_words(text).split(' ')))
}

fn by_folder(name: &str, split_of: fn(&str) -> Option<&'static str>) -> Option<&'static str> {
    name.rsplit('/').skip(1).find_map(split_of)
}

/// A split or none for each file.
type Assignment<'a> = Vec<Option<&'a str>>;

fn distinct<'a>(assignment: &Assignment<'a>) -> BTreeSet<&'a str> {
    assignment.iter().flatten().copied().collect()
}

/// The first rule that fits any file decides for all.
fn plain_assignment<'a>(names: &[&'a str]) -> Assignment<'a> {
    let rules: [fn(&str) -> Option<&str>; 3] = [
        sharded_split,
        |name| by_folder(name, plain_split),
        |name| plain_split(base_name(name)),
    ];
    let mut assignments = rules
        .into_iter()
        .map(|rule| names.iter().map(|name| rule(name)).collect::<Assignment>());
    assignments
        .find(|assignment| assignment.iter().any(Option::is_some))
        .unwrap_or_else(|| vec![None; names.len()])
}

/// The folders decide if they tell splits apart, and else a file's own name comes first.
fn loose_assignment(names: &[&str]) -> Assignment<'static> {
    let folders: Assignment = names.iter().map(|name| by_folder(name, loose_split)).collect();
    if distinct(&folders).len() > 1 {
        return folders;
    }
    let own: Assignment = names.iter().map(|name| loose_split(base_name(name))).collect();
    // One `blood test.txt` among the texts of `train/` is no split.
    let trusts_own = own.contains(&Some(TRAIN)) || folders.contains(&None);
    own.into_iter()
        .zip(folders)
        .map(|(own, folder)| own.filter(|_| trusts_own).or(folder))
        .collect()
}

/// Names count from below `folder`. Files that no rule fits are `train` if the user named them all.
pub(super) fn by_names(files: &[SourceFile], folder: &str, all_named: bool, decisions: &Decisions) -> Splits {
    let names: Vec<&str> = files
        .iter()
        .map(|file| file.name.strip_prefix(folder).unwrap_or(&file.name))
        .collect();
    let names: Vec<&str> = names.into_iter().map(|name| name.trim_start_matches('/')).collect();
    let plain = plain_assignment(&names);
    let loose = loose_assignment(&names);
    let is_sharded = names.iter().any(|name| sharded_split(name).is_some());
    let tells_more = distinct(&loose).contains(TRAIN) && distinct(&loose).len() > distinct(&plain).len().max(1);
    let mut assignment = if tells_more && !is_sharded {
        loose
    } else {
        plain.clone()
    };
    if let [only] = files
        && only.naming == Naming::Exact
        && only
            .name
            .split(|letter: char| !letter.is_ascii_lowercase())
            .next()
            .and_then(split_named)
            .is_none()
        && !only.name.contains('/')
    {
        // `human_eval.jsonl` by itself is just the data. `find_split` still knows it as `test` too.
        assignment = vec![None];
    }
    let takes_all = all_named || distinct(&assignment).is_empty();
    let mut splits = Splits::new();
    let mut left_out = Vec::new();
    let mut unplain = Vec::new();
    let mut doubtful = Vec::new();
    for (at, file) in files.iter().enumerate() {
        let Some(split) = assignment[at].or(takes_all.then_some(TRAIN)) else {
            left_out.push(file.name.as_str());
            continue;
        };
        splits.entry(split.to_owned()).or_default().push(file.clone());
        if assignment[at].is_some() && assignment[at] != plain[at] {
            unplain.push((split, file.name.as_str()));
        } else if split == TRAIN && files.len() > 1 && speaks_of_held_out(names[at]) {
            doubtful.push(file.name.as_str());
        }
    }
    decisions.tell_left_out(
        left_out,
        "other files are named for a split; to include it, use --splits NAME=GLOB",
    );
    for (split, members) in splits.iter().filter(|_| !distinct(&assignment).is_empty()) {
        let guessed = unplain
            .iter()
            .filter(|(other, _)| other == split)
            .map(|(_, name)| *name);
        if let Some(names) = some_of(guessed) {
            decisions.tell(format!("taking {names} for the split `{split}`, by name; {SETTLES}"));
        } else if let Some(names) = some_of(members.iter().map(|file| file.name.as_str())) {
            decisions.mention(format!("taking {names} for the split `{split}`, by name"));
        }
    }
    if let Some(names) = some_of(doubtful) {
        decisions.tell(format!(
            "taking {names} for `train`, though the name also speaks of another split; {SETTLES}"
        ));
    }
    splits
}

fn speaks_of_held_out(name: &str) -> bool {
    let is_held_out = |word: &str| {
        let word = ["set", "data"]
            .iter()
            .find_map(|end| word.strip_suffix(end))
            .unwrap_or(word);
        split_named(word).is_some_and(|split| split != TRAIN) || matches!(word, "holdout" | "heldout")
    };
    as_words(name).split(' ').any(is_held_out)
}

/// The one of `known` that `wanted` means: itself, a synonym such as `val`, or all of a `source` that is just files.
pub fn find_split<'a>(wanted: &str, known: impl Iterator<Item = &'a String>, source: &str) -> Option<&'a str> {
    let known: Vec<&str> = known.map(String::as_str).collect();
    if let Some(exact) = known.iter().find(|name| **name == wanted) {
        return Some(exact);
    }
    let meaning = |name: &str| split_named(&name.to_ascii_lowercase());
    let wanted = meaning(wanted)?;
    let synonyms: Vec<&str> = known
        .iter()
        .copied()
        .filter(|name| meaning(name) == Some(wanted))
        .collect();
    let is_named_for = |split: &str| {
        source
            .lines()
            .map(|line| base_name(line.split('?').next().unwrap_or_default()))
            .all(|name| {
                let is_file = FileFormat::from_name(name).is_some() || name.ends_with(".bin") || name.ends_with(".npy");
                (has_wildcard(name) || is_file) && plain_split(name) == Some(split)
            })
    };
    match (&synonyms[..], &known[..]) {
        ([synonym], _) => Some(synonym),
        (_, [only]) if wanted == TRAIN && is_named_for(only) || *only == TRAIN && is_named_for(wanted) => Some(only),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn splits_of(names: &[&str], all_named: bool) -> String {
        let files: Vec<SourceFile> = names.iter().map(|name| SourceFile::new(*name, None)).collect();
        let splits = by_names(&files, "", all_named, &Decisions::default());
        splits
            .iter()
            .map(|(split, files)| format!("{split}:{}", files.len()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn the_first_rule_that_fits_decides() {
        assert_eq!(
            splits_of(&["data/extra-00000-of-00002.parquet", "test.csv"], false),
            "extra:1"
        );
        assert_eq!(
            splits_of(&["val/train.csv", "training_2/a.csv"], false),
            "train:1 validation:1"
        );
        assert_eq!(
            splits_of(&["c4-train.0.gz", "dev1.gz", "t10k-images-idx3-ubyte"], false),
            "test:1 train:1 validation:1"
        );
    }

    #[test]
    fn a_keyword_inside_a_word_is_none() {
        assert_eq!(
            splits_of(&["contest.csv", "devices.csv", "values/x.csv"], false),
            "train:3"
        );
    }

    #[test]
    fn a_file_that_the_user_named_is_never_left_out() {
        assert_eq!(splits_of(&["a.csv", "test.csv"], true), "test:1 train:1");
        assert_eq!(splits_of(&["a.csv", "test.csv"], false), "test:1");
    }
}
