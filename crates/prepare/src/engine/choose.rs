//! Decides which dataset a rank's request means, and whether it may have it.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::MixOutline;

use super::dataset::Dataset;
use super::registry::Engine;
use super::served::{Served, drop_pinned};
use crate::request::{DatasetSpec, MixFile, Request, choice, only_mix_file, sorted};

/// Who a rank is to an engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The one rank of the engine's process.
    Embedded,
    /// It has the daemon's own rights, and may open anything.
    Trusted,
    /// It gets only what is served.
    Guest,
}

/// What a rank reads.
pub(super) struct Choice {
    pub sources: Vec<(Dataset, Part)>,
    pub mix: Option<MixOutline>,
}

/// What a rank reads of a dataset.
pub(super) struct Part {
    pub split: String,
    pub columns: Option<Vec<String>>,
}

impl Engine {
    /// There is at least one request.
    pub(super) fn choose_all(&self, requests: &[Request], access: Access) -> Result<Choice> {
        let served = |request: &Request| self.serving()?.mix_named_by(request);
        let mix = only_mix_file(requests, |request| match served(request) {
            Some(mix) => Ok(Some(mix.clone())),
            // A guest must not have the daemon read a file for it.
            None if access == Access::Guest || request.manifest.is_some() => Ok(None),
            None if requests.len() > 1 => MixFile::local(&request.sources),
            None => self.mix_file(&request.sources),
        })?;
        let members = self
            .serving()
            .filter(|_| served(&requests[0]).is_some())
            .map(|offer| &offer.members);
        let requests = match &mix {
            Some(mix) => mix.requests(&requests[0])?,
            None => requests.to_vec(),
        };
        let choose = |(at, request): (usize, Request)| {
            let served = match (members, self.serving()) {
                (Some(members), _) => members.get(at),
                (None, Some(offer)) => offer.named_by(&request)?,
                (None, None) => None,
            };
            let part = Part {
                split: request.split.clone(),
                columns: request.columns.clone(),
            };
            Ok((self.choose(request, served, access)?, part))
        };
        Ok(Choice {
            sources: requests.into_iter().enumerate().map(choose).collect::<Result<_>>()?,
            mix: mix.map(|mix| mix.outline()),
        })
    }

    /// `served` is the dataset that the request names.
    fn choose(&self, mut request: Request, served: Option<&Served>, access: Access) -> Result<Dataset> {
        // A daemon may have narrowed its manifest, and then its own options are the pinned ones.
        let is_served = served.is_some();
        if let Some(manifest) = request.manifest.as_ref().filter(|_| !is_served) {
            choice::check_against(&choice::parse(&request.options)?, manifest)?;
            drop_pinned(&mut request.options, &manifest.recipe, "the manifest")?;
        }
        if let Some(served) = served {
            if served.overlay(&mut request)? {
                return Ok(served.dataset.clone());
            }
        } else if let Some(offer) = self.serving() {
            let alike: Vec<usize> = offer.sources_of(&request).collect();
            for served in alike.iter().map(|at| &offer.members[*at]) {
                if access == Access::Guest && served.has_samples_of(&request)? {
                    return Ok(served.dataset.clone());
                }
            }
            alike
                .first()
                .inspect(|at| offer.members[**at].lend_routes(&mut request));
        }
        if access == Access::Guest {
            return Err(Error::usage(
                "this daemon runs as another user, and serves only the dataset that it was started with",
            )
            .with_hint("leave out the source and the dataset options, or start the daemon with the same ones"));
        }
        if request.sources.is_empty() && request.manifest.is_none() {
            return Err(
                Error::usage("no dataset was named").with_hint("give the Loader a source, or set SHARDFEED_SOURCE")
            );
        }
        // The path of a manifest plays no part, so that ranks with different mounts share the work.
        let sources = if request.manifest.is_some() {
            Vec::new()
        } else {
            request.sources
        };
        Ok(self.dataset(DatasetSpec {
            manifest: request.manifest,
            must_repeat_manifest: !is_served,
            tokenizer_files: request.tokenizer_files,
            wanted_columns: request.columns.and_then(|names| sorted(names.into_iter())),
            offline: request.options.switch("offline")? && !self.settings().fetch.offline,
            ..DatasetSpec::parse(sources, &request.options)?
        }))
    }
}
