//! What a daemon tells the peers that ask it for files.

use shardfeed_manifest::Digest;

use crate::peers::{DIGEST_HEADER, TICKS_HEADER, VALIDATOR_HEADER};
use crate::validator::Validator;
use crate::{Fetcher, SourceFile};

impl Fetcher {
    /// Call it when a peer asks for `file`. From then on this node gets the file from the origin and waits for no peer.
    pub fn own(&self, file: &SourceFile) {
        if let Ok(Some(peers)) = &*self.peers {
            peers.own(file.key());
        }
    }

    /// The headers of any answer to a peer that asks for `key`; with `blob`, of the answer that carries it.
    pub fn peer_headers(&self, key: Digest, blob: Option<Digest>) -> Vec<(&'static str, String)> {
        let ticks = self.net.progress.ticks.load(std::sync::atomic::Ordering::Relaxed);
        let mut headers = vec![(TICKS_HEADER, ticks.to_string())];
        if let Some(digest) = blob {
            // With the origin's ETag the peer can later tell that the file has changed, just as this node can.
            let validator = self
                .pin_at(key)
                .filter(|pin| pin.sha256 == digest)
                .and_then(|pin| pin.validator);
            headers.extend(validator.map(|Validator { place, value }| (VALIDATOR_HEADER, format!("{place} {value}"))));
            headers.push((DIGEST_HEADER, digest.to_string()));
        }
        headers
    }
}
