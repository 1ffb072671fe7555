//! What counting a split would have found out, checked table by table where nothing is counted.

use std::collections::{BTreeMap, HashMap, HashSet};

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Counts, Recipe, merge_schemas};
use shardfeed_table::token_columns;

use crate::config::LoaderConfig;
use crate::packing::ShardCounts;
use crate::stats::Notice;

/// A slip of the pen is refused after this many files, and not after the whole download.
const FIRST_FILES: usize = 8;

/// The columns that the first tables had.
#[derive(Debug)]
pub(crate) struct Expected {
    columns: HashMap<String, Column>,
    /// Ids are widened or narrowed as they are read, which fails if one does not fit.
    of_tokens: HashSet<String>,
    /// So a further column would be lost in silence.
    reads_all: bool,
}

impl Expected {
    pub(crate) fn new(schema: Vec<Column>, config: &LoaderConfig, recipe: &Recipe) -> Self {
        Self {
            columns: schema.into_iter().map(|column| (column.name.clone(), column)).collect(),
            of_tokens: token_columns(recipe).collect(),
            reads_all: config.columns.is_none() && config.seq_len.is_none(),
        }
    }

    /// Refuses a table with a value that those columns cannot hold.
    pub(crate) fn check(&self, table: &Counts) -> Result<()> {
        for theirs in table
            .schema
            .iter()
            .filter(|column| !self.of_tokens.contains(&column.name))
        {
            let had = match self.columns.get(&theirs.name) {
                Some(ours) if holds(ours, theirs) => continue,
                Some(ours) => format!("it as {}", ours.describe_type()),
                None if self.reads_all && theirs.kind != "null" => "no such column".to_owned(),
                None => continue,
            };
            let message = format!(
                "it has `{}` as {}, and the first shards, which set the columns under Streamed, had {had}",
                theirs.name,
                theirs.describe_type()
            );
            return Err(Error::unreadable(message).with_hint(
                "name the columns that all files have alike with columns=[…], or open a manifest from `shardfeed \
                 prefetch SOURCE --count-only -o FILE`",
            ));
        }
        Ok(())
    }
}

fn holds(ours: &Column, theirs: &Column) -> bool {
    let mut both = vec![ours.clone()];
    merge_schemas(&mut both, std::slice::from_ref(theirs));
    both[0].describe_clash().is_none() && both[0].describe_type() == ours.describe_type()
}

/// What the tables of one source have had to say so far.
#[derive(Debug, Default)]
pub(crate) struct Remarks {
    told: HashSet<String>,
    /// The shards that have lost all their rows for want of a column, unless any has had rows.
    emptied: HashSet<usize>,
    has_rows: bool,
    /// By shard, until the packing has had something to say of them.
    counts: BTreeMap<usize, ShardCounts>,
    has_told_of_packing: bool,
}

impl Remarks {
    /// `check` is asked each time that the tables have doubled, until it answers.
    pub(crate) fn of_packing(
        &mut self,
        shard: usize,
        counts: ShardCounts,
        check: impl FnOnce(&[ShardCounts]) -> Option<String>,
    ) -> Option<Notice> {
        let is_new = !self.has_told_of_packing && self.counts.insert(shard, counts).is_none();
        let tables = Some(self.counts.len()).filter(|tables| is_new && tables.is_power_of_two())?;
        let text = check(&self.counts.values().copied().collect::<Vec<_>>())?;
        self.has_told_of_packing = true;
        Some(Notice::Warning(format!("in the shards read so far ({tables}), {text}")))
    }

    pub(crate) fn add(&mut self, shard: usize, name: &str, counts: &Counts) -> Result<Vec<Notice>> {
        self.has_rows |= counts.rows > 0;
        if let Some(column) = counts.unseen.first().filter(|_| !self.has_rows) {
            self.emptied.insert(shard);
            if self.emptied.len() >= FIRST_FILES {
                return Err(Error::usage(format!(
                    "where names the column `{column}`, which the first {FIRST_FILES} files do not have"
                ))
                .with_hint("`shardfeed inspect SOURCE` lists the columns"));
            }
        }
        let lacks = |column| format!("it has no column `{column}`, which where or holdout_key names");
        let skips = counts.skipped_rows.filter(|rows| *rows > 0);
        let skips = skips.map(|_| "it has bad rows, which are skipped".to_owned());
        let remarks = counts.guesses.iter().cloned().chain(counts.unseen.iter().map(lacks));
        let new = remarks.chain(skips).filter(|remark| self.told.insert(remark.clone()));
        Ok(new
            .map(|remark| Notice::Warning(format!("`{name}`: {remark}")))
            .collect())
    }
}
