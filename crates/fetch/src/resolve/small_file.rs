//! Reads a small file that says what the data is, and that its owner may change between jobs.

use shardfeed_error::{Cancel, Error, Result};

use super::context::ListContext;
use super::memo::{Fresh, Question};
use crate::place::Place;
use crate::{Fetcher, Selection};

impl Fetcher {
    /// The text at a URL or in a bucket, as it was at most a few minutes ago. `None` for any other kind of source, and
    /// where `is_wanted` refuses its first bytes.
    pub fn small_file(
        &self,
        source: &str,
        limit: u64,
        is_wanted: impl Fn(&[u8]) -> bool,
        cancel: &Cancel,
    ) -> Result<Option<String>> {
        let Ok(place @ (Place::Http(_) | Place::Object(..))) = Place::parse(source) else {
            return Ok(None);
        };
        let selection = Selection::default();
        let cx = ListContext::new(self, &selection, false, cancel);
        let as_text =
            |bytes: bytes::Bytes| String::from_utf8(bytes.into()).map_err(|_| Error::unreadable("it is not UTF-8"));
        cx.remembered(&Question::new(&place, &["text"], Fresh::Briefly), async |retries| {
            if !is_wanted(&cx.first_bytes(&place, retries).await?) {
                return Ok(None);
            }
            cx.document(&place, limit, retries, as_text).await.map(Some)
        })
    }
}
