//! The contract between a rank and whoever prepares its tables. It does no I/O.

mod demand;
mod feed;
mod progress;
mod report;

pub use demand::{Demand, Needs, Retain, Scope, TableId};
pub use feed::{Feed, Lease, Mode};
pub use progress::{Forecast, Progress};
pub use report::{RankReport, SourceReport, WaitCause};
