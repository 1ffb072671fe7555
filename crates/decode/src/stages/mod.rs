//! What is done to parsed rows before they are stored. A stage knows no format.

mod json_text;
mod partitions;
mod pixels;

pub(crate) use self::json_text::mark_json_text;
pub(crate) use self::partitions::add_partitions;
pub(crate) use self::pixels::Pixels;
