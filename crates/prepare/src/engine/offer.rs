//! All that a daemon was told to serve: one dataset, or a mix file and each of its sources.

use std::sync::Arc;

use shardfeed_error::{Error, Result};
use shardfeed_fetch::absolute_source;

use super::dataset::Dataset;
use super::datasets::Datasets;
use super::served::Served;
use crate::request::{DatasetSpec, MixFile, Request};

pub(super) struct Offer {
    sources: Vec<String>,
    pub datasets: Datasets,
    /// One for each of the datasets.
    pub members: Vec<Served>,
}

impl Offer {
    pub(super) fn new(
        sources: &[String],
        mix: Option<Arc<MixFile>>,
        requests: Vec<Request>,
        open: impl Fn(DatasetSpec) -> Dataset,
    ) -> Result<Self> {
        let members = requests.into_iter().map(|request| Served::new(request, &open));
        let members: Vec<Served> = members.collect::<Result<_>>()?;
        Ok(Self {
            sources: sources.iter().map(|source| absolute_source(source)).collect(),
            datasets: Datasets {
                members: members.iter().map(|served| served.dataset.clone()).collect(),
                mix,
            },
            members,
        })
    }

    /// The served mix file, if the request means it.
    pub(super) fn mix_named_by(&self, request: &Request) -> Option<&MixFile> {
        let is_named = request.manifest.is_none() && (request.sources.is_empty() || request.sources == self.sources);
        self.datasets.mix.as_deref().filter(|_| is_named)
    }

    /// The served dataset that a request names. A mix file may have one source twice, with different options.
    pub(super) fn named_by(&self, request: &Request) -> Result<Option<&Served>> {
        let named: Vec<&Served> = self
            .members
            .iter()
            .filter(|served| served.is_named_by(request))
            .collect();
        if named.len() < 2 {
            return Ok(named.first().copied());
        }
        let outcome = |served: &Served| served.overlay(&mut request.clone());
        let mut fitting: Vec<&Served> = named
            .iter()
            .copied()
            .filter(|served| outcome(served) == Ok(true))
            .collect();
        fitting.sort_by_key(|served| served.options_omitted_by(request));
        let is_as_near = |best: &Served, other: &Served| {
            best.options_omitted_by(request) == other.options_omitted_by(request)
                && !Arc::ptr_eq(best.dataset.state(), other.dataset.state())
        };
        match fitting[..] {
            [best, ref others @ ..] if others.iter().any(|other| is_as_near(best, other)) => Err(Error::usage(
                "the daemon's mix file has this source several times, with different options",
            )
            .with_hint("repeat the options of the one that you mean")),
            [best, ..] => Ok(Some(best)),
            [] => Ok(named
                .iter()
                .find(|served| outcome(served).is_ok())
                .or(named.first())
                .copied()),
        }
    }

    /// The places of the members that may have the very samples of the request's manifest.
    pub(super) fn sources_of(&self, request: &Request) -> impl Iterator<Item = usize> {
        let is_mix = self.datasets.mix.is_some();
        (0..self.members.len()).filter(move |at| !is_mix || self.members[*at].is_source_of(request))
    }
}
