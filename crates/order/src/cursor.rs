//! Where a Loader stands: its passes and epochs.

use shardfeed_error::{Error, Result};

use crate::state::{Change, Position, State, Stream};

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
    /// In their order.
    changes: Vec<Change>,
    /// Where the stream stops for good, counted over all epochs.
    end: Option<u64>,
    /// An offset of all its samples marks a finished epoch.
    position: Position,
    next: Next,
    in_pass: bool,
}

impl Cursor {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            changes: Vec::new(),
            end: None,
            position: Position::default(),
            next: Next::Exactly(Position::default()),
            in_pass: false,
        }
    }

    #[must_use]
    pub fn of_mixture(self, changes: Vec<Change>, end: Option<u64>) -> Self {
        Self { changes, end, ..self }
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    fn samples_in(&self, epoch: u64) -> u64 {
        samples_in(epoch, self.stream.samples, self.end)
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Where a pass would start now.
    pub fn upcoming(&self) -> Position {
        let Position { epoch, offset } = self.position;
        match self.next {
            Next::Exactly(position) => position,
            _ if self.stream.is_streamed => self.position,
            _ if offset >= self.samples_in(epoch) => Position {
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
        if !self.stream.is_streamed {
            self.position.offset = self.samples_in(self.position.epoch);
        }
        self.in_pass = false;
    }

    /// A running pass goes on undisturbed; the epoch applies to the next one.
    pub fn set_epoch(&mut self, epoch: u64) {
        match self.next {
            _ if self.stream.is_streamed => {}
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
            offset: offset.min(self.samples_in(epoch)),
        };
        self.position = position;
        self.next = Next::Exactly(position);
        self.in_pass = false;
    }

    /// After the last batch that was delivered, or where the next pass was told to start.
    pub fn reached(&self) -> Position {
        let position = match self.next {
            Next::Exactly(position) if !self.in_pass => position,
            _ => self.position,
        };
        let samples = self.stream.samples;
        match self.end.filter(|end| position.overall(samples) > u128::from(*end)) {
            Some(end) => Position {
                epoch: end / samples,
                offset: end % samples,
            },
            None => position,
        }
    }

    /// The same, counted over all epochs.
    pub fn samples_reached(&self) -> u128 {
        self.reached().overall(self.stream.samples)
    }

    pub fn state(&self) -> State {
        let position = self.reached();
        State::new(self.stream.until(position, &self.changes), position)
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        state.require_of(&self.stream.until(state.position, &self.changes))?;
        let offset = state.position.offset;
        let Stream { samples, lanes, .. } = &self.stream;
        if offset > *samples || self.stream.is_streamed && state.position.epoch > 0 {
            return Err(Error::usage(format!(
                "the state's offset {offset} is past the epoch's end"
            )));
        }
        if offset < self.samples_in(state.position.epoch) && !offset.is_multiple_of(*lanes.max(&1)) {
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

/// The samples in an epoch of a stream that may `end`.
pub(crate) fn samples_in(epoch: u64, epoch_size: u64, end: Option<u64>) -> u64 {
    end.map_or(epoch_size, |end| {
        epoch_size.min(end.saturating_sub(epoch.saturating_mul(epoch_size)))
    })
}
