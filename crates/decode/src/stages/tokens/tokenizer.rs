//! The little that we ask of a tokenizer.

use std::ops::Range;

use super::frame::{Frame, Texts};
use super::marked::Marked;

pub(in crate::stages) type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(in crate::stages) trait Tokenizer: Send + Sync {
    fn largest_id(&self) -> u32;
    fn encoder(&self) -> Box<dyn Encoder + '_>;
    fn frame(&self, texts: Texts) -> Result<Frame, Cause>;
}

/// One thread's use of a tokenizer.
pub(in crate::stages) trait Encoder {
    /// A document's ids, with the post-processor on, and truncation and padding off.
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause>;

    /// The same with the post-processor off.
    fn encode_bare(&mut self, text: &str) -> Result<&[u32], Cause>;

    /// The bare ids, marked where they overlap one of the spans, which are in order.
    fn encode_marked(&mut self, text: &str, spans: &[Range<usize>]) -> Result<Marked, Cause>;
}
