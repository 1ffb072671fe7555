//! Checks that the columns which a user names exist.

use std::collections::HashSet;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Choice, Column, ImageSizes, Manifest, Reading, Tuning};
use shardfeed_table::is_made;

use super::dataset::DatasetState;
use super::unseen::{FIRST_FILES, Missing};
use crate::request::choice::no_such_column;
use crate::request::{DatasetSpec, TokenizerFiles};
use crate::shard::{Goal, ShardInfo, ShardPreparer, ShardTask, chosen_selection, holds};

impl DatasetState {
    /// Refuses a column that no shard has. Tables of a few columns do not know the others, so one shard is asked.
    pub(crate) fn require_columns<'a>(
        &self,
        manifest: &Manifest,
        wanted: impl IntoIterator<Item = &'a String>,
    ) -> Result<()> {
        let filled = || manifest.splits.iter().filter(|(_, split)| split.rows > Some(0));
        let columns = filled().flat_map(|(_, split)| split.schema.iter().flatten());
        let present: HashSet<&String> = columns.map(|column| &column.name).collect();
        let is_absent = |name: &&String| !present.contains(name) && !is_made(&manifest.recipe, name);
        let absent: Vec<_> = wanted.into_iter().filter(is_absent).collect();
        let Some((split, _)) = filled().next().filter(|_| !absent.is_empty()) else {
            return Ok(());
        };
        let (file, schema) = self.first_file(split, self.spec().clone())?;
        let names: Vec<String> = schema.into_iter().map(|Column { name, .. }| name).collect();
        let was_read = |name: &String| holds(&manifest.recipe, std::slice::from_ref(name));
        let is_missing = |name: &&String| was_read(name) || !manifest.recipe.has_tokens() && !names.contains(name);
        let Some(missing) = absent.into_iter().find(is_missing) else {
            return Ok(());
        };
        Err(Error::usage(format!(
            "there is no column `{missing}`; `{file}` has: {}",
            names.join(", ")
        ))
        .with_hint("`shardfeed inspect SOURCE` lists the columns"))
    }

    /// The name and all the columns of a split's first file.
    fn first_file(&self, split: &str, spec: DatasetSpec) -> Result<(String, Vec<Column>)> {
        let selection = chosen_selection(&spec);
        let split = if spec.choice.holdout.contains_key(split) {
            Choice::REST
        } else {
            split
        };
        let plain = DatasetSpec {
            selection,
            columns: None,
            wanted_columns: None,
            image_size: ImageSizes::new(),
            choice: Choice::default(),
            ..spec.clone()
        };
        let whole = ShardPreparer::new(self.context(), plain);
        let resolved = whole.resolved()?;
        let first = resolved.shard(resolved.find_split(split)?, 0)?;
        let ShardInfo { counts, .. } = whole.run(first, ShardTask::new(Goal::CountOnly), self.cancel())?.info;
        Ok((first.data.name.clone(), counts.unwrap_or_default().schema))
    }

    pub(super) fn explain(&self, Missing { split, path, is_early }: &Missing) -> Result<Error> {
        let untokenised = DatasetSpec {
            tokenizer: None,
            tokenizer_files: TokenizerFiles::default(),
            text_column: None,
            eos_id: None,
            tuning: Tuning::default(),
            best_fit: None,
            reading: Reading {
                token_column: None,
                ..self.spec().reading.clone()
            },
            ..self.spec().clone()
        };
        let (_, schema) = self.first_file(split, untokenised)?;
        let choice = &self.resolved()?.recipe.choice;
        if !is_early {
            return Ok(no_such_column(choice, path, &schema, &format!("the split `{split}`")));
        }
        let error = no_such_column(
            choice,
            path,
            &schema,
            &format!("the first {FIRST_FILES} files of `{split}`"),
        );
        let late = format!("if only later files have it, add `{path} IS NOT NULL` to where");
        let hint = error
            .hint
            .iter()
            .chain([&late])
            .cloned()
            .collect::<Vec<_>>()
            .join("\nhint: ");
        Ok(error.with_hint(hint))
    }

    /// The columns that `image_size` and `json_columns` name, unless a manifest vouches for them.
    pub(crate) fn columns_in_options(&self) -> impl Iterator<Item = &String> {
        let is_pinned = self
            .resolved()
            .is_ok_and(|resolved| resolved.listing.manifest.is_some());
        self.spec()
            .image_size
            .keys()
            .chain(self.spec().reading.json_columns.iter().flatten())
            .filter(move |_| !is_pinned)
    }
}
