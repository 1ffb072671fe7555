//! A look at a dataset that prepares no more of it than is cheap.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Decision, ImageSizes, Manifest, Split};
use shardfeed_table::Table;

use crate::dataset::{Errand, Shared};
use crate::plan::{Facts, Shard, holds};
use crate::{Dataset, Goal, Spec};

/// A split up to this size is counted in full.
const SMALL_SPLIT: u64 = 1 << 30;
const GUESSED_SIZE: u64 = 64 << 20;

pub struct Preview {
    pub name: String,
    pub shards: usize,
    /// Where the source says it.
    pub bytes: Option<u64>,
    /// The counts and schema of all shards, or of the first alone.
    pub seen: Split,
    /// The first table that has rows.
    pub table: Option<Table>,
}

pub struct Inspection {
    /// It has no splits.
    pub manifest: Manifest,
    pub previews: Vec<Preview>,
    pub decisions: Vec<Decision>,
}

impl Dataset {
    pub fn preview(&self) -> Result<Inspection> {
        let (shared, plan) = (self.shared(), self.shared().plan()?);
        let mut decisions = plan.listing.decisions.clone();
        let previews = plan.split_names().map(|name| {
            let (shards, files) = (plan.shards_of(name)?, &plan.listing.splits[name]);
            let guessed = files.iter().map(|file| file.size.unwrap_or(GUESSED_SIZE)).fold(0, u64::saturating_add);
            let to_count = if guessed <= SMALL_SPLIT { shards.len() } else { 1 };
            let seen = match plan.counted(name) {
                Some(split) => split,
                None => {
                    let mut counted = shared.count(&[(name, to_count)], Errand::new(Goal::Counts))?;
                    decisions.append(&mut counted.decisions);
                    counted.splits.remove(name).unwrap_or_default()
                }
            };
            let sizes = if seen.files.len() == files.len() {
                seen.files.iter().map(|file| Some(file.size)).collect()
            } else {
                files.iter().map(|file| file.size).collect::<Vec<_>>()
            };
            let first = seen.shards().iter().position(|shard| seen.files[shard.data].rows > Some(0));
            let table = first.map(|index| shared.map_first_block(plan.shard(name, index)?)).transpose()?;
            Ok(Preview { name: name.clone(), shards: shards.len(), bytes: sizes.into_iter().sum(), seen, table })
        });
        let previews = previews.collect::<Result<_>>();
        // What was left out or guessed may be the very cause of an error.
        shared.tell(&decisions);
        Ok(Inspection { manifest: plan.manifest([]), previews: previews?, decisions })
    }
}

impl Shared {
    fn map_first_block(&self, shard: Shard) -> Result<Table> {
        let map = |recheck| -> Result<Result<Table>> {
            let errand = Errand { to_map: true, recheck, ..Errand::new(Goal::Tables) };
            let found =
                self.work_on(shard, errand, &self.cancel)?.table.ok_or_else(|| Error::panicked("mapping a table"))?;
            Ok(Table::map(&found.file, found.key).and_then(|table| table.block(0).map(|_| table)))
        };
        map(false)?.or_else(|_| map(true)?)
    }

    /// Refuses a column that no shard has. Tables of a few columns do not know the others, so one shard is asked.
    pub(crate) fn require_columns<'a>(
        &self,
        manifest: &Manifest,
        wanted: impl IntoIterator<Item = &'a String>,
    ) -> Result<()> {
        let filled = || manifest.splits.iter().filter(|(_, split)| split.rows > Some(0));
        let columns = || filled().flat_map(|(_, split)| split.schema.iter().flatten());
        let absent: Vec<_> = wanted.into_iter().filter(|name| columns().all(|column| column.name != **name)).collect();
        let Some((split, _)) = filled().next().filter(|_| !absent.is_empty()) else { return Ok(()) };
        let plain = Spec { columns: None, wanted_columns: None, image_size: ImageSizes::new(), ..self.spec.clone() };
        let whole = Dataset::new(self.context.clone(), plain);
        let first = whole.shared().plan()?.shard(self.plan()?.find_split(split)?, 0)?;
        let Facts { counts, .. } = whole.shared().work_on(first, Errand::new(Goal::CountOnly), &self.cancel)?.facts;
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
        let is_pinned = self.plan().is_ok_and(|plan| plan.listing.manifest.is_some());
        self.spec.image_size.keys().chain(self.spec.reading.json_columns.iter().flatten()).filter(move |_| !is_pinned)
    }
}
