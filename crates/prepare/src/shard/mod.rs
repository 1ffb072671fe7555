//! Builds one table. Nothing here decides what is kept.

mod chosen;
mod context;
mod exposure;
mod guess;
mod in_memory;
mod info;
mod inputs;
mod note;
mod preparer;
mod pretokenised;
mod readers;
mod resolved;
mod sequences;
mod space;
mod tables;
mod task;
mod tokenizer;
mod vetting;
mod work;

pub(crate) use chosen::chosen_selection;
pub(crate) use context::Context;
pub(crate) use info::ShardInfo;
pub(crate) use note::Note;
pub(crate) use preparer::ShardPreparer;
pub(crate) use resolved::{ResolvedDataset, Shard, holds};
pub(crate) use space::{Arbiter, Remedy, SLACK, Stuck, too_small};
pub(crate) use tables::Hold;
pub use task::Goal;
pub(crate) use task::{Outcome, RoomWait, ShardTask};
