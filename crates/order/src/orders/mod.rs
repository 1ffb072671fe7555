//! From a position to samples and tables. An order sees only the sizes of shards. `config` has the list.

mod by_length;
mod config;
mod file;
mod global;
mod listed;
mod mixed;
mod mixed_windows;
mod order;
mod streamed;
mod streamed_source;
mod windowed;

pub use self::by_length::{ByLength, Grouping};
pub use self::config::{Chosen, OrderConfig};
pub use self::order::{Order, Pick, ShardSizes, Step, Uncounted, tables_of};
pub use self::streamed::{LaneCursor, Streamed};
