//! Which tables are held, read ahead, released or kept in memory. Nothing here decodes.
//!
//! `policy` has the rules, `keeper` carries them out, and `admission` refuses what cannot fit.

mod admission;
mod keeper;
mod policy;
#[cfg(test)]
mod simulation;
mod state;

pub(crate) use admission::{Load, Part as LoadPart, Purpose};
pub(crate) use keeper::{Holder, Residency, SplitOf, Tenant};
pub(crate) use state::Role;
