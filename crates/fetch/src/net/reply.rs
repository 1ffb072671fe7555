//! The bytes that a server or a local file gives, and what it says of them.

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

use crate::net::client::Downgraded;
use crate::net::{Class, Fault, Net, Stated};
use crate::net::{header, validator_of};

const LOCAL_CHUNK: u64 = 1 << 20;
/// The bytes that are read and dropped to reach a range, where a server sends only whole files.
const MOST_PASSED_OVER: u64 = 64 << 20;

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
            return Err(Fault::transient(format!(
                "the server answered {} in place of the file",
                response.status()
            )));
        };
        let is_downgraded = response.extensions().get::<Downgraded>().is_some();
        let stated = Stated::of(&headers, range.is_none());
        let validator = validator_of(&headers);
        let body = response.bytes_stream().map_err(Fault::of_transport);
        Ok(Self {
            headers,
            stated,
            is_downgraded,
            ..Self::new(range, size, validator, body.boxed())
        })
    }

    /// For bytes that no digest vouches for.
    pub(crate) fn warn_if_downgraded(&self, net: &Net, place: &impl std::fmt::Display) {
        if self.is_downgraded {
            net.downgrade_warning.call_once(|| {
                tracing::warn!(
                    "`{place}` redirects to plain http, so its bytes could be changed on the way; \
                     --checksums would catch that"
                );
            });
        }
    }

    pub(crate) fn of_path(path: &Path, range: Option<Range<u64>>) -> std::io::Result<Self> {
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
        Ok(Self {
            metered: false,
            ..Self::new(range, Some(meta.len()), Some(validator), stream::iter(chunks).boxed())
        })
    }

    /// Keeps only the `wanted` bytes, or the first of them. Nothing may have been read, and `range` says which they are.
    pub(crate) fn narrowed(self, wanted: &Range<u64>) -> Result<Self, Fault> {
        let sent = self.range.clone().unwrap_or(0..u64::MAX);
        if !sent.contains(&wanted.start) || wanted.start - sent.start > MOST_PASSED_OVER {
            return Err(
                Fault::new(Class::Refused, "the server does not send the range that is asked for").with_hint(
                    "a token file is read in ranges; serve it from a bucket, or from a server that sends them",
                ),
            );
        }
        let range = wanted.start..wanted.end.min(sent.end);
        let rest = (self.body, sent.start, range.clone());
        let body = stream::try_unfold(rest, async |(mut body, at, range)| {
            let Some(chunk) = body.try_next().await?.filter(|_| at < range.end) else {
                return Ok(None);
            };
            let len = chunk.len() as u64;
            let [start, end] = [range.start, range.end].map(|place| place.saturating_sub(at).min(len) as usize);
            Ok(Some((chunk.slice(start..end), (body, at + len, range))))
        });
        Ok(Self {
            metered: self.metered,
            ..Self::new(Some(range), self.size, self.validator, body.boxed())
        })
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
            self.held = if self.held.is_empty() {
                chunk
            } else {
                [&self.held[..], &chunk[..]].concat().into()
            };
        }
        Ok(&self.held)
    }

    pub(crate) async fn next(&mut self, net: &Net) -> Result<Option<Bytes>, Fault> {
        if self.peek(net, 1).await?.is_empty() {
            return Ok(None);
        }
        net.progress.tick();
        Ok(Some(if self.metered {
            net.meter(&mut self.held).await
        } else {
            std::mem::take(&mut self.held)
        }))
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
        let starts_with = |tag: &[u8]| {
            head.get(..tag.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(tag))
        };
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
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    let size = size.parse().ok()?;
    (!range.is_empty() && range.end <= size).then_some((range, size))
}
