//! Notes what the values show of each column, such as its shape, before later stages replace them.

use shardfeed_error::Result;
use shardfeed_table::measure;

use super::stage::{Onward, StageContext, TableStage};
use crate::rows::Rows;

pub(super) struct Measure;

impl TableStage for Measure {
    /// No rows show nothing. If none was chosen, they still tell the columns.
    fn apply(&self, cx: &StageContext, mut rows: Rows, onward: Onward) -> Result<()> {
        if rows.batch.num_rows() == 0 {
            return if cx.recipe.choice.is_empty() {
                Ok(())
            } else {
                onward(rows)
            };
        }
        for (column, array) in rows.schema.iter_mut().zip(rows.batch.columns()) {
            measure(column, array);
        }
        onward(rows)
    }
}
