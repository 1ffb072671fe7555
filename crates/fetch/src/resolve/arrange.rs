//! Puts the files that a resolver found into splits, and applies the options that all sources take.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::check_name;

use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::found::Found;
use crate::resolve::listing::{Layout, Listing, Splits};
use crate::resolve::pattern::{Globs, base_name};
use crate::resolve::split_names;
use crate::{Selection, SourceFile};

impl ListContext<'_> {
    pub(super) fn arrange(&self, found: Found) -> Result<Listing> {
        let Found {
            source,
            revision,
            config,
            mut files,
            layout,
            folder,
            card,
            classes,
            all_named,
        } = found;
        if let Some(wanted) = self
            .selection
            .config
            .as_ref()
            .filter(|wanted| config.is_none() && *wanted != "default")
        {
            return Err(
                Error::usage(format!("`{source}` has no configs, so none called `{wanted}`"))
                    .with_hint("leave out --config"),
            );
        }
        self.drop_ignored(&mut files)?;
        let saved = if self.selection.every_file {
            None
        } else {
            self.apply_saved(&mut files)?
        };
        let layout = layout.or(saved);
        let in_splits = |cx: &ListContext, files: &[SourceFile]| {
            cx.choose(&source, files, || {
                cx.natural_splits(files, layout.as_ref(), &folder, all_named)
            })
        };
        let as_plain_files = || in_splits(&self.aside(self.selection), &files);
        let format_of_pieces = self.format_of_pieces(&files, as_plain_files)?;
        let mut splits = match format_of_pieces {
            Some(format) => {
                let selection = Selection {
                    file_format: Some(format),
                    ..self.selection.clone()
                };
                let told = self.aside(&selection);
                let splits = in_splits(&told, &told.data_files(format, files)?)?;
                told.decisions
                    .take()
                    .into_iter()
                    .for_each(|decision| self.decisions.add(decision));
                splits
            }
            None => in_splits(self, &files)?,
        };
        let decisions = self.decisions.take();
        if splits.is_empty() {
            let why: String = decisions
                .iter()
                .map(|decision| format!("\n  {}", decision.text))
                .collect();
            return Err(Error::source(format!("no data file is in `{source}`{why}"))
                .with_hint("check the source and its --config"));
        }
        splits.values().flatten().try_for_each(|file| check_name(&file.name))?;
        self.direct(&mut splits)?;
        // An archive was checked as it was listed.
        let is_packed = splits.values().flatten().any(SourceFile::is_pack);
        if let Some(checksums) = self.selection.checksums.as_ref().filter(|_| !is_packed) {
            self.apply_checksums(checksums, splits.values_mut().flatten())?;
        }
        self.revalidate_pins(splits.values_mut().flatten())?;
        Ok(Listing {
            source,
            revision,
            config,
            splits,
            manifest: None,
            format_of_pieces,
            card,
            classes,
            decisions,
        })
    }

    pub(super) fn drop_ignored(&self, files: &mut Vec<SourceFile>) -> Result<()> {
        let ignore = &self.selection.ignore;
        let with_content =
            |pattern: &String| [pattern.as_str(), if pattern.ends_with('/') { "*" } else { "" }].concat();
        let ignored = Globs::across_folders(ignore.iter().map(with_content))?;
        files.retain(|file| {
            let name = &file.name;
            // Trainer's own initializer matches an object's whole key.
            let matches_key = matches!(&file.origin, Some(Place::Object(_, key)) if self.selection.every_file && ignored.matches(key));
            !(matches_key
                || ignored.matches(name)
                || ignored.matches(base_name(name))
                || ignore.iter().any(|end| !end.is_empty() && name.ends_with(end)))
        });
        Ok(())
    }

    fn natural_splits(
        &self,
        files: &[SourceFile],
        layout: Option<&Layout>,
        folder: &str,
        all_named: bool,
    ) -> Result<Splits> {
        if self.selection.every_file {
            return Ok(Splits::from_iter(
                (!files.is_empty()).then(|| ("train".to_owned(), files.to_vec())),
            ));
        }
        if let Some(layout) = layout {
            return self.by_layout(files, layout);
        }
        let mut data = files.to_vec();
        self.keep_data(&mut data);
        Ok(split_names::by_names(&data, folder, all_named, &self.decisions))
    }

    /// Applies `--mirror` and `--copy`.
    pub(super) fn direct(&self, splits: &mut Splits) -> Result<()> {
        let mirrors = self.mirrors()?;
        for file in splits.values_mut().flatten() {
            file.mirrors = mirrors.clone();
            file.copy = self.selection.copy;
        }
        Ok(())
    }
}
