//! Puts the files that a resolver found into splits, and applies the options that all sources take.

use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::check_name;

use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::found::Found;
use crate::resolve::listing::{Listing, Splits};
use crate::resolve::pattern::{Globs, base_name};
use crate::resolve::split_names;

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
        let ignore = &self.selection.ignore;
        let ignored = Globs::across_folders(ignore)?;
        files.retain(|file| {
            let name = &file.name;
            !(ignored.matches(name)
                || ignored.matches(base_name(name))
                || ignore.iter().any(|end| !end.is_empty() && name.ends_with(end)))
        });
        let saved = if self.selection.every_file {
            None
        } else {
            self.apply_saved(&mut files)?
        };
        let natural = || {
            if self.selection.every_file {
                return Ok(Splits::from_iter(
                    (!files.is_empty()).then(|| ("train".to_owned(), files.clone())),
                ));
            }
            if let Some(layout) = layout.as_ref().or(saved.as_ref()) {
                return self.by_layout(&files, layout);
            }
            let mut data = files.clone();
            self.keep_data(&mut data);
            Ok(split_names::by_names(&data, &folder, all_named, &self.decisions))
        };
        let mut splits = self.choose(&source, &files, natural)?;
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
        if let Some(checksums) = &self.selection.checksums {
            self.apply_checksums(checksums, splits.values_mut().flatten())?;
        }
        self.revalidate_pins(splits.values_mut().flatten())?;
        Ok(Listing {
            source,
            revision,
            config,
            splits,
            manifest: None,
            card,
            classes,
            decisions,
        })
    }

    /// Applies `--mirror` and `--copy`.
    pub(super) fn direct(&self, splits: &mut Splits) -> Result<()> {
        let mirrors: Arc<[Place]> = self
            .selection
            .mirrors
            .iter()
            .map(|mirror| Place::parse(mirror))
            .collect::<Result<_>>()?;
        for file in splits.values_mut().flatten() {
            file.mirrors = mirrors.clone();
            file.copy = self.selection.copy;
        }
        Ok(())
    }
}
