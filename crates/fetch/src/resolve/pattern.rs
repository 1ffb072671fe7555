//! Braces, as a shell expands them, and globs.

use std::collections::HashMap;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use shardfeed_error::{Error, Result};

use crate::redact;

const MOST_NAMES: usize = 1_000_000;
const MOST_BRACES: usize = 64;

/// Expands `{000..127}` and `{a,b}`. Braces that are neither stay as they are.
pub(super) fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let too_many = || {
        Error::usage(format!(
            "`{:.200}` stands for more than {MOST_NAMES} files",
            redact(pattern)
        ))
    };
    if pattern.matches('{').count() > MOST_BRACES {
        return Err(Error::usage(format!(
            "`{:.200}` has more than {MOST_BRACES} braces",
            redact(pattern)
        )));
    }
    expand(pattern).ok_or_else(too_many)
}

fn expand(pattern: &str) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some(open) = rest.find('{') {
        let (before, from_brace) = rest.split_at(open);
        let group = closing(from_brace).map(|close| &from_brace[1..close]);
        let (choices, len) = match group {
            Some(inner) if numbers(inner).is_some() => (count(numbers(inner)?)?, inner.len() + 2),
            Some(inner) if split_commas(inner).len() > 1 => {
                let choices = split_commas(inner).into_iter().try_fold(Vec::new(), |mut all, choice| {
                    all.extend(expand(choice)?);
                    (all.len() <= MOST_NAMES).then_some(all)
                });
                (choices?, inner.len() + 2)
            }
            _ => (vec!["{".to_owned()], 1),
        };
        if names.len() * choices.len() > MOST_NAMES {
            return None;
        }
        names = names
            .iter()
            .flat_map(|name| choices.iter().map(move |choice| format!("{name}{before}{choice}")))
            .collect();
        rest = &from_brace[len..];
    }
    Some(names.into_iter().map(|name| name + rest).collect())
}

/// Each byte with the number of braces that are open after it.
fn depths(text: &str) -> impl Iterator<Item = (usize, u8, isize)> {
    text.bytes().enumerate().scan(0, |depth, (at, byte)| {
        *depth += isize::from(byte == b'{') - isize::from(byte == b'}');
        Some((at, byte, *depth))
    })
}

fn closing(from_brace: &str) -> Option<usize> {
    depths(from_brace).find(|(_, _, depth)| *depth == 0).map(|(at, ..)| at)
}

/// Splits at the commas that are outside all braces.
pub(super) fn split_commas(text: &str) -> Vec<&str> {
    let commas = depths(text)
        .filter(|(_, byte, depth)| *byte == b',' && *depth == 0)
        .map(|(at, ..)| at);
    let mut start = 0;
    commas
        .chain([text.len()])
        .map(|end| &text[std::mem::replace(&mut start, end + 1)..end])
        .collect()
}

/// The ends of a range, and the width to pad to.
fn numbers(inner: &str) -> Option<(u64, u64, usize)> {
    let (first, last) = inner.split_once("..")?;
    let is_padded = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    Some((
        first.parse().ok()?,
        last.parse().ok()?,
        if is_padded {
            first.len().max(last.len()).min(64)
        } else {
            0
        },
    ))
}

fn count((first, last, width): (u64, u64, usize)) -> Option<Vec<String>> {
    let all = first.min(last)..=first.max(last);
    (first.abs_diff(last) < MOST_NAMES as u64).then(|| all.map(|number| format!("{number:0width$}")).collect())
}

pub(super) fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Splits a pattern into the folder that has no wildcard or brace in it, and the rest.
pub(super) fn split_folder(pattern: &str) -> (&str, &str) {
    let literal = &pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())];
    literal
        .rfind('/')
        .map_or(("", pattern), |slash| (&pattern[..slash], &pattern[slash + 1..]))
}

/// Whether the rest of a pattern can match in a subfolder.
pub(super) fn goes_deep(rest: &str) -> bool {
    rest.contains('/') || rest.contains("**")
}

/// Whether a listing takes in subfolders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Flat,
    Deep,
}

/// `*` stays within a folder, and `**` does not.
pub(super) struct Globs(GlobSet);

impl Globs {
    pub(super) fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::build(patterns, true)
    }

    /// As Python's `fnmatch` has it: `*` matches anything.
    pub(super) fn across_folders(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::build(patterns, false)
    }

    fn build(patterns: impl IntoIterator<Item = impl AsRef<str>>, within_folders: bool) -> Result<Self> {
        let invalid = |cause: globset::Error| Error::usage(format!("{:.300}", cause.to_string()));
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            for pattern in expand_braces(pattern.as_ref().trim_start_matches("./"))? {
                // Dataset cards write `**.json` for `**/*.json`.
                let parts = pattern.split('/').map(|part| match part.strip_prefix("**") {
                    Some(tail) if !tail.is_empty() => format!("**/*{tail}"),
                    _ => part.to_owned(),
                });
                let pattern = parts.collect::<Vec<_>>().join("/");
                set.add(
                    GlobBuilder::new(&pattern)
                        .literal_separator(within_folders)
                        .build()
                        .map_err(invalid)?,
                );
            }
        }
        set.build().map(Self).map_err(invalid)
    }

    /// For each pattern, the places of the names that it matches. A card may list thousands of plain paths.
    pub(super) fn match_each<'a>(patterns: &[String], names: impl Iterator<Item = &'a str>) -> Result<Vec<Vec<usize>>> {
        let names: Vec<&str> = names.collect();
        let places: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
        let each = patterns.iter().map(|pattern| {
            if let Some(at) = places.get(pattern.as_str()) {
                return Ok(vec![*at]);
            }
            let globs = Self::new([pattern])?;
            Ok((0..names.len()).filter(|at| globs.matches(names[*at])).collect())
        });
        each.collect()
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

pub(super) fn base_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_expand_as_in_a_shell() {
        assert_eq!(
            expand_braces("p-{08..10}.gz").unwrap(),
            ["p-08.gz", "p-09.gz", "p-10.gz"]
        );
        assert_eq!(expand_braces("{9..10}").unwrap(), ["9", "10"]);
        assert_eq!(
            expand_braces("{a,b{1..2}}/{,é}").unwrap(),
            ["a/", "a/é", "b1/", "b1/é", "b2/", "b2/é"]
        );
        assert_eq!(expand_braces("{x}{{1,2}").unwrap(), ["{x}{1", "{x}{2"]);
    }

    #[test]
    fn an_endless_pattern_is_refused() {
        for pattern in ["{0..18446744073709551615}", "{0..9999}{0..9999}", &"{".repeat(100_000)] {
            assert!(expand_braces(pattern).is_err());
        }
    }

    #[test]
    fn one_star_stays_in_its_folder() {
        let matches = |pattern, name| Globs::new([pattern]).unwrap().matches(name);
        assert!(matches("en/*.gz", "en/a.gz") && !matches("*.gz", "en/a.gz"));
        assert!(matches("**/*.gz", "a.gz") && matches("data/**.gz", "data/en/a.gz"));
        assert!(matches("p-{00..11}.*", "p-07.gz") && !matches("p-{00..11}.*", "p-12.gz"));
    }
}
