//! What all the work of listing one source shares.

use shardfeed_error::Cancel;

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
}
