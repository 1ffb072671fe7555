//! What all the work of listing one source shares.

use std::sync::Arc;

use shardfeed_error::{Cancel, Result};

use crate::place::Place;
use crate::resolve::decisions::Decisions;
use crate::{Fetcher, Selection};

pub(super) struct ListContext<'a> {
    pub fetcher: &'a Fetcher,
    pub selection: &'a Selection,
    pub revalidate: bool,
    pub cancel: &'a Cancel,
    pub decisions: Decisions,
}

impl<'a> ListContext<'a> {
    pub(super) fn new(fetcher: &'a Fetcher, selection: &'a Selection, revalidate: bool, cancel: &'a Cancel) -> Self {
        Self {
            fetcher,
            selection,
            revalidate,
            cancel,
            decisions: Decisions::default(),
        }
    }

    /// The same work by another `selection`, with decisions of its own.
    pub(super) fn aside(&self, selection: &'a Selection) -> Self {
        Self::new(self.fetcher, selection, self.revalidate, self.cancel)
    }

    pub(super) fn mirrors(&self) -> Result<Arc<[Place]>> {
        self.selection
            .mirrors
            .iter()
            .map(|mirror| Place::parse(mirror))
            .collect()
    }
}
