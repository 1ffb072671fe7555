//! The codes of a categorical column. They come from all tables of the split, so no rank, slice or order changes them.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_cast::cast;
use arrow_schema::DataType;
use shardfeed_error::{Error, Result};
use shardfeed_feed::{Feed, TableId};
use shardfeed_table::conform;

use crate::block::Input;
use crate::classes::Classes;
use crate::config::{LoaderConfig, Stacking};
use crate::split::{MappedSplit, OpenTable};
use crate::stats::{Notice, Notices};
use crate::sync::lock;

const MAX_CATEGORIES: usize = 1_000_000;

pub(crate) struct Categories {
    column: String,
    data_type: DataType,
    given: Option<Vec<String>>,
    /// They come before those that are found.
    leading: Vec<String>,
    codes: OnceLock<Codes>,
    told_of_strangers: AtomicBool,
}

struct Codes {
    names: Vec<String>,
    by_name: HashMap<String, f32>,
}

impl Codes {
    fn new(names: Vec<String>) -> Self {
        let numbered = names.iter().enumerate().map(|(code, name)| (name.clone(), code as f32));
        Self {
            by_name: numbered.collect(),
            names,
        }
    }
}

impl Categories {
    /// The column's among `known`, to which they are added if need be.
    pub(crate) fn among(
        known: &mut Vec<Arc<Self>>,
        input: &Input,
        stacking: &Stacking,
        config: &LoaderConfig,
    ) -> Result<Arc<Self>> {
        let column = &input.name;
        let given = stacking.classes.get(column).cloned();
        if let Some(same) = known.iter().find(|other| other.column == *column) {
            if same.given != given {
                return Err(Error::usage(format!(
                    "two Stacks have different classes for `{column}`"
                )));
            }
            return Ok(same.clone());
        }
        if given.is_none() && (config.order.windowed.is_some() || config.order.streamed.is_some()) {
            let message =
                format!("finding the categories of `{column}` reads all files, which Windowed and Streamed avoid");
            return Err(Error::usage(message).with_hint(format!("name them: Stack(…, classes={{\"{column}\": […]}})")));
        }
        let categories = Arc::new(Self {
            column: column.clone(),
            data_type: input.data_type.clone(),
            codes: given.clone().map(Codes::new).map_or_else(OnceLock::new, OnceLock::from),
            given,
            leading: stacking.leading.get(column).cloned().unwrap_or_default(),
            told_of_strangers: false.into(),
        });
        known.push(categories.clone());
        Ok(categories)
    }

    /// `None` for a value that the given classes lack.
    pub(crate) fn code(&self, name: &str, notices: &Notices) -> Option<f32> {
        let code = self.codes.get()?.by_name.get(name).copied();
        if code.is_none() && !self.told_of_strangers.swap(true, Relaxed) {
            lock(notices).push(Notice::Warning(format!(
                "`{}` has the value `{name:.200}`, which is not among its Stack's classes; such values count as nulls",
                self.column
            )));
        }
        code
    }

    /// A dictionary's values count even where no row has them.
    fn find_in(&self, block: &RecordBatch, found: &mut BTreeSet<String>) -> Result<()> {
        let column = &self.column;
        let misfit =
            |cause| Error::unreadable(format!("column `{column}` does not fit the manifest's schema: {cause}"));
        let stored = conform(block.column_by_name(column), &self.data_type, block.num_rows()).map_err(misfit)?;
        let values = stored
            .as_any_dictionary_opt()
            .map_or(&stored, |dictionary| dictionary.values());
        let names = cast(values, &DataType::LargeUtf8).map_err(misfit)?;
        for name in names.as_string::<i64>().iter().flatten() {
            if !found.contains(name) {
                found.insert(name.to_owned());
            }
        }
        self.check_count(found)
    }

    fn check_count(&self, found: &BTreeSet<String>) -> Result<()> {
        if found.len() <= MAX_CATEGORIES {
            return Ok(());
        }
        let message = format!(
            "`{}` has more categories than the limit of {MAX_CATEGORIES}",
            self.column
        );
        Err(Error::usage(message).with_hint("leave it out of the Stack, or name those that matter with classes="))
    }
}

/// Those that have codes by now.
pub(crate) fn names_of(all: &[Arc<Categories>]) -> Classes {
    let named = |each: &Arc<Categories>| Some((each.column.clone(), each.codes.get()?.names.clone()));
    all.iter().filter_map(named).collect()
}

/// Gives codes to those that have none, and returns their names. For that it waits for all tables.
pub(crate) fn learn(all: &[Arc<Categories>], splits: &[MappedSplit], feed: &dyn Feed) -> Result<Classes> {
    let wanted: Vec<_> = all.iter().filter(|each| each.given.is_none()).cloned().collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let of_table = |open: &OpenTable| {
        let mut found = vec![BTreeSet::new(); wanted.len()];
        for at in 0..open.table.block_sizes().len() {
            let block = open.table.block(at)?;
            for (categories, found) in wanted.iter().zip(&mut found) {
                categories.find_in(&block, found)?;
            }
        }
        Ok(found)
    };
    let mut found = vec![BTreeSet::new(); wanted.len()];
    for (source, split) in splits.iter().enumerate() {
        for shard in 0..split.shards() {
            let more = split.read(feed, TableId { source, shard }, of_table)?;
            for ((categories, found), more) in wanted.iter().zip(&mut found).zip(more) {
                found.extend(more);
                categories.check_count(found)?;
            }
        }
    }
    for (categories, mut found) in wanted.iter().zip(found) {
        for name in &categories.leading {
            found.remove(name);
        }
        let names = categories.leading.iter().cloned().chain(found).collect();
        categories.codes.get_or_init(|| Codes::new(names));
    }
    Ok(names_of(&wanted))
}
