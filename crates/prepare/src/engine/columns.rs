//! Checks that the columns which a user names exist.

use std::collections::HashSet;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, ImageSizes, Manifest};

use super::dataset::DatasetState;
use crate::request::DatasetSpec;
use crate::shard::{Goal, ShardInfo, ShardPreparer, ShardTask, holds};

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
        let absent: Vec<_> = wanted.into_iter().filter(|name| !present.contains(name)).collect();
        let Some((split, _)) = filled().next().filter(|_| !absent.is_empty()) else { return Ok(()) };
        let plain =
            DatasetSpec { columns: None, wanted_columns: None, image_size: ImageSizes::new(), ..self.spec().clone() };
        let whole = ShardPreparer::new(self.context(), plain);
        let first = whole.resolved()?.shard(self.resolved()?.find_split(split)?, 0)?;
        let ShardInfo { counts, .. } = whole.run(first, ShardTask::new(Goal::CountOnly), self.cancel())?.info;
        let names: Vec<String> =
            counts.into_iter().flat_map(|counts| counts.schema).map(|Column { name, .. }| name).collect();
        let was_read = |name: &String| holds(&manifest.recipe, std::slice::from_ref(name));
        let is_missing =
            |name: &&String| was_read(name) || manifest.recipe.tokenizer.is_none() && !names.contains(name);
        let Some(missing) = absent.into_iter().find(is_missing) else { return Ok(()) };
        Err(Error::usage(format!("there is no column `{missing}`; `{}` has: {}", first.data.name, names.join(", ")))
            .with_hint("`shardfeed inspect SOURCE` lists the columns"))
    }

    /// The columns that `image_size` and `json_columns` name, unless a manifest vouches for them.
    pub(crate) fn columns_in_options(&self) -> impl Iterator<Item = &String> {
        let is_pinned = self.resolved().is_ok_and(|resolved| resolved.listing.manifest.is_some());
        self.spec()
            .image_size
            .keys()
            .chain(self.spec().reading.json_columns.iter().flatten())
            .filter(move |_| !is_pinned)
    }
}
