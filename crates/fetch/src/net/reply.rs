//! Opens a file, or a range of it, at any kind of place.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderMap, StatusCode};
use reqwest::Response;
use url::Url;

use crate::Fetcher;
use crate::net::client::Downgraded;
use crate::net::{Ask, Class, Fault, Net, Stated};
use crate::place::Place;

const LOCAL_CHUNK: u64 = 1 << 20;

pub(crate) struct Reply {
    /// Which bytes the body is, if it is not simply all of them.
    pub range: Option<Range<u64>>,
    /// The size of the whole file.
    pub size: Option<u64>,
    pub validator: Option<String>,
    pub headers: HeaderMap,
    pub stated: Option<Stated>,
    is_downgraded: bool,
    body: BoxStream<'static, Result<Bytes, Fault>>,
    /// Received, and not yet handed on.
    held: Bytes,
    metered: bool,
}

/// A place, and where it last redirected to. Going straight there spares the Hub a call for each range.
pub(crate) struct Visit {
    pub place: Place,
    redirected: RefCell<Option<Url>>,
    /// Its `/resolve` sends the bytes itself.
    is_direct: Cell<bool>,
}

impl From<Place> for Visit {
    fn from(place: Place) -> Self {
        Self { place, redirected: RefCell::default(), is_direct: Cell::default() }
    }
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn validator_of(headers: &HeaderMap) -> Option<String> {
    header(headers, "etag").or(header(headers, "last-modified")).map(str::to_owned)
}

impl Reply {
    pub(crate) fn new(
        range: Option<Range<u64>>,
        size: Option<u64>,
        validator: Option<String>,
        body: BoxStream<'static, Result<Bytes, Fault>>,
    ) -> Self {
        Self {
            range,
            size,
            validator,
            headers: HeaderMap::new(),
            stated: None,
            is_downgraded: false,
            body,
            held: Bytes::new(),
            metered: true,
        }
    }

    pub(crate) fn of_response(response: Response) -> Result<Self, Fault> {
        let headers = response.headers().clone();
        let (range, size) = if response.status() == StatusCode::PARTIAL_CONTENT {
            let (range, size) = (header(&headers, "content-range").and_then(parse_content_range))
                .ok_or_else(|| Fault::new(Class::NoRanges, "the server sent a part without saying which"))?;
            (Some(range), Some(size))
        } else if matches!(response.status().as_u16(), 200 | 203) {
            (None, response.content_length())
        } else {
            return Err(Fault::transient(format!("the server answered {} in place of the file", response.status())));
        };
        let is_downgraded = response.extensions().get::<Downgraded>().is_some();
        let stated = Stated::of(&headers, range.is_none());
        let (validator, body) = (validator_of(&headers), response.bytes_stream().map_err(Fault::of_transport));
        Ok(Self { headers, stated, is_downgraded, ..Self::new(range, size, validator, body.boxed()) })
    }

    /// For bytes that no digest vouches for.
    pub(crate) fn warn_if_downgraded(&self, net: &Net, place: &Place) {
        if self.is_downgraded {
            net.downgrade_warning.call_once(|| {
                tracing::warn!(
                    "`{place}` redirects to plain http, so its bytes could be changed on the way; \
                     --checksums would catch that"
                );
            });
        }
    }

    fn of_path(path: &Path, range: Option<Range<u64>>) -> std::io::Result<Self> {
        let meta = std::fs::metadata(path)?;
        if !meta.is_file() {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let mut file = File::open(path)?;
        let range = range.map(|range| range.start.min(meta.len())..range.end.min(meta.len()));
        let span = range.clone().unwrap_or(0..meta.len());
        file.seek(SeekFrom::Start(span.start))?;
        let mut rest = file.take(span.end - span.start);
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(rest.limit().min(LOCAL_CHUNK) as usize);
            match (&mut rest).take(LOCAL_CHUNK).read_to_end(&mut chunk) {
                Ok(read) => (read > 0).then(|| Ok(chunk.into())),
                Err(cause) => Some(Err(Fault::transient(cause.to_string()))),
            }
        });
        let validator = format!("{}.{}", meta.mtime(), meta.mtime_nsec());
        Ok(Self { metered: false, ..Self::new(range, Some(meta.len()), Some(validator), stream::iter(chunks).boxed()) })
    }

    pub(crate) fn says(&self, name: &str, word: &str) -> bool {
        header(&self.headers, name).is_some_and(|value| value.to_ascii_lowercase().contains(word))
    }

    /// The first `len` bytes or more, unless the body is shorter. They are still to be read.
    pub(crate) async fn peek(&mut self, net: &Net, len: usize) -> Result<&[u8], Fault> {
        while self.held.len() < len {
            let Some(chunk) = net.next_chunk(&mut self.body).await? else {
                self.body = stream::empty().boxed();
                break;
            };
            self.held = if self.held.is_empty() { chunk } else { [&self.held[..], &chunk[..]].concat().into() };
        }
        Ok(&self.held)
    }

    pub(crate) async fn next(&mut self, net: &Net) -> Result<Option<Bytes>, Fault> {
        if self.peek(net, 1).await?.is_empty() {
            return Ok(None);
        }
        net.progress.tick();
        Ok(Some(if self.metered { net.meter(&mut self.held).await } else { std::mem::take(&mut self.held) }))
    }

    /// The body, or its first `limit` bytes and a little more.
    pub(crate) async fn read(&mut self, net: &Net, limit: u64) -> Result<Bytes, Fault> {
        let mut bytes = BytesMut::new();
        while bytes.len() as u64 <= limit
            && let Some(chunk) = self.next(net).await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.freeze())
    }

    /// Whether the body is a web page, as a login portal or an error page sends with status 200.
    pub(crate) async fn is_web_page(&mut self, net: &Net) -> Result<bool, Fault> {
        let labelled = self.says("content-type", "text/html");
        let head = self.peek(net, 32).await?;
        let head = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
        let starts_with = |tag: &[u8]| head.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag));
        Ok(starts_with(b"<!doctype html") || starts_with(b"<html") || (labelled && starts_with(b"<")))
    }

    pub(crate) fn web_page_fault() -> Fault {
        Fault::transient("the server sent a web page in place of the file")
            .with_hint("the URL may be a page about the file, or need a sign-in; give the file's direct URL")
    }
}

fn parse_content_range(text: &str) -> Option<(Range<u64>, u64)> {
    let (span, size) = text.strip_prefix("bytes")?.trim().split_once('/')?;
    let (first, last) = span.split_once('-')?;
    let (range, size) = (first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()?);
    (!range.is_empty() && range.end <= size).then_some((range, size))
}

impl Fetcher {
    /// The server may answer a range with the whole file.
    pub(crate) async fn open(&self, visit: &Visit, range: Option<Range<u64>>) -> Result<Reply, Fault> {
        match &visit.place {
            Place::Http(url) => self.open_url(visit, Ask { range, ..Ask::get(url.clone()) }).await,
            Place::Hub(repo, path) => {
                let opened = self.open_url(visit, Ask { range, ..repo.file(path)? }).await;
                opened.map_err(|fault| repo.explain(fault))
            }
            Place::Object(bucket, key) => self.clouds.open(bucket, key, range).await,
            Place::Path(path) => Reply::of_path(path, range).map_err(|cause| {
                Fault::new(Class::Refused, cause.to_string())
                    .with_hint("check the path and its permissions, or name another place with --mirror")
            }),
        }
    }

    async fn open_url(&self, visit: &Visit, mut ask: Ask) -> Result<Reply, Fault> {
        let redirected = visit.redirected.borrow().clone();
        if let Some(url) = redirected {
            match self.net.follow(&ask, &url).await {
                Ok(response) => return Reply::of_response(response),
                Err(fault) => {
                    visit.redirected.take();
                    if !matches!(fault.status(), Some(400..=410)) {
                        return Err(fault);
                    }
                }
            }
        }
        ask.resolves_whole = !visit.is_direct.get();
        let mut response = self.net.follow(&ask, &ask.url).await?;
        if ask.range_at(response.url()) != ask.range.as_ref() {
            visit.is_direct.set(true);
            ask.resolves_whole = false;
            response = self.net.follow(&ask, &ask.url).await?;
        }
        // Only a range is followed by more requests, and a redirect to a sign-in page must not be remembered.
        if response.status() == StatusCode::PARTIAL_CONTENT && response.url().as_str() != ask.url.as_str() {
            let has_password = !ask.url.username().is_empty() && response.url().origin() == ask.url.origin();
            visit.redirected.replace((!has_password).then(|| response.url().clone()));
        }
        Reply::of_response(response)
    }
}
