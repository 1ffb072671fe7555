//! What can go wrong with a request, and how long to wait before the next.

use std::fmt::{self, Display};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use shardfeed_error::Error;

use crate::net::header;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Ask again, keeping what has arrived.
    Transient,
    /// No answer at all: try another mirror first.
    Unreachable,
    /// Asking this place again would not help.
    Refused,
    /// The file is no longer the one that we have a part of.
    Changed,
    /// What arrived is wrong.
    Corrupt,
    /// The place cannot serve the rest of the file, only all of it.
    NoRanges,
    /// Our own trouble: no space, or a request to stop.
    Fatal,
}

#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub class: Class,
    pub error: Error,
    /// Present if the server answered.
    pub answer: Option<Box<Answer>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The server's own name for the error: the Hub's `X-Error-Code`, or an object store's `<Code>`.
    pub code: Option<String>,
}

impl Fault {
    pub(crate) fn of(class: Class, error: Error) -> Self {
        Self {
            class,
            error,
            answer: None,
        }
    }

    pub(crate) fn new(class: Class, message: impl Into<String>) -> Self {
        Self::of(class, Error::source(message))
    }

    pub(crate) fn transient(message: impl Into<String>) -> Self {
        Self::new(Class::Transient, message)
    }

    #[must_use]
    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self {
            error: self.error.with_hint(hint),
            ..self
        }
    }

    pub(crate) fn of_transport(cause: reqwest::Error) -> Self {
        let connecting = cause.is_connect();
        let cause = cause.without_url();
        let text = root_cause(&cause).to_string();
        if text.contains("certificate") {
            return Self::new(Class::Refused, text).with_hint(
                "if the server uses a private CA, or none is installed, put its certificate in the file that SSL_CERT_FILE names",
            );
        }
        if !connecting {
            return Self::transient(format!("the connection broke: {text}"));
        }
        Self::new(Class::Unreachable, format!("cannot connect: {text}"))
            .with_hint("check the address, the network and any proxy, or name another place with --mirror")
    }

    pub(crate) fn of_status(status: StatusCode, headers: HeaderMap, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let in_body = || Some(body.split_once("<Code>")?.1.split_once("</Code>")?.0);
        let code = (header(&headers, "x-error-code")
            .or(header(&headers, "x-ms-error-code"))
            .or_else(in_body))
        .filter(|code| code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .map(str::to_owned);
        let (class, hint) = match status.as_u16() {
            401 => (
                Class::Refused,
                "the server wants credentials; check the ones that you gave",
            ),
            403 => (
                Class::Refused,
                "check that you have access; if the URL is signed, it may have expired",
            ),
            404 | 410 => (Class::Refused, "check the name, or name another place with --mirror"),
            407 => (
                Class::Refused,
                "the proxy wants credentials; put them in HTTPS_PROXY and HTTP_PROXY",
            ),
            416 => (Class::NoRanges, "check that the file is whole at the source"),
            429 => (
                Class::Transient,
                "try later or with fewer --connections, or name another place with --mirror",
            ),
            408 | 425 | 500.. => (Class::Transient, "try later, or name another place with --mirror"),
            _ if code.as_deref() == Some("RequestTimeout") => (Class::Transient, "try later"),
            _ => (Class::Refused, "check the address"),
        };
        let named = code.as_ref().map(|code| format!(" ({code})")).unwrap_or_default();
        let error = Error::source(format!("the server answered {status}{named}")).with_hint(hint);
        Self {
            class,
            error,
            answer: Some(Box::new(Answer { status, headers, code })),
        }
    }

    pub(crate) fn status(&self) -> Option<u16> {
        self.answer.as_ref().map(|answer| answer.status.as_u16())
    }

    pub(crate) fn code(&self) -> Option<&str> {
        self.answer.as_ref()?.code.as_deref()
    }

    pub(crate) fn may_pass(&self) -> bool {
        !matches!(self.class, Class::Refused | Class::Fatal)
    }

    /// Says what was being asked for, and how often.
    #[must_use]
    pub(crate) fn about(mut self, what: impl Display, tries: u32) -> Self {
        if self.class != Class::Fatal {
            let tries = if tries > 1 {
                format!(" after {tries} attempts")
            } else {
                String::new()
            };
            self.error = self.error.within(format_args!("cannot fetch `{what}`{tries}"));
        }
        self
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::of(Class::Fatal, error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error.message)
    }
}

impl std::error::Error for Fault {}

pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    causes(error).last().unwrap_or(error)
}

/// How long to wait after this many failures in a row. The jitter keeps a thousand nodes from coming back together.
pub(crate) fn backoff(failures: u32) -> Duration {
    let doubled = FIRST_BACKOFF * (1 << failures.saturating_sub(1).min(16));
    doubled.min(LONGEST_BACKOFF).mul_f64(0.5 + fastrand::f64() / 2.0)
}

pub(super) fn fault_of(error: &object_store::Error) -> Fault {
    if let Some(fault) = causes(error).find_map(|cause| cause.downcast_ref::<Fault>()) {
        return fault.clone();
    }
    // Only the innermost cause is sure to have no URL in it.
    let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
    let class = if cause.to_ascii_lowercase().contains("range") {
        Class::NoRanges
    } else {
        Class::Transient
    };
    Fault::new(class, format!("the reply makes no sense: {cause:.200}"))
}
