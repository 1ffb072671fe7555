//! Adds the columns that Hive's `key=value` folders stand for.

use percent_encoding::percent_decode_str;
use shardfeed_error::Result;

use crate::csv::constant_column;
use crate::job::{Job, Rows};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A column that the file has itself stays as it is.
pub(crate) fn add_partitions(job: &Job, mut rows: Rows) -> Result<Rows> {
    for (key, value) in &job.shard.partitions {
        job.findings.revise();
        let [key, value] = [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
        if job.recipe.keeps(&key) && rows.batch.column_by_name(&key).is_none() {
            let (column, array) = constant_column(&key, if value == NULL { "" } else { &value }, rows.batch.num_rows());
            rows = rows.with_column(column, array).map_err(|cause| job.unfit(cause))?;
        }
    }
    Ok(rows)
}
