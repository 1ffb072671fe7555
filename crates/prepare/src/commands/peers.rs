//! Gives the daemons of other nodes a dataset's files.

use shardfeed_error::Result;
use shardfeed_manifest::Digest;
use shardfeed_store::{Blob, Verify};

use crate::engine::Dataset;

impl Dataset {
    /// The blob of the file that has this key, fetched if need be; `None` if the dataset has no such file.
    pub fn blob(&self, key: Digest) -> Result<Option<Blob>> {
        let state = self.state();
        let resolved = state.resolved()?;
        let data = resolved
            .listing
            .splits
            .values()
            .flatten()
            .map(|file| (file, Some(&resolved.recipe)));
        let tokenizer = resolved
            .tokenizer
            .iter()
            .flat_map(|tokenizer| &tokenizer.files)
            .map(|file| (file, None));
        let Some((file, recipe)) = data.chain(tokenizer).find(|(file, _)| file.key() == key) else {
            return Ok(None);
        };
        // Only a file can be sent, and a piece that is read in place is none.
        if file.is_in_place() && file.piece.as_ref().is_some_and(|piece| piece.bytes.is_some()) {
            return Ok(None);
        }
        state.context().fetcher.own(file);
        state
            .context()
            .checked_blob(file, recipe, Verify::IfChanged, state.cancel())
            .map(Some)
    }

    /// The headers for a peer that asks for `key`, and is either given `blob` or told to wait.
    pub fn peer_headers(&self, key: Digest, blob: Option<&Blob>) -> Vec<(&'static str, String)> {
        self.state()
            .context()
            .fetcher
            .peer_headers(key, blob.map(|blob| blob.digest))
    }
}
