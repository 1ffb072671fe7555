//! From a sample to the rows or tokens that it is made of. Nothing here copies them.

mod best_fit;
mod concatenated;
mod index;
mod rows;
mod scheme;

use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::{BestFit, Recipe, Task};

use self::best_fit::WholeDocuments;
use self::concatenated::Concatenated;
pub(crate) use self::index::{Piece, SampleIndex};
use self::rows::Rows;
pub(crate) use self::scheme::{Packing, ShardCounts};
use crate::config::LoaderConfig;

pub(crate) fn choose(recipe: &Recipe, config: &LoaderConfig) -> Result<Arc<dyn Packing>> {
    let Some(seq_len) = config.seq_len else {
        return Ok(Arc::new(Rows));
    };
    check(seq_len, recipe)?;
    Ok(match config.text.best_fit {
        Some(overlong) => {
            let seq_len = seq_len as u32;
            Arc::new(WholeDocuments::new(BestFit { seq_len, overlong }, recipe))
        }
        None => Arc::new(Concatenated {
            seq_len,
            pads_tail: config.text.pads_tail,
        }),
    })
}

fn check(seq_len: u64, recipe: &Recipe) -> Result<()> {
    if !(1..=i32::MAX as u64).contains(&seq_len) {
        return Err(Error::usage(format!(
            "seq_len must be from 1 to {}, not {seq_len}",
            i32::MAX
        )));
    }
    match (&recipe.tokenizer, recipe.task()) {
        _ if recipe.is_pretokenised() => Ok(()),
        (None, _) => Err(Error::usage("seq_len packs tokens, and this dataset has no tokenizer")
            .with_hint("pass tokenizer=NAME, or prefetch it with --tokenizer; if it has ids, name their token_column")),
        (_, Some(Task::Preference)) => Err(Error::usage("seq_len would part a preference's two sides")
            .with_hint("use max_length with padding, or with padding_free")),
        (Some(tokenizer), None) if tokenizer.eos_id.is_none() => Err(Error::usage(
            "packing ends each document with EOS, and the tokenizer's config names none",
        )
        .with_hint("pass eos_id=N, or prefetch it with --eos-id")),
        _ => Ok(()),
    }
}
