//! Reads a reply's headers.

use http::HeaderMap;

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn validator_of(headers: &HeaderMap) -> Option<String> {
    header(headers, "etag")
        .or(header(headers, "last-modified"))
        .map(str::to_owned)
}
