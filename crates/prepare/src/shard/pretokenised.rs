//! Settles the recipe of a source that holds token ids already. A tokenizer only tells the vocabulary and the padding.

use shardfeed_error::{Cancel, Error, Result};
use shardfeed_fetch::{Cutting, Listing};
use shardfeed_manifest::{Layout, Reading, Recipe, StoredIds, Tuning};
use shardfeed_table::TOKENS;

use super::context::Context;
use super::tokenizer::Tokenizer;
use crate::request::DatasetSpec;
use crate::request::restated::require_same_value;

/// A file of ids has just the one column.
pub(super) fn name_column(reading: &mut Reading, listing: &Listing) -> Result<()> {
    let Some(format) = listing.format_of_pieces.filter(|format| format.is_of_ids()) else {
        return Ok(());
    };
    match reading.token_column.get_or_insert_with(|| TOKENS.to_owned()) {
        column if column == TOKENS => Ok(()),
        column => Err(Error::usage(format!(
            "token_column is `{column}`, and a {} file has no column but `{TOKENS}`",
            format.name()
        ))
        .with_hint("leave token_column out")),
    }
}

/// Also cuts the listing's token files, for which it may take the tokenizer's EOS.
pub(super) fn settle(
    context: &Context,
    spec: &DatasetSpec,
    pinned: &Recipe,
    listing: &mut Listing,
    cancel: &Cancel,
) -> Result<(Option<Tokenizer>, StoredIds)> {
    let others = Tuning {
        max_length: None,
        ..spec.tuning.clone()
    };
    if let Some(name) = others.entries().keys().next() {
        return Err(
            Error::usage(format!("{name} is for text, and this source is tokenised already")).with_hint("leave it out"),
        );
    }
    let only_tokenizer = DatasetSpec {
        tokenizer: spec.tokenizer.clone(),
        tokenizer_files: spec.tokenizer_files.clone(),
        revalidate: spec.revalidate,
        ..DatasetSpec::default()
    };
    let mut tokenizer = Tokenizer::settle(context, &only_tokenizer, pinned.tokenizer.as_ref(), cancel)?;
    let of_tokenizer = tokenizer.as_ref().and_then(|tokenizer| tokenizer.recipe.eos_id);
    if listing.manifest.is_some() {
        require_same(spec, pinned, listing, tokenizer.as_ref())?;
    }
    let stored = StoredIds {
        eos_id: pinned.stored_ids.eos_id.or(spec.eos_id).or(of_tokenizer),
        max_length: pinned.stored_ids.max_length.or(spec.tuning.max_length),
    };
    if let Some(Tokenizer { recipe, .. }) = &mut tokenizer {
        recipe.eos_id = stored.eos_id;
        recipe.tuning.max_length = stored.max_length;
        let counted = listing.manifest.iter().flat_map(|manifest| manifest.splits.values());
        let mut files = counted.flat_map(|split| &split.files);
        files.try_for_each(|file| recipe.check_ids(&file.name, file.largest_id))?;
    }
    let cutting = Cutting {
        shard_size: spec.reading.shard_size,
        token_dtype: spec.reading.token_dtype,
        eos_id: stored.eos_id,
        revalidate: spec.revalidate,
    };
    context.fetcher.cut(listing, &spec.selection, cutting, cancel)?;
    Ok((tokenizer, stored))
}

/// An EOS that the manifest lacks may still pad, and comes with every live tokenizer.
fn require_same(spec: &DatasetSpec, pinned: &Recipe, listing: &Listing, tokenizer: Option<&Tokenizer>) -> Result<()> {
    let mut pieces = listing.splits.values().flatten().flat_map(|file| &file.piece);
    let would_part_documents = tokenizer.is_none() && pieces.any(|piece| matches!(piece.layout, Layout::Runs { .. }));
    let pinned = &pinned.stored_ids;
    let eos_id = spec.eos_id.filter(|_| pinned.eos_id.is_some() || would_part_documents);
    require_same_value("eos_id", [eos_id, pinned.eos_id], "the manifest")?;
    require_same_value(
        "max_length",
        [spec.tuning.max_length, pinned.max_length],
        "the manifest",
    )
}
