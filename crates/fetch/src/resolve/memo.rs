//! Remembers what servers said, so that one process asks for all and a source opens by name offline.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Digest;

use crate::net::{Class, Fault, Reply};
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::visit::Visit;

/// A manifest's `kind` comes first, and sorting its keys keeps it near the start.
pub(super) const MANIFEST_PEEK: u64 = 64 << 10;

const LISTING: &str = "listing";
const RECENT: Duration = Duration::from_secs(300);

/// How long an answer is believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fresh {
    Always,
    /// For a few minutes, so that the ranks of one job agree; or, when revalidating, only if it came since we started.
    Briefly,
}

pub(super) struct Question<'a> {
    pub about: &'a Place,
    /// What is asked of that place.
    pub topic: &'a [&'a str],
    /// Which server answers for the place. An answer from another is only good offline.
    pub server: String,
    pub fresh: Fresh,
}

#[derive(Serialize, Deserialize)]
struct Memo<T> {
    time: SystemTime,
    server: Digest,
    answer: T,
}

impl<'a> Question<'a> {
    pub(super) fn new(about: &'a Place, topic: &'a [&'a str], fresh: Fresh) -> Self {
        let server = match about {
            Place::Hub(..) => crate::net::Repo::endpoint(),
            Place::Object(bucket, _) => bucket.endpoint(),
            Place::Http(_) | Place::Path(_) => String::new(),
        };
        Self {
            about,
            topic,
            server,
            fresh,
        }
    }
}

impl ListContext<'_> {
    /// `ask` is told how many retries it may use.
    pub(super) fn remembered<T: Serialize + DeserializeOwned>(
        &self,
        question: &Question,
        ask: impl AsyncFnOnce(u32) -> Result<T, Fault>,
    ) -> Result<T> {
        let fetcher = self.fetcher;
        let server = Digest::of(question.server.as_bytes());
        let key = Digest::of_parts([LISTING, &question.about.identity()].iter().chain(question.topic));
        let recall = || fetcher.store.record::<Memo<T>>(LISTING, key);
        let is_fresh = |memo: &Memo<T>| {
            let is_recent = !self.revalidate && memo.time.elapsed().is_ok_and(|age| age < RECENT);
            let is_ours = self.revalidate && memo.time >= fetcher.started && memo.time <= SystemTime::now();
            memo.server == server && (question.fresh == Fresh::Always || is_recent || is_ours)
        };
        let forbidden = fetcher.forbidden_by(question.about);
        match (recall(), forbidden) {
            (Some(memo), _) if forbidden.is_some() || is_fresh(&memo) => return Ok(memo.answer),
            (_, Some(setting)) => {
                return Err(fetcher.not_cached(
                    format_args!("`{}`", question.about.to_string().trim_end_matches('/')),
                    setting,
                ));
            }
            _ => {}
        }
        let _lock = fetcher.store.lock(key, self.cancel, &|| fetcher.net.progress.tick())?;
        let old = match recall() {
            Some(memo) if is_fresh(&memo) => return Ok(memo.answer),
            old => old.filter(|memo| memo.server == server),
        };
        let retries = fetcher
            .net
            .settings
            .retries
            .min(if old.is_some() { 1 } else { u32::MAX });
        match (fetcher.block_on(self.cancel, ask(retries)), old) {
            (Ok(answer), _) => {
                let memo = Memo {
                    time: SystemTime::now(),
                    server,
                    answer,
                };
                fetcher.store.put_record(LISTING, key, &memo).map(|()| memo.answer)
            }
            (Err(fault), Some(old)) if fault.may_pass() || fault.status() == Some(429) => {
                tracing::warn!("{fault}; going by what it said before");
                Ok(old.answer)
            }
            (Err(fault), _) => Err(fault.into()),
        }
    }

    /// Reads a small file whole, and again if `parse` finds it damaged.
    pub(super) async fn document<T>(
        &self,
        place: &Place,
        limit: u64,
        retries: u32,
        parse: impl Fn(Bytes) -> Result<T>,
    ) -> Result<T, Fault> {
        let net = &self.fetcher.net;
        let visit = Visit::from(place.clone());
        let read = async || {
            let mut reply = self.fetcher.open(&visit, None).await?;
            reply.warn_if_downgraded(net, &visit.place);
            let bytes = reply.read(net, limit).await?;
            if bytes.len() as u64 > limit {
                let message = format!("it is larger than the limit of {} MiB", limit >> 20);
                return Err(Fault::of(Class::Refused, Error::unreadable(message)));
            }
            parse(bytes).map_err(|error| Fault::of(Class::Corrupt, error))
        };
        net.retrying(place, retries, read).await
    }

    /// The start of a file, as far as is needed to tell a manifest.
    pub(super) async fn first_bytes(&self, place: &Place, retries: u32) -> Result<Bytes, Fault> {
        let net = &self.fetcher.net;
        let visit = Visit::from(place.clone());
        let read = async || {
            let mut reply = match self.fetcher.open(&visit, Some(0..MANIFEST_PEEK)).await {
                Err(fault) if fault.class == Class::NoRanges => self.fetcher.open(&visit, None).await?,
                opened => opened?,
            };
            if reply.is_web_page(net).await? {
                Err(Reply::web_page_fault())
            } else {
                reply.read(net, MANIFEST_PEEK).await
            }
        };
        net.retrying(place, retries, read).await
    }
}
