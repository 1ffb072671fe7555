//! Where a Loader stands: passes, epochs, and the state that resumes them.

use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};

const NEWEST_VERSION: u32 = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u64,
    /// Samples delivered in this epoch, by all ranks together.
    pub offset: u64,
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
    /// A mixture's shares.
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
    stream: Stream,
    #[serde(flatten)]
    position: Position,
}

impl Stream {
    /// A reader of version 1 would pass over the newer keys, and resume in another order.
    fn version(&self) -> u32 {
        if self.packing.is_empty() && self.by_length.is_empty() {
            1
        } else {
            2
        }
    }

    fn differences(&self, saved: &Self) -> Vec<String> {
        let fields = |stream: &Self| {
            [
                ("fingerprint", stream.fingerprint.clone()),
                ("samples", stream.samples.to_string()),
                ("shuffle", stream.shuffle.to_string()),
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
            .map(|((name, saved), (_, ours))| format!("{name} is {saved} in the state and {ours} here"))
            .collect()
    }
}

/// How the next pass starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Next {
    /// From the top of this epoch, or of the next one if this one is finished.
    Afresh,
    /// Where a restored state left off.
    Restored,
    Exactly(Position),
}

#[derive(Debug, Clone)]
pub struct Cursor {
    stream: Stream,
    /// An offset of `stream.samples` marks a finished epoch.
    position: Position,
    next: Next,
    in_pass: bool,
}

impl Cursor {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            position: Position::default(),
            next: Next::Exactly(Position::default()),
            in_pass: false,
        }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Where a pass would start now.
    pub fn upcoming(&self) -> Position {
        let Position { epoch, offset } = self.position;
        match self.next {
            Next::Exactly(position) => position,
            _ if offset >= self.stream.samples => Position {
                epoch: epoch.wrapping_add(1),
                offset: 0,
            },
            Next::Restored => self.position,
            Next::Afresh => Position { epoch, offset: 0 },
        }
    }

    /// The next step of the running pass, if there is one.
    pub fn current(&self) -> Option<Position> {
        self.in_pass.then_some(self.position)
    }

    pub fn begin_pass(&mut self) {
        self.position = self.upcoming();
        self.next = Next::Afresh;
        self.in_pass = true;
    }

    pub fn abandon_pass(&mut self) {
        self.in_pass = false;
    }

    pub fn advance(&mut self, offset: u64) {
        self.position.offset = offset;
    }

    pub fn finish_pass(&mut self) {
        self.position.offset = self.stream.samples;
        self.in_pass = false;
    }

    /// A running pass goes on undisturbed; the epoch applies to the next one.
    pub fn set_epoch(&mut self, epoch: u64) {
        match self.next {
            Next::Restored if epoch == self.position.epoch => self.next = Next::Exactly(self.position),
            Next::Exactly(position) if position.epoch == epoch => {}
            _ if self.in_pass && epoch == self.position.epoch => self.next = Next::Afresh,
            _ => self.next = Next::Exactly(Position { epoch, offset: 0 }),
        }
    }

    /// Moves within the epoch that the next pass would take, and ends a running pass.
    pub fn seek(&mut self, offset: u64) {
        let epoch = self.current().unwrap_or(self.upcoming()).epoch;
        let position = Position {
            epoch,
            offset: offset.min(self.stream.samples),
        };
        self.position = position;
        self.next = Next::Exactly(position);
        self.in_pass = false;
    }

    pub fn state(&self) -> State {
        let position = match self.next {
            Next::Exactly(position) if !self.in_pass => position,
            _ => self.position,
        };
        State {
            version: self.stream.version(),
            stream: self.stream.clone(),
            position,
        }
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        if !(1..=NEWEST_VERSION).contains(&state.version) {
            let message = format!(
                "the state has version {}, and this shardfeed reads up to {NEWEST_VERSION}",
                state.version
            );
            return Err(Error::usage(message).with_hint("upgrade shardfeed"));
        }
        let mut differences = self.stream.differences(&state.stream);
        // A distributed checkpoint loads only the keys that the new Loader has, and then the version alone tells.
        if differences.is_empty() && state.version != self.stream.version() {
            differences.push("only one of them has ByLength, best-fit packing or a padded tail".to_owned());
        }
        if !differences.is_empty() {
            return Err(
                Error::usage(format!("the state is from another stream: {}", differences.join("; "))).with_hint(
                    "resume with the data and options that it was saved with; batch size and world size may change",
                ),
            );
        }
        let offset = state.position.offset;
        let Stream { samples, lanes, .. } = &self.stream;
        if offset > *samples {
            return Err(Error::usage(format!(
                "the state's offset {offset} is past the epoch's end"
            )));
        }
        if offset < *samples && !offset.is_multiple_of(*lanes.max(&1)) {
            return Err(Error::usage(format!(
                "the state's offset {offset} is not a multiple of its {lanes} lanes"
            )));
        }
        self.position = state.position;
        self.next = Next::Restored;
        self.in_pass = false;
        Ok(())
    }
}
