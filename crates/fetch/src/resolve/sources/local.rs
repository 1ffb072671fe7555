//! Lists files, folders and globs on this machine.

use std::fs;
use std::path::Path;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::FileFormat;
use walkdir::WalkDir;

use super::manifest::is_manifest_file;
use crate::SourceFile;
use crate::file::Naming;
use crate::resolve::card::{CARD_FILES, choose_config};
use crate::resolve::context::ListContext;
use crate::resolve::data_files::{is_hidden, is_hidden_folder, naming_by};
use crate::resolve::disk::{cannot_open, is_cache, local_file};
use crate::resolve::found::Found;
use crate::resolve::found::Group;
use crate::resolve::pattern::{Globs, expand_braces, goes_deep, has_wildcard, split_folder};
use crate::resolve::splits::needed;

impl ListContext<'_> {
    pub(super) fn local(&self, source: &Path) -> Result<Vec<Group>> {
        let text = source.to_string_lossy();
        let patterns = if source.exists() {
            vec![text.to_string()]
        } else {
            expand_braces(&text)?
        };
        patterns.iter().map(|pattern| self.local_group(pattern)).collect()
    }

    fn local_group(&self, pattern: &str) -> Result<Group> {
        let path = Path::new(pattern);
        if path.is_dir() {
            return self.media_folder(pattern)?.map_or_else(|| self.walk(path, None), Ok);
        }
        if !path.exists() && has_wildcard(pattern) {
            let (folder, rest) = split_folder(pattern);
            return self.walk(Path::new(if folder.is_empty() { "/" } else { folder }), Some(rest));
        }
        let (folder, name) = pattern.rsplit_once('/').unwrap_or_default();
        let file = local_file(name, path.to_owned()).map_err(|error| match path.try_exists() {
            Ok(false) => error.with_hint(
                "check the path; a source may also be fashion-mnist, mnist, c4, a URL or hf://datasets/ORG/NAME",
            ),
            _ => error,
        })?;
        Ok(Group {
            folder: folder.to_owned(),
            files: vec![file],
            all_named: true,
            ..Group::default()
        })
    }

    fn media_folder(&self, folder: &str) -> Result<Option<Group>> {
        let Some((files, classes)) = self.packs_of_folder(folder)? else {
            return Ok(None);
        };
        if self.selection.sources.len() > 1 {
            return Err(Error::usage(format!(
                "`{folder}` is a media folder, and cannot be joined to other sources"
            ))
            .with_hint("its classes are numbered by its own subfolders; to train on several, use shardfeed.Mix"));
        }
        let group = Group {
            folder: folder.to_owned(),
            files,
            classes,
            all_named: true,
            ..Group::default()
        };
        Ok(Some(group))
    }

    fn walk(&self, folder: &Path, glob: Option<&str>) -> Result<Group> {
        let globs = glob.map(|glob| Globs::new([glob])).transpose()?;
        let depth = glob
            .filter(|glob| !glob.contains("**"))
            .map(|glob| if goes_deep(glob) { glob.split('/').count() } else { 1 });
        let sees_hidden = glob.is_some_and(is_hidden);
        let is_visible = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let is_folder = entry.file_type().is_dir();
            let is_hidden = if is_folder {
                is_hidden_folder(&name)
            } else {
                is_hidden(&name)
            };
            entry.depth() == 0 || (sees_hidden || !is_hidden) && !(is_folder && is_cache(entry.path()))
        };
        let mut paths = Vec::new();
        for entry in WalkDir::new(folder)
            .follow_links(true)
            .max_depth(depth.unwrap_or(usize::MAX))
            .into_iter()
            .filter_entry(is_visible)
        {
            self.cancel.check()?;
            self.fetcher.net.progress.tick();
            let path = match entry {
                Ok(entry) if entry.file_type().is_file() => entry.into_path(),
                Ok(_) => continue,
                Err(cause) if cause.loop_ancestor().is_some() => continue,
                // A dangling link is an error only if it is data, which is seen below.
                Err(cause) => match cause.path().filter(|path| path.is_symlink() && !path.exists()) {
                    Some(link) => link.to_owned(),
                    None if cause.path().is_some_and(|path| path.ends_with("lost+found")) => continue,
                    None => {
                        return Err(cannot_open(
                            cause.path().unwrap_or(folder),
                            cause.io_error().map_or(&cause as _, |cause| cause as _),
                        ));
                    }
                },
            };
            let name = path
                .strip_prefix(folder)
                .unwrap_or(&path)
                .to_string_lossy()
                .into_owned();
            if globs.as_ref().is_none_or(|globs| globs.matches(&name)) {
                paths.push((name, path));
            }
        }
        paths.retain(|(name, path)| !(name.ends_with(".json") && is_manifest_file(path)));
        let naming = glob.map_or(Naming::Found, naming_by);
        let takes_any = naming != Naming::Found || self.selection.file_format.is_some() || self.selection.every_file;
        let may_be_data = |name: &str| takes_any || FileFormat::from_name(name).is_some();
        paths.retain(|(name, path)| may_be_data(name) || path.to_str().is_some() && path.exists());
        if let Some((name, _)) = paths.iter().find(|(_, path)| path.to_str().is_none()) {
            return Err(Error::usage(format!("the name of `{name}` is not UTF-8")).with_hint("rename the file"));
        }
        if paths.is_empty() {
            let what = glob.map_or_else(|| "is in".to_owned(), |glob| format!("matches `{glob}` in"));
            return Err(
                Error::source(format!("no data file {what} `{}`", folder.display())).with_hint("check the path")
            );
        }
        let files = paths.into_iter().map(|(name, path)| {
            Ok(SourceFile {
                naming,
                ..local_file(&name, path)?
            })
        });
        let folder = folder.to_string_lossy().into_owned();
        let files = files.collect::<Result<_>>()?;
        Ok(Group {
            folder,
            files,
            all_named: glob.is_some(),
            ..Group::default()
        })
    }

    /// A folder may be a copy of a Hub repository, card and all.
    pub(super) fn apply_card(&self, folder: &Path, found: &mut Found) -> Result<()> {
        for file in CARD_FILES {
            let Ok(text) = fs::read_to_string(folder.join(file)) else {
                continue;
            };
            let chosen = choose_config(file, &text, self.selection.config.as_deref(), &self.decisions);
            let Some(chosen) = chosen.map_err(|error| error.within(format_args!("`{}`", folder.display())))? else {
                continue;
            };
            found
                .files
                .retain(|file| Path::new(&file.name).starts_with(&chosen.folder));
            for (_, globs) in chosen
                .layout
                .iter()
                .flat_map(|layout| needed(layout, self.selection))
                .flatten()
            {
                self.tell_unmatched(globs, &found.files, "the card")?;
            }
            found.configure(chosen);
            break;
        }
        Ok(())
    }
}
