//! What is known of a file before any of it is read.

use shardfeed_manifest::{Checksum, Digest, FileEntry};

use crate::SourceFile;
use crate::pack::Pack;
use crate::place::Place;

impl SourceFile {
    /// Its `sha256` is the published one, or else a digest of all that the listing says of the content. That is the
    /// same on every node, so a local file's time, which a copy changes, has no part in it.
    pub fn listed_entry(&self) -> FileEntry {
        let is_local =
            self.pack.as_ref().is_some_and(Pack::is_local) || self.origin.as_ref().is_some_and(Place::is_local);
        let stated = || {
            let size = self.size.map(|size| size.to_string());
            let checksum = self.checksum.as_ref().map(Checksum::to_string);
            let version = self.version.clone().filter(|_| !is_local && checksum.is_none());
            let piece = self.piece.as_ref().map(|piece| serde_json::json!(piece).to_string());
            // Else two datasets whose files are named alike would be one.
            let url = self
                .origin
                .as_ref()
                .filter(|_| !is_local && checksum.is_none() && version.is_none());
            let parts = [
                Some(self.name.clone()),
                size,
                checksum,
                version,
                piece,
                url.map(Place::to_string),
            ];
            Digest::of_parts(parts.map(Option::unwrap_or_default))
        };
        let digest = self.checksum.as_ref().and_then(Checksum::sha256);
        FileEntry {
            revised: self.revised,
            piece: self.piece.clone(),
            ..FileEntry::new(self.name.clone(), self.size.unwrap_or(0), digest.unwrap_or_else(stated))
        }
    }
}
