//! Adds the columns that Hive's `key=value` folders stand for.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Scalar, StringArray};
use shardfeed_error::Result;

use super::stage::{Onward, StageContext, TableStage};
use crate::cells::constant_column;
use crate::folders::decoded;
use crate::rows::Rows;

/// A column that the file has itself stays as it is.
pub(super) struct Partitions {
    /// The columns that `where` reads.
    pub tested: Vec<String>,
}

impl TableStage for Partitions {
    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        for (key, value) in &cx.shard.partitions {
            cx.findings.revise();
            // An Iceberg table's reader has given every column its type.
            if !cx.recipe.table_schema.is_empty() {
                break;
            }
            let (key, value) = decoded(key, value);
            match rows.batch.column_by_name(&key) {
                Some(own) if self.tested.iter().any(|path| *path == key) && differs(own, value.as_deref()) => {
                    cx.findings.guess(format!(
                        "its column `{key}` differs from its folder's name, by which `where` skips whole files; \
                         if rows are missing, rename the folders"
                    ));
                }
                None if cx.recipe.keeps(&key) || !cx.recipe.choice.is_empty() => {
                    let cell = value.as_deref().unwrap_or_default();
                    let (column, array) = constant_column(&key, cell, rows.batch.num_rows());
                    rows = rows.with_column(column, array).map_err(|cause| cx.unfit(cause))?;
                }
                _ => {}
            }
        }
        onward(rows)
    }
}

fn differs(own: &ArrayRef, of_folder: Option<&str>) -> bool {
    let text: ArrayRef = Arc::new(StringArray::from(vec![of_folder]));
    let distinct =
        arrow_cast::cast(&text, own.data_type()).and_then(|value| arrow_ord::cmp::distinct(own, &Scalar::new(value)));
    distinct.map_or(!own.is_empty(), |distinct| distinct.true_count() > 0)
}
