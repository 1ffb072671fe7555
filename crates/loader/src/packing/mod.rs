//! From a sample to the rows or tokens that it is made of. Nothing here copies them.

mod concatenated;
mod rows;
mod scheme;

use std::sync::Arc;

use shardfeed_error::Result;
use shardfeed_manifest::Recipe;

use self::concatenated::Concatenated;
use self::rows::Rows;
pub(crate) use self::scheme::{Packing, SampleIndex, ShardCounts};
use crate::config::LoaderConfig;

pub(crate) fn choose(recipe: &Recipe, config: &LoaderConfig) -> Result<Arc<dyn Packing>> {
    Ok(match config.seq_len {
        Some(seq_len) => Arc::new(Concatenated::new(seq_len, recipe)?),
        None => Arc::new(Rows),
    })
}
