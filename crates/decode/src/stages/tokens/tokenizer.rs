//! The little that we ask of a tokenizer.

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(super) trait Tokenizer: Send + Sync {
    fn largest_id(&self) -> u32;
    fn encoder(&self) -> Box<dyn Encoder + '_>;
}

/// One thread's use of a tokenizer.
pub(super) trait Encoder {
    /// A document's ids, with the post-processor on, and truncation and padding off.
    fn encode(&mut self, text: &str) -> Result<&[u32], Cause>;
}
