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
}
