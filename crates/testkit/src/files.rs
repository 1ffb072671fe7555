//! The correct reply to a request for a file: ranges, ETags and conditions.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::http::{Body, Reply, Request};

/// Without `etag`, the tag follows the file's inode, size and time.
pub(crate) fn reply_with_file(request: &Request, path: &Path, etag: Option<&str>) -> Reply {
    let opened = File::open(path).and_then(|file| Ok((file.metadata()?, file)));
    let Some((meta, file)) = opened.ok().filter(|(meta, _)| meta.is_file()) else {
        return Reply::new(404, "no such file");
    };
    let size = meta.len();
    let etag = match etag {
        Some(etag) => format!("\"{etag}\""),
        None => format!(
            "\"{:x}-{size:x}-{:x}.{:x}\"",
            meta.ino(),
            meta.mtime(),
            meta.mtime_nsec()
        ),
    };
    if request.header("if-match").is_some_and(|wanted| wanted != etag) {
        return Reply::new(412, "");
    }
    if request.header("if-none-match") == Some(&etag) {
        return Reply::new(304, "").with("ETag", etag);
    }
    let unchanged = request.header("if-range").is_none_or(|wanted| wanted == etag);
    let part = |status, span| Reply {
        status,
        headers: Vec::new(),
        body: Body::File(file, span),
    };
    let reply = match request
        .header("range")
        .filter(|_| unchanged)
        .and_then(|range| parse_range(range, size))
    {
        None => part(200, 0..size),
        Some(span) if span.is_empty() => Reply::new(416, "").with("Content-Range", format!("bytes */{size}")),
        Some(span) => {
            let range = format!("bytes {}-{}/{size}", span.start, span.end - 1);
            part(206, span).with("Content-Range", range)
        }
    };
    reply
        .with("ETag", etag)
        .with("Accept-Ranges", "bytes")
        .with("Content-Type", "application/octet-stream")
}

fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => size.saturating_sub(suffix.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    })
}
