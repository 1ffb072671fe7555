//! What a command's SOURCE comes to: one dataset, or those of a mix file.

use std::sync::Arc;

use shardfeed_error::{Error, Result};

use super::dataset::Dataset;
use crate::parallel::map_all;
use crate::request::MixFile;

/// Each has threads of its own for its shards.
pub(super) const MOST_SOURCES_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Datasets {
    /// There is at least one.
    pub members: Vec<Dataset>,
    pub mix: Option<Arc<MixFile>>,
}

impl Datasets {
    /// `work` gets each with its place. An error names its source, if it is one of a mix file.
    pub fn for_each<T: Send + Sync>(&self, work: impl Fn(usize, &Dataset) -> Result<T> + Sync) -> Result<Vec<T>> {
        let numbered: Vec<_> = self.members.iter().enumerate().collect();
        let stopped = &self.members[0].state().context().stopped;
        map_all(&numbered, MOST_SOURCES_AT_ONCE, stopped, |(at, dataset), _| {
            work(*at, dataset).map_err(|error| match &self.mix {
                Some(mix) => error.within(format_args!("the source `{}`", mix.plan.names[*at])),
                None => error,
            })
        })
    }

    /// From now on, whoever asks for anything gets this error.
    pub fn fail(&self, error: &Error) {
        self.members.iter().for_each(|dataset| dataset.fail(error.clone()));
    }
}
