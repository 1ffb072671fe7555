//! The options that a saved state was made with, for a program that has only the state.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::Overlong;
use shardfeed_order::{Grouping, OrderConfig, Stream, Windowing};

use crate::config::{Form, LoaderConfig};
use crate::text_config::TextConfig;

impl LoaderConfig {
    /// Restoring the state then proves that they are right. A mixture's weights must come from a mix file.
    pub fn of_stream(stream: &Stream) -> Result<Self> {
        if !stream.indices.is_empty() {
            return Err(
                Error::usage("the state is of a Loader with indices, and holds only their hash")
                    .with_hint("call `trace` on that Loader"),
            );
        }
        let windowing = (stream.window_shards > 0 && stream.lanes > 0).then_some(Windowing {
            shards: stream.window_shards,
            lanes: stream.lanes,
        });
        let mut overlong = [Overlong::Truncate, Overlong::Split, Overlong::Drop].into_iter();
        Ok(Self {
            order: OrderConfig {
                shuffle: stream.shuffle,
                seed: stream.seed,
                windowed: windowing.filter(|_| !stream.is_streamed),
                streamed: windowing.filter(|_| stream.is_streamed),
                by_length: grouping(&stream.by_length),
                ..OrderConfig::default()
            },
            seq_len: Some(stream.seq_len).filter(|len| *len > 0),
            text: TextConfig {
                best_fit: overlong.find(|overlong| stream.packing.ends_with(overlong.name())),
                pads_tail: stream.packing.starts_with("tail"),
                // No batch is made.
                pad_id: Some(0),
                ..TextConfig::default()
            },
            form: Form::Arrow,
            ..Self::default()
        })
    }
}

fn grouping(text: &str) -> Option<Grouping> {
    let (size, pool) = text.strip_prefix("size=")?.split_once(", pool=")?;
    let [size, pool] = [size, pool].map(|number| number.parse::<std::num::NonZeroU32>().ok());
    Some(Grouping {
        size: size?.get().into(),
        pool: pool?.get().into(),
    })
}
