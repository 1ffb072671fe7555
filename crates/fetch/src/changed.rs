//! Tells that a file is no longer what its listing said.

use shardfeed_error::{Error, Result};

use crate::pins::Pin;
use crate::place::Place;
use crate::validator::Validator;
use crate::{Fetcher, SourceFile};

impl SourceFile {
    /// Whether the bucket sent another version than the one that it had listed.
    pub(crate) fn is_contradicted_by(&self, pin: &Pin) -> bool {
        let (Some(origin @ Place::Object(..)), Some(version)) = (&self.origin, &self.version) else {
            return false;
        };
        // A piece's version is no ETag, and its fetch makes its own check.
        let is_other = |sent: &Validator| sent.is_from(origin) && sent.value != *version;
        self.piece.is_none() && self.checksum.is_none() && pin.validator.as_ref().is_some_and(is_other)
    }
}

impl Fetcher {
    /// For a reader whose fingerprint is the listing. `size` is that of the bytes which it is about to be given.
    pub fn require_as_listed(&self, file: &SourceFile, size: u64) -> Result<()> {
        let has_other_size = !file.is_pack() && file.size.is_some_and(|listed| listed != size);
        if has_other_size || self.pin_at(file.key()).is_some_and(|pin| file.is_contradicted_by(&pin)) {
            return Err(
                Error::integrity(format!("`{}` has changed since it was listed", file.name))
                    .with_hint("restore it and start again, or prefetch the source for a new run on the new content"),
            );
        }
        Ok(())
    }
}
