//! The members of the objects at one place in the rows, each a column.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::ArrowError;
use jiter::Jiter;
use shardfeed_manifest::Column;

use super::node::{Context, Node};
use super::rows::Fault;
use crate::limits::{MAX_ABSENT_CELLS, MAX_KEYS};

/// Objects that have on average no more than this share of all their keys are hardly of one kind.
const UNEVEN_SHARE: f64 = 0.6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wish {
    Unwanted,
    Typed,
    AsWritten,
}

/// Why a row has no text.
pub(super) enum Missing {
    Null,
    String,
}

/// In the order first seen.
#[derive(Default)]
pub(super) struct Members {
    nodes: Vec<(String, Node)>,
    positions: HashMap<String, usize>,
    /// How many values they were given.
    filled: usize,
}

impl Members {
    /// `None` for a key that is not wanted. Objects mostly repeat their order, so `guess` saves the hashing.
    pub(super) fn find(&mut self, key: &str, guess: usize, wants: &impl Fn(&str) -> Wish) -> Option<usize> {
        if self.nodes.get(guess).is_some_and(|(name, _)| name == key) {
            return Some(guess);
        }
        let wish = wants(key);
        if wish == Wish::Unwanted {
            return None;
        }
        self.positions.get(key).copied().or_else(|| {
            // One key past the limit is enough to be refused.
            (self.nodes.len() <= MAX_KEYS).then(|| {
                self.positions.insert(key.to_owned(), self.nodes.len());
                self.nodes
                    .push((key.to_owned(), if wish == Wish::AsWritten { Node::as_written() } else { Node::new() }));
                self.nodes.len() - 1
            })
        })
    }

    /// Reads an object as the value at position `row`.
    pub(super) fn push_object(
        &mut self,
        json: &mut Jiter,
        row: usize,
        depth: usize,
        wants: &impl Fn(&str) -> Wish,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let (mut guess, mut key) = (0, json.known_object()?);
        while let Some(name) = key {
            let member = self.find(name, guess, wants);
            guess = member.map_or(guess, |at| at + 1);
            self.push_member(member, json, row, depth, context)?;
            key = json.next_key()?;
        }
        Ok(())
    }

    pub(super) fn push_member(
        &mut self,
        member: Option<usize>,
        json: &mut Jiter,
        row: usize,
        depth: usize,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let peek = json.peek()?;
        let Some(member) = member else {
            let start = json.current_index();
            return json.known_skip(peek).map_err(|cause| Fault::Unwanted(start, cause));
        };
        let (name, node) = &mut self.nodes[member];
        if node.len() > row {
            return Err(Fault::RepeatedKey(name.clone()));
        }
        self.filled += 1;
        node.pad_to(row);
        node.push(json, peek, depth, context)
    }

    /// Objects that are used as maps would make a column for each key, nearly all of it null.
    pub(super) fn is_too_sparse(&self, rows: usize) -> bool {
        self.nodes.len() > MAX_KEYS || self.nodes.len() * rows - self.filled > MAX_ABSENT_CELLS
    }

    /// Whether `objects` differ widely in their keys, here or deeper.
    pub(super) fn is_uneven(&self, objects: usize) -> bool {
        let is_uneven_here = self.filled as f64 <= UNEVEN_SHARE * (self.nodes.len() * objects) as f64;
        is_uneven_here && self.nodes.len() > 1 || self.with_uneven_objects().next().is_some()
    }

    pub(super) fn with_uneven_objects(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|(_, node)| node.has_uneven_objects()).map(|(name, _)| name.as_str())
    }

    /// Fails unless the last of `rows` objects had a string at `path`: a key, or keys with dots between.
    pub(super) fn require_string(&self, path: &str, rows: usize) -> Result<(), Missing> {
        let mut missing = Missing::String;
        for (name, node) in self.nodes.iter().filter(|(_, node)| node.len() == rows) {
            let outcome = match path.strip_prefix(name.as_str()) {
                Some("") if node.ends_in_null() => Err(Missing::Null),
                Some("") if node.is_text() => Ok(()),
                Some(rest) if let Some((rest, members)) = rest.strip_prefix('.').zip(node.members()) => {
                    members.require_string(rest, rows)
                }
                _ => continue,
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(cause) => missing = cause,
            }
        }
        Err(missing)
    }

    pub(super) fn finish(self, len: usize) -> Result<Vec<(Column, ArrayRef)>, ArrowError> {
        self.nodes.into_iter().map(|(name, node)| node.finish(&name, len)).collect()
    }
}
