//! Adds the columns that Hive's `key=value` folders stand for.

use percent_encoding::percent_decode_str;
use shardfeed_error::Result;

use super::stage::{Onward, StageContext, TableStage};
use crate::cells::constant_column;
use crate::rows::Rows;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A column that the file has itself stays as it is.
pub(super) struct Partitions;

impl TableStage for Partitions {
    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        for (key, value) in &cx.shard.partitions {
            cx.findings.revise();
            let [key, value] = [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
            let is_read = cx.recipe.keeps(&key) || !cx.recipe.choice.is_empty();
            if is_read && rows.batch.column_by_name(&key).is_none() {
                let (column, array) =
                    constant_column(&key, if value == NULL { "" } else { &value }, rows.batch.num_rows());
                rows = rows.with_column(column, array).map_err(|cause| cx.unfit(cause))?;
            }
        }
        onward(rows)
    }
}
