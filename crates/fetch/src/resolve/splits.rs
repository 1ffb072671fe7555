//! Puts files in splits by globs, and applies `--splits` and `--max-shards`.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Manifest, group_shards, some_of};

use crate::resolve::context::ListContext;
use crate::resolve::data_files::naming_by;
use crate::resolve::listing::{Layout, Splits};
use crate::resolve::pattern::{Globs, base_name, split_commas};
use crate::resolve::split_names::find_split;
use crate::{Selection, SourceFile};

/// One `NAME` or `NAME=GLOB` of `--splits`.
pub(super) struct Wanted<'a> {
    pub name: &'a str,
    pub glob: Option<&'a str>,
}

pub(super) fn wanted(selection: &Selection) -> Result<Vec<Wanted<'_>>> {
    let items = selection
        .splits
        .iter()
        .flat_map(|text| split_commas(text))
        .map(str::trim)
        .filter(|item| !item.is_empty());
    let parsed = items.map(|item| {
        let (name, glob) = item
            .split_once('=')
            .map_or((item, None), |(name, glob)| (name, Some(glob)));
        if name.is_empty() || name.contains(['/', '*']) || name.contains(char::is_control) || glob == Some("") {
            return Err(Error::usage(format!("`{}` does not name a split", item.escape_debug()))
                .with_hint("write --splits NAME, or --splits NAME=GLOB"));
        }
        Ok(Wanted { name, glob })
    });
    parsed.collect()
}

/// The splits of a layout that `--splits` leaves.
pub(super) fn needed<'a>(layout: &'a Layout, selection: &Selection) -> Result<Vec<&'a (String, Vec<String>)>> {
    let wanted = wanted(selection)?;
    let known = || layout.iter().map(|(split, _)| split);
    let mut names = Vec::new();
    for want in wanted.iter().filter(|want| want.glob.is_none()) {
        names.push(find_split(want.name, known(), "").ok_or_else(|| Manifest::no_such_split(want.name, known()))?);
    }
    Ok(layout
        .iter()
        .filter(|(split, _)| wanted.is_empty() || names.contains(&split.as_str()))
        .collect())
}

fn named_by(glob: &str, file: &SourceFile) -> SourceFile {
    SourceFile {
        naming: file.naming.min(naming_by(glob)),
        ..file.clone()
    }
}

impl ListContext<'_> {
    pub(super) fn by_layout(&self, files: &[SourceFile], layout: &Layout) -> Result<Splits> {
        let mut splits = Splits::new();
        for (split, globs) in needed(layout, self.selection)? {
            let members = splits.entry(split.clone()).or_default();
            for (glob, matches) in globs
                .iter()
                .zip(Globs::match_each(globs, files.iter().map(|file| &file.name[..]))?)
            {
                let rank = members.len();
                members.extend(matches.into_iter().map(|at| SourceFile {
                    rank: rank + files[at].rank,
                    ..named_by(glob, &files[at])
                }));
            }
            self.keep_data(members);
        }
        splits.retain(|_, files| !files.is_empty());
        Ok(splits)
    }

    /// Says which of the `globs` that `lister` gives match none of `files`.
    pub(super) fn tell_unmatched(&self, globs: &[String], files: &[SourceFile], lister: &str) -> Result<()> {
        let matches = Globs::match_each(globs, files.iter().map(|file| &file.name[..]))?;
        let unmatched = globs.iter().zip(matches).filter(|(_, matches)| matches.is_empty());
        if let Some(names) = some_of(unmatched.map(|(glob, _)| glob.as_str())) {
            self.decisions.tell(format!(
                "{lister} lists {names}, which the source lacks, so those rows are missing"
            ));
        }
        Ok(())
    }

    /// Applies `--splits` and `--max-shards`. `natural` gives the splits that `source` has by itself.
    pub(super) fn choose(
        &self,
        source: &str,
        files: &[SourceFile],
        natural: impl FnOnce() -> Result<Splits>,
    ) -> Result<Splits> {
        let wanted = wanted(self.selection)?;
        let needs_natural = wanted.is_empty() || wanted.iter().any(|want| want.glob.is_none());
        let natural = if needs_natural { natural()? } else { Splits::new() };
        let mut splits = Splits::new();
        for Wanted { name, glob } in &wanted {
            let members = match (glob, find_split(name, natural.keys(), source)) {
                (Some(glob), _) => self.matching_split(files, name, glob)?,
                (None, Some(known)) => natural[known].clone(),
                (None, None) => return Err(Manifest::no_such_split(name, natural.keys())),
            };
            splits.entry((*name).to_owned()).or_default().extend(members);
        }
        if wanted.is_empty() {
            splits = natural;
        }
        if self.selection.max_shards == Some(0) {
            return Err(Error::usage("--max-shards must be 1 or more"));
        }
        splits.values_mut().for_each(|files| self.put_in_order(files));
        Ok(splits)
    }

    fn put_in_order(&self, files: &mut Vec<SourceFile>) {
        // A manifest's own order is kept, for the order of files is the order of rows.
        if !files.iter().all(|file| file.from_manifest) {
            files.sort_by(|a, b| (a.rank, &a.name).cmp(&(b.rank, &b.name)));
        }
        let mut seen = std::collections::HashSet::new();
        files.retain(|file| seen.insert(file.name.clone()));
        if !self.selection.every_file {
            self.keep_one_format(files);
        }
        if let Some(most) = self.selection.max_shards {
            let shards = group_shards(files.iter().map(|file| file.name.as_str()));
            let mut kept: Vec<usize> = shards.iter().take(most).flat_map(|shard| shard.all()).collect();
            kept.sort_unstable();
            *files = kept.into_iter().map(|at| files[at].clone()).collect();
        }
    }

    fn matching_split(&self, files: &[SourceFile], split: &str, glob: &str) -> Result<Vec<SourceFile>> {
        let globs = Globs::new([glob])?;
        let matches = files
            .iter()
            .filter(|file| globs.matches(&file.name) || globs.matches(base_name(&file.name)));
        let mut found: Vec<SourceFile> = matches.map(|file| named_by(glob, file)).collect();
        self.keep_data(&mut found);
        if found.is_empty() {
            let example = files
                .first()
                .map(|file| format!(", such as `{}`", file.name))
                .unwrap_or_default();
            return Err(Error::usage(format!(
                "no file matches `{glob}`, which was given for the split `{split}`"
            ))
            .with_hint(format!("the glob is matched against the source's file names{example}")));
        }
        Ok(found)
    }
}
