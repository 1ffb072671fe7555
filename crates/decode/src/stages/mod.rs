//! What is done to parsed rows before they are stored. A stage knows no format.

mod pixels;

pub(crate) use self::pixels::Pixels;
