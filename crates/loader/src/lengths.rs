//! The orders and packings that depend on each document's length, which only the tables have.

use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_feed::Feed;
use shardfeed_order::{ByLength, Order};

use crate::config::{LoaderConfig, Transform};
use crate::durations;
use crate::layout::BatchLayout;
use crate::split::MappedSplit;

/// Counting would take the whole dataset through every node, which windows are there to avoid.
pub(crate) fn require_counts_for_windows(split: &MappedSplit, config: &LoaderConfig) -> Result<()> {
    let is_windowed = config.order.windowed.is_some();
    let Some((seq_len, overlong)) = config
        .seq_len
        .zip(config.text.best_fit)
        .filter(|_| is_windowed && !split.is_counted())
    else {
        return Ok(());
    };
    Err(Error::usage("best_fit under Windowed needs a manifest that has counted each file's sequences").with_hint(format!(
        "write one with `shardfeed prefetch SOURCE --seq-len {seq_len} --packing best_fit --overlong {} -o FILE`",
        overlong.name()
    )))
}

pub(crate) fn sorted_by_length(
    order: Arc<dyn Order>,
    config: &LoaderConfig,
    splits: &[MappedSplit],
    layout: &BatchLayout,
    feed: &dyn Feed,
) -> Result<Arc<dyn Order>> {
    let Some(grouping) = config.order.by_length else {
        return Ok(order);
    };
    let has_tokens = layout.inputs.iter().any(|input| input.tokens);
    // Audio takes far more padding than its transcript, unless it is clipped.
    let is_audio = |transform: &Transform| transform.audio.is_some_and(|steps| steps.clip.is_none() || !has_tokens);
    let of_audio = config.transforms.iter().filter(|(_, transform)| is_audio(transform));
    let audio: Vec<&str> = of_audio.map(|(name, _)| config.input_of(name)).collect();
    if !has_tokens && audio.is_empty() {
        return Err(Error::usage(
            "ByLength sorts by the number of tokens or the length of audio, and this Loader reads none",
        )
        .with_hint("pass tokenizer=NAME and padding=\"longest\", or DecodeAudio among the transforms"));
    }
    let lengths = splits.iter().enumerate().map(|(at, split)| {
        if audio.is_empty() {
            split.lengths(feed, at, &layout.inputs)
        } else {
            durations::of_rows(split, feed, at, &audio)
        }
    });
    Ok(Arc::new(ByLength::new(
        order,
        grouping,
        config.order.seed,
        lengths.collect::<Result<_>>()?,
    )))
}
