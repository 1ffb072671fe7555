//! The ways a server can misbehave, and which requests they hit.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;

use crate::http::{Body, Reply, Request};

const LOGIN_PAGE: &str =
    "<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body>Please sign in.</body></html>\n";

/// An `after` of `None` means half of the body.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Fault {
    /// Changes the byte at this offset of the file, or else the middle one of the reply.
    Flip {
        at: Option<u64>,
    },
    /// Closes the connection in mid-body.
    Cut {
        after: Option<u64>,
    },
    /// Goes silent in mid-body, with the socket open.
    Stall {
        after: Option<u64>,
    },
    /// Never answers, with the socket open.
    Silent,
    /// Closes the connection without answering.
    Hangup,
    /// Pauses until [`crate::Server::release`], once all the requests that the rule hits have had this many bytes in sum.
    Hold {
        after: u64,
    },
    /// Status 200 with the first half of the file, and a length to match.
    Short,
    /// The range that was asked for in Content-Range, but half of it in the body and in Content-Length.
    ShortRange,
    /// Status 200 with a sign-in page.
    Html,
    /// This status and these headers in place of the reply: an error or a redirect.
    Status {
        code: u16,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        #[serde(default)]
        body: String,
    },
    /// Sets headers of the reply, or removes those whose value is `None`.
    Headers {
        set: BTreeMap<String, Option<String>>,
    },
    IgnoreRange,
    /// Says `Content-Encoding: gzip` of the file's own bytes.
    GzipLabel,
    /// Really compresses the whole file once more, and says so.
    GzipWrap,
    /// Gives no Content-Length.
    Chunked,
    /// Gives no Content-Length and no chunks: the body ends where the connection does.
    CloseDelimited,
}

/// A fault and the requests that it hits. Every rule that hits a request applies, in the order added.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub fault: Fault,
    /// Part of the decoded path; empty for all.
    pub path: String,
    /// `None` for all.
    pub method: Option<String>,
    /// How many matching requests pass before the first is hit.
    pub skip: u64,
    /// How many are hit; `None` for all.
    pub times: Option<u64>,
    /// Count the requests of each path apart.
    pub each_path: bool,
}

impl Rule {
    /// Hits the first `times` GETs.
    pub fn first(times: u64, fault: Fault) -> Self {
        Self {
            fault,
            path: String::new(),
            method: Some("GET".into()),
            skip: 0,
            times: Some(times),
            each_path: false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct ActiveRule {
    rule: Rule,
    seen: HashMap<String, u64>,
    /// The bytes that a hold still lets through.
    budget: Arc<AtomicU64>,
}

#[derive(Debug)]
pub(crate) struct Hit {
    pub fault: Fault,
    budget: Arc<AtomicU64>,
}

impl From<Rule> for ActiveRule {
    fn from(rule: Rule) -> Self {
        let budget = if let Fault::Hold { after } = rule.fault {
            after
        } else {
            u64::MAX
        };
        Self {
            rule,
            seen: HashMap::new(),
            budget: Arc::new(budget.into()),
        }
    }
}

impl ActiveRule {
    pub(crate) fn hit(&mut self, request: &Request) -> Option<Hit> {
        let rule = &self.rule;
        let path = request.path();
        if !path.contains(&rule.path) || rule.method.as_ref().is_some_and(|method| *method != request.method) {
            return None;
        }
        let seen = self
            .seen
            .entry(if rule.each_path { path } else { String::new() })
            .or_default();
        *seen += 1;
        let nth = (*seen - 1).checked_sub(rule.skip)?;
        rule.times.is_none_or(|times| nth < times).then(|| Hit {
            fault: rule.fault.clone(),
            budget: self.budget.clone(),
        })
    }

    pub(crate) fn release(&self) {
        self.budget.store(u64::MAX, std::sync::atomic::Ordering::SeqCst);
    }
}

impl Hit {
    pub(crate) fn needs_whole_file(&self) -> bool {
        matches!(self.fault, Fault::IgnoreRange | Fault::Short | Fault::GzipWrap)
    }

    pub(crate) fn apply(self, mut reply: Reply, delivery: &mut Delivery) -> io::Result<Reply> {
        let span = reply.body.span();
        let half = reply.body.len() / 2;
        match self.fault {
            Fault::Flip { at } => delivery.flip = at.map_or(Some(half), |at| at.checked_sub(span.start)),
            Fault::Cut { after } => delivery.stop_after = Some(after.unwrap_or(half)),
            Fault::Stall { after } => (delivery.stop_after, delivery.linger) = (Some(after.unwrap_or(half)), true),
            Fault::Silent => (delivery.no_head, delivery.linger) = (true, true),
            Fault::Hangup => delivery.no_head = true,
            Fault::Hold { .. } => delivery.budget = Some(self.budget),
            Fault::Short | Fault::ShortRange => reply.body.truncate(half),
            Fault::Html => reply = Reply::new(200, LOGIN_PAGE).with("Content-Type", "text/html; charset=utf-8"),
            Fault::Status { code, headers, body } => {
                reply = headers
                    .iter()
                    .fold(Reply::new(code, body), |reply, (name, value)| reply.with(name, value));
            }
            Fault::Headers { set } => {
                reply = set.iter().fold(reply, |reply, (name, value)| match value {
                    Some(value) => reply.with(name, value),
                    None => reply.without(name),
                });
            }
            Fault::IgnoreRange => reply = reply.without("Accept-Ranges"),
            Fault::GzipLabel => reply = reply.with("Content-Encoding", "gzip"),
            Fault::GzipWrap => {
                let mut content = vec![0; reply.body.len() as usize];
                reply.body.read_at(&mut content, 0)?;
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(&content)?;
                reply.body = Body::Bytes(encoder.finish()?);
                reply = reply.with("Content-Encoding", "gzip");
            }
            Fault::Chunked => delivery.chunked = true,
            Fault::CloseDelimited => delivery.close_delimited = true,
        }
        Ok(reply)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Delivery {
    /// An offset in the body.
    pub flip: Option<u64>,
    pub stop_after: Option<u64>,
    pub no_head: bool,
    /// Having stopped, leave the closing to the client.
    pub linger: bool,
    pub budget: Option<Arc<AtomicU64>>,
    pub chunked: bool,
    pub close_delimited: bool,
}
