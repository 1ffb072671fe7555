//! Just enough HTTP/1.1: reading a request, and describing a reply.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use percent_encoding::percent_decode_str;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub method: String,
    /// As it was sent: still encoded, with its query, and with scheme and host if the client took us for a proxy.
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The values of `name` in a query or form.
pub(crate) fn form_values<'a>(form: &'a str, name: &'a str) -> impl Iterator<Item = String> + 'a {
    let pairs = form.split('&').filter_map(|pair| pair.split_once('='));
    pairs
        .filter(move |(key, _)| *key == name)
        .map(|(_, value)| decode(&value.replace('+', " ")))
}

impl Request {
    /// `None` once the client has closed the connection.
    pub(crate) fn read(reader: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut lines = reader.lines();
        let Some(first) = lines.next().transpose()? else {
            return Ok(None);
        };
        let [method, target, _version] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut headers = BTreeMap::new();
        while let Some((name, value)) = lines.next().transpose()?.unwrap_or_default().split_once(':') {
            headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
        }
        let mut body = String::new();
        reader
            .take(
                headers
                    .get("content-length")
                    .and_then(|len| len.parse().ok())
                    .unwrap_or(0),
            )
            .read_to_string(&mut body)?;
        Ok(Some(Self {
            method: method.to_owned(),
            target: target.to_owned(),
            headers,
            body,
        }))
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub(crate) fn encoded_path(&self) -> &str {
        let path = self.target.split('?').next().unwrap_or_default();
        path.strip_prefix("http://")
            .map_or(path, |rest| rest.find('/').map_or("/", |at| &rest[at..]))
    }

    pub(crate) fn path(&self) -> String {
        decode(self.encoded_path())
    }

    pub(crate) fn query(&self, name: &str) -> Option<String> {
        form_values(self.target.split_once('?')?.1, name).next()
    }
}

#[derive(Debug)]
pub(crate) enum Body {
    Bytes(Vec<u8>),
    File(File, Range<u64>),
}

impl Body {
    /// Which bytes of the whole file these are.
    pub(crate) fn span(&self) -> Range<u64> {
        match self {
            Self::Bytes(bytes) => 0..bytes.len() as u64,
            Self::File(_, span) => span.clone(),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.span().end - self.span().start
    }

    pub(crate) fn truncate(&mut self, len: u64) {
        match self {
            Self::Bytes(bytes) => bytes.truncate(len as usize),
            Self::File(_, span) => span.end = span.start + len,
        }
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => (&bytes[offset as usize..]).read_exact(buffer),
            Self::File(file, span) => file.read_exact_at(buffer, span.start + offset),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Body,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Body::Bytes(body.into()),
        }
    }

    pub(crate) fn json(status: u16, value: &serde_json::Value) -> Self {
        Self::new(status, value.to_string()).with("Content-Type", "application/json")
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(old, _)| !old.eq_ignore_ascii_case(name));
        self
    }

    pub(crate) fn with(self, name: &str, value: impl Display) -> Self {
        let mut reply = self.without(name);
        reply.headers.push((name.to_owned(), value.to_string()));
        reply
    }

    pub(crate) fn head(&self) -> String {
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        format!("HTTP/1.1 {} \r\n{headers}\r\n", self.status)
    }
}
