//! A SQL condition on Arrow columns, with DuckDB's meaning. It knows no files.
//!
//! Types are settled anew for each run of rows, for a JSON file's may differ from one block to the next.

mod bounds;
mod condition;
mod evaluate;
mod known;
mod operations;
mod parse;
mod tree;
mod values;

pub use bounds::Bounds;
pub use condition::{ColumnUse, Condition};
pub use values::Values;
