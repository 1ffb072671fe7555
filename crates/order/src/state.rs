//! What a checkpoint keeps: a position, and all that decides the samples up to it.
//!
//! A distributed checkpoint loads only the keys that the new Loader has. So what may differ between two Loaders of one
//! run is folded into keys that both have: the order's kind into `shuffle`, and a mixture's past into `weights`.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardfeed_error::{Error, Result};

const NEWEST_VERSION: u32 = 2;
const WINDOWED: &str = "windowed";
const STREAMED: &str = "streamed";
const THEN: &str = "; ";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u64,
    /// Samples delivered in this epoch, by all ranks together.
    pub offset: u64,
}

impl Position {
    /// Counted over all epochs.
    pub(crate) fn overall(self, epoch_size: u64) -> u128 {
        u128::from(self.epoch) * u128::from(epoch_size) + u128::from(self.offset)
    }
}

/// Something that changes a mixture's weights from a sample on, counted over all epochs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub at: u64,
    pub text: String,
    /// The sources that appear for the first time.
    pub joining: Range<usize>,
}

/// All that decides the stream of samples. Batch size and world size do not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    pub fingerprint: String,
    pub samples: u64,
    pub shuffle: bool,
    pub seed: u64,
    /// 0 without packing.
    pub seq_len: u64,
    /// These two are 0 unless the shuffle is windowed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub window_shards: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lanes: u64,
    #[serde(skip)]
    pub is_streamed: bool,
    /// A mixture's shares in phase one, and then each change that has come.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub weights: String,
    /// A hash of the samples that the user listed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub indices: String,
    /// How sequences are packed, unless documents are joined and tails left out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub packing: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub by_length: String,
}

fn is_zero(value: &u64) -> bool {
    *value == 0
}

/// What `state_dict` returns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    version: u32,
    #[serde(flatten)]
    pub stream: Stream,
    #[serde(flatten)]
    pub position: Position,
}

impl State {
    pub(crate) fn new(stream: Stream, position: Position) -> Self {
        Self {
            version: stream.version(),
            stream,
            position,
        }
    }

    pub fn to_json(&self) -> String {
        let mut value = serde_json::json!(self);
        if self.stream.window_shards > 0 {
            value["shuffle"] = if self.stream.is_streamed { STREAMED } else { WINDOWED }.into();
        }
        value.to_string()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let no_state = |cause: serde_json::Error| {
            Error::usage(format!("this is not a Loader's state: {cause}"))
                .with_hint("pass what `state_dict()` returned")
        };
        let mut value: Value = serde_json::from_str(text).map_err(no_state)?;
        let kind = [WINDOWED, STREAMED].into_iter().find(|kind| value["shuffle"] == *kind);
        if kind.is_some() {
            value["shuffle"] = true.into();
        }
        let mut state: Self = serde_json::from_value(value).map_err(no_state)?;
        state.stream.is_streamed = kind == Some(STREAMED);
        if kind.is_some() && state.stream.window_shards == 0 {
            let name = if state.stream.is_streamed {
                "Streamed"
            } else {
                "Windowed"
            };
            return Err(Error::usage(format!(
                "the state is of a Loader whose shuffle was {name}, and this one's is not"
            ))
            .with_hint(format!("pass the same shuffle={name}(…), or start the epoch afresh")));
        }
        Ok(state)
    }

    /// Refuses a state of another stream than `ours`.
    pub(crate) fn require_of(&self, ours: &Stream) -> Result<()> {
        if !(1..=NEWEST_VERSION).contains(&self.version) {
            let message = format!(
                "the state has version {}, and this shardfeed reads up to {NEWEST_VERSION}",
                self.version
            );
            return Err(Error::usage(message).with_hint("upgrade shardfeed"));
        }
        let mut differences = ours.differences(&self.stream);
        if differences.is_empty() && self.version != ours.version() {
            differences.push("only one of them has ByLength, best-fit packing or a padded tail".to_owned());
        }
        if differences.is_empty() {
            return Ok(());
        }
        let hint = if ours.weights == self.stream.weights {
            "resume with the data and options that it was saved with; batch size and world size may change".to_owned()
        } else {
            format!(
                "a Mix must agree with the saved one up to its sample {}; to reweight, keep the old weights and add \
                 `.then(weights, at=…)` at that sample or later",
                self.position.overall(self.stream.samples)
            )
        };
        Err(Error::usage(format!("the state is from another stream: {}", differences.join("; "))).with_hint(hint))
    }
}

impl Stream {
    /// A reader of version 1 would pass over the newer keys, and resume in another order.
    fn version(&self) -> u32 {
        let is_new = self.is_streamed || self.weights.contains(THEN);
        if self.packing.is_empty() && self.by_length.is_empty() && !is_new {
            1
        } else {
            2
        }
    }

    /// With the changes that decide any sample before a position.
    pub(crate) fn until(&self, position: Position, changes: &[Change]) -> Self {
        let mut stream = self.clone();
        let reached = position.overall(self.samples);
        for change in changes.iter().take_while(|change| u128::from(change.at) < reached) {
            stream.weights.extend([THEN, &change.text]);
        }
        stream
    }

    fn differences(&self, saved: &Self) -> Vec<String> {
        let fields = |stream: &Self| {
            [
                ("fingerprint", stream.fingerprint.clone()),
                ("samples", stream.samples.to_string()),
                ("shuffle", stream.shuffle.to_string()),
                ("Streamed", stream.is_streamed.to_string()),
                ("seed", stream.seed.to_string()),
                ("seq_len", stream.seq_len.to_string()),
                ("window_shards", stream.window_shards.to_string()),
                ("lanes", stream.lanes.to_string()),
                ("indices", format!("[{}]", stream.indices)),
                ("packing", format!("[{}]", stream.packing)),
                ("ByLength", format!("[{}]", stream.by_length)),
                ("weights", format!("[{}]", stream.weights)),
            ]
        };
        (fields(saved).into_iter().zip(fields(self)))
            .filter(|(saved, ours)| saved != ours)
            .map(|((name, saved), (_, ours))| format!("{name} is {saved:.2000} in the state and {ours:.2000} here"))
            .collect()
    }
}
