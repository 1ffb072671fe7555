//! What the ops that decode files have in common.

use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_array::cast::AsArray;
use shardfeed_table::cell;

use crate::batch::{Tensor, Values};
use crate::block::Block;
use crate::config::Form;
use crate::picked::Picked;
use crate::pool::Pool;

/// Beside the bytes in the Hub's struct.
const PATH: &str = "path";

/// What follows "the image" in a message about the batch's row `at`: its name where the format has one.
pub(super) fn describe(picked: &Picked, at: usize, (block, row): (&Block, usize), input: usize) -> String {
    let pick = &picked.picks[at];
    let array = &block.views[input].array;
    let keys = block.keys.as_ref().or(array.as_struct_opt().map(|_| array));
    match keys.and_then(|keys| cell(keys, PATH, row)) {
        Some(key) => {
            let key = String::from_utf8_lossy(key).escape_debug().to_string();
            format!("`{key:.200}` of `{}`", picked.names.file(pick))
        }
        None => format!("in {}", picked.names.row(pick)),
    }
}

/// The column that says which files were replaced.
pub(super) fn flags(broken: impl ExactSizeIterator<Item = bool>, form: Form, pool: &Arc<Pool>) -> Values {
    if form == Form::Arrow {
        return Values::Array(Arc::new(BooleanArray::from(broken.collect::<Vec<_>>())));
    }
    let mut memory = pool.take(broken.len());
    for (out, broken) in memory.as_mut().iter_mut().zip(broken) {
        *out = broken.into();
    }
    Values::Tensor(Tensor::new(memory))
}
