//! Keeps the rows that `holdout` and `where` choose, and then drops the columns that only they read.

use arrow_array::{Array, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::prep_null_mask_filter;
use shardfeed_condition::{Condition, Values};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Choice, ShardRecipe};
use shardfeed_table::KEY;

use super::members::{self, lies_in};
use super::row_hash;
use super::stage::{Onward, StageContext, TableStage};
use crate::rows::Rows;

pub(super) struct Choose {
    condition: Option<Condition>,
    holdout_key: Vec<String>,
    /// The paths that later stages tokenise.
    tokenised: Vec<String>,
}

impl Choose {
    pub(super) fn new(condition: Option<Condition>, choice: &Choice, tokenised: Vec<String>) -> Self {
        Self {
            condition,
            holdout_key: choice.holdout_key.clone(),
            tokenised,
        }
    }

    fn paths(&self, shard: &ShardRecipe) -> impl Iterator<Item = &String> {
        let tested = self
            .condition
            .iter()
            .flat_map(Condition::columns)
            .map(|column| &column.path);
        let is_carved = shard.side.is_some();
        tested.chain(self.holdout_key.iter().filter(move |_| is_carved))
    }

    fn meets_condition(&self, cx: &StageContext, rows: &Rows) -> Result<Option<BooleanBuffer>> {
        let Some(condition) = &self.condition else {
            return Ok(None);
        };
        let truth = condition.evaluate(rows.batch.num_rows(), |path| find(cx, rows, path));
        let truth = truth.map_err(|error| error.within(format_args!("`{}`", cx.name)))?;
        Ok(Some(
            if truth.null_count() > 0 {
                prep_null_mask_filter(&truth)
            } else {
                truth
            }
            .into_parts()
            .0,
        ))
    }

    fn is_on_side(&self, cx: &StageContext, rows: &Rows) -> Result<Option<BooleanBuffer>> {
        let Some(side) = cx.shard.side.as_ref().and_then(|split| cx.recipe.choice.side_of(split)) else {
            return Ok(None);
        };
        let failed = |cause| Error::unreadable(format!("holdout cannot hash the rows of `{}`: {cause}", cx.name));
        let mut hashes = match self.holdout_key[..] {
            [] => row_hash::of_rows(rows).map_err(failed)?,
            _ => vec![0; rows.batch.num_rows()],
        };
        for path in &self.holdout_key {
            let Some(values) = find(cx, rows, path)?.map(Values::into_array) else {
                continue;
            };
            if values.data_type().is_nested() {
                return Err(Error::usage(format!(
                    "holdout_key takes plain values, and `{path}` of `{}` is nested",
                    cx.name
                ))
                .with_hint("name a member, as in meta.user_id"));
            }
            row_hash::add_member(&mut hashes, path, &row_hash::of_array(&values).map_err(failed)?);
        }
        Ok(Some(
            hashes
                .into_iter()
                .map(|hash| side.contains(&row_hash::fraction(hash)))
                .collect(),
        ))
    }
}

fn find(cx: &StageContext, rows: &Rows, path: &str) -> Result<Option<Values>> {
    let found = members::find(rows, path).map_err(|cause| Error::usage(format!("cannot read `{path}`: {cause}")))?;
    Ok(found.inspect(|_| cx.findings.see(path)))
}

impl TableStage for Choose {
    fn reads(&self, shard: &ShardRecipe, column: &str) -> bool {
        shard.side.is_some() && self.holdout_key.is_empty() || self.paths(shard).any(|path| lies_in(path, column))
    }

    fn expects(&self, shard: &ShardRecipe) -> Vec<String> {
        self.paths(shard).cloned().collect()
    }

    fn condition(&self) -> Option<&Condition> {
        self.condition.as_ref()
    }

    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        let masks = [self.meets_condition(cx, &rows)?, self.is_on_side(cx, &rows)?];
        let holds_text = |name: &str| {
            self.tokenised
                .iter()
                .any(|text| lies_in(text, name) || text.eq_ignore_ascii_case(name))
        };
        let is_needed = |name: &str| cx.recipe.keeps(name) || holds_text(name) || name == KEY;
        let fields = rows.batch.schema_ref().fields();
        let needed: Vec<usize> = (0..fields.len()).filter(|at| is_needed(fields[*at].name())).collect();
        rows.batch = rows.batch.project(&needed).map_err(|cause| cx.unfit(cause))?;
        rows.schema.retain(|column| is_needed(&column.name));
        if let Some(mask) = masks.into_iter().flatten().reduce(|ours, theirs| &ours & &theirs) {
            rows = rows
                .filtered(&BooleanArray::new(mask, None))
                .map_err(|cause| cx.unfit(cause))?;
        }
        onward(rows)
    }
}
