//! What every op does. It reads columns of the tables and makes one or more of the batch.

use std::sync::Arc;

use arrow_schema::ArrowError;
use shardfeed_error::{Error, Result};

use crate::batch::Values;
use crate::output::Output;
use crate::picked::Picked;
use crate::pool::Pool;
use crate::staffing::Effort;

/// A guess at a row of text or lists.
const ARRAY_ROW_BYTES: usize = 1 << 10;

pub(crate) trait ColumnOp: Send + Sync {
    fn outputs(&self) -> &[Output];

    /// Appends the values of each output, in order. `pools` has one for each.
    fn fill(&self, rows: &Picked, pools: &[Arc<Pool>], out: &mut Vec<Values>) -> Result<()>;

    fn effort(&self) -> Effort {
        let bytes = |output: &Output| {
            if output.tensor.is_some() {
                output.row_bytes()
            } else {
                ARRAY_ROW_BYTES
            }
        };
        Effort::Bytes(self.outputs().iter().map(bytes).fold(0, usize::saturating_add))
    }
}

pub(crate) fn too_large(output: &Output, cause: &ArrowError) -> Error {
    Error::usage(format!("cannot gather `{}` into one array: {cause}", output.name())).with_hint("lower batch_size")
}
