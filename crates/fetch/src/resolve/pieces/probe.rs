//! Reads a few bytes here and there of a file, wherever it lies.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shardfeed_error::{Error, Kind, Result};

use crate::net::{Class, Fault, Reply};
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::memo::{Fresh, Question};
use crate::validator::Seen;
use crate::visit::Visit;
use crate::{Fetcher, SourceFile};

/// Enough for any header, and for all of a small index.
const HEAD_BYTES: u64 = 16 << 10;

/// The means to ask a place.
#[derive(Clone, Copy)]
pub(super) struct Asker<'a> {
    fetcher: &'a Fetcher,
    pub retries: u32,
}

pub(super) struct Probe<'a> {
    asker: Asker<'a>,
    visit: Visit,
    pub seen: Seen,
    pub head: Bytes,
}

impl<'a> Asker<'a> {
    /// How many reads may be under way.
    pub(super) fn width(self) -> usize {
        self.fetcher.net.settings.connections
    }

    /// The file's first bytes, and how it is if the server says its size.
    async fn start(self, visit: &Visit) -> Result<(Bytes, Option<Seen>), Fault> {
        let net = &self.fetcher.net;
        let place = &visit.place;
        let read = async || {
            let mut reply = match self.fetcher.open(visit, Some(0..HEAD_BYTES)).await {
                // An empty file has no range.
                Err(fault) if fault.class == Class::NoRanges => self.fetcher.open(visit, None).await?,
                opened => opened?,
            };
            // Some servers answer so for a file that they lack.
            if !place.is_local() && reply.is_web_page(net).await? {
                return Err(Fault::of(Class::Refused, Reply::web_page_fault().error));
            }
            let head = reply.read(net, HEAD_BYTES).await?;
            let len = head.len() as u64;
            let size = reply.size.or((len <= HEAD_BYTES).then_some(len));
            if Some(len) < size.map(|size| size.min(HEAD_BYTES)) {
                return Err(Fault::transient("the reply ended early"));
            }
            let size = size.filter(|_| !reply.says("content-encoding", "gzip"));
            Ok((head, size.map(|size| Seen::new(place, size, reply.validator.clone()))))
        };
        self.retrying(place, read).await
    }

    pub(super) async fn head(self, place: &Place) -> Result<Bytes, Fault> {
        Ok(self.start(&place.clone().into()).await?.0)
    }

    pub(super) async fn open(self, place: &Place) -> Result<Probe<'a>, Fault> {
        let visit = Visit::from(place.clone());
        let (head, seen) = self.start(&visit).await?;
        let seen = seen.ok_or_else(|| {
            Error::source(format!("the server does not say the size of `{place}`"))
                .with_hint("a token file is read in ranges; serve it from a bucket, or from a server that sends them")
        })?;
        Ok(Probe {
            asker: self,
            visit,
            seen,
            head,
        })
    }

    pub(super) async fn open_if_there(self, place: &Place) -> Result<Option<Probe<'a>>, Fault> {
        match self.open(place).await {
            Err(fault) if is_absence(&fault, place) => Ok(None),
            opened => opened.map(Some),
        }
    }

    async fn retrying<T>(self, place: &Place, mut read: impl AsyncFnMut() -> Result<T, Fault>) -> Result<T, Fault> {
        if place.is_local() {
            return read().await.map_err(|fault| fault.about(place, 1));
        }
        self.fetcher.net.retrying(place, self.retries, read).await
    }
}

impl<'a> Probe<'a> {
    pub(super) fn size(&self) -> u64 {
        self.seen.size
    }

    pub(super) fn place(&self) -> &Place {
        &self.visit.place
    }

    pub(super) fn asker(&self) -> Asker<'a> {
        self.asker
    }

    /// `range` must lie within the file.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes, Fault> {
        if range.end <= self.head.len() as u64 {
            return Ok(self.head.slice(range.start as usize..range.end as usize));
        }
        let fetcher = self.asker.fetcher;
        let mut bytes = BytesMut::new();
        while let left = (range.start + bytes.len() as u64..range.end)
            && !left.is_empty()
        {
            let read = async || {
                let reply = fetcher.open(&self.visit, Some(left.clone())).await?;
                let now = Seen::new(self.place(), reply.size.unwrap_or(self.size()), reply.validator.clone());
                if now.contradicts(&self.seen) {
                    let changed = Error::integrity("the file changed while it was being listed");
                    return Err(Fault::of(
                        Class::Refused,
                        changed.with_hint("run again once nothing writes to it"),
                    ));
                }
                let part = reply.narrowed(&left)?.read(&fetcher.net, u64::MAX).await?;
                Some(part)
                    .filter(|part| !part.is_empty())
                    .ok_or_else(|| Fault::transient("the reply ended early"))
            };
            bytes.extend_from_slice(&self.asker.retrying(self.place(), read).await?);
        }
        Ok(bytes.freeze())
    }

    /// The little-endian number of `N` bytes at `at`.
    pub(super) async fn number<const N: usize>(&self, at: u64) -> Result<u64, Fault> {
        Ok(number(&self.read(at..at + N as u64).await?))
    }
}

/// A bucket that may not be listed, or a URL that is signed for another file, refuses as it would a file that is there.
pub(super) fn is_absence(fault: &Fault, place: &Place) -> bool {
    match place {
        Place::Path(path) => !path.exists(),
        _ => fault.class == Class::Refused,
    }
}

/// Little-endian.
pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl ListContext<'_> {
    /// What `ask` finds at the first of the file's places that answers. A server's answer is kept under `topic`.
    pub(super) fn look_into<T: Serialize + DeserializeOwned>(
        &self,
        file: &SourceFile,
        topic: &str,
        fresh: Fresh,
        ask: impl AsyncFn(Asker, &Place) -> Result<T, Fault>,
    ) -> Result<T> {
        let fetcher = self.fetcher;
        let topic = [topic, &file.key().to_string()];
        let mut outcome = Err(Error::source(format!("`{}` is nowhere", file.name)));
        for place in file.places() {
            let ask = async |retries| ask(Asker { fetcher, retries }, &place).await;
            outcome = match place {
                Place::Path(_) => fetcher.block_on(self.cancel, ask(0)).map_err(Error::from),
                _ => self.remembered(&Question::new(&place, &topic, fresh), ask),
            };
            if !outcome
                .as_ref()
                .is_err_and(|error| matches!(error.kind, Kind::Source | Kind::Offline))
            {
                break;
            }
        }
        outcome
    }
}
