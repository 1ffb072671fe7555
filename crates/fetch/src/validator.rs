//! What a server says of a file's version.

use serde::{Deserialize, Serialize};
use shardfeed_manifest::Digest;

use crate::place::Place;

/// An ETag or a time, which means something only at the place that gave it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Validator {
    pub place: Digest,
    pub value: String,
}

impl Validator {
    pub(crate) fn new(place: &Place, value: String) -> Self {
        Self {
            place: Digest::of(place.identity().as_bytes()),
            value,
        }
    }

    pub(crate) fn is_from(&self, place: &Place) -> bool {
        self.place == Digest::of(place.identity().as_bytes())
    }
}

/// A file as a listing found it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub size: u64,
    pub validator: Option<Validator>,
}

/// The files whose offsets a piece's spans are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CutFrom {
    pub data: Seen,
    pub index: Option<Seen>,
}

impl Seen {
    pub(crate) fn new(place: &Place, size: u64, validator: Option<String>) -> Self {
        // A commit's files never change, whichever server sends them.
        let validator = validator.filter(|_| !matches!(place, Place::Hub(..)));
        let validator = validator.map(|value| Validator::new(place, value));
        Self { size, validator }
    }

    pub(crate) fn contradicts(&self, other: &Self) -> bool {
        let both = self.validator.as_ref().zip(other.validator.as_ref());
        self.size != other.size || both.is_some_and(|(ours, theirs)| ours.place == theirs.place && ours != theirs)
    }
}
