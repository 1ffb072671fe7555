//! The one error type of shardfeed.
//!
//! An error is plain text and a kind, so it can be cloned for every rank that asks and sent over the socket unchanged.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The discriminant is the command's exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Other = 1,
    Usage = 2,
    Source = 3,
    Integrity = 4,
    Offline = 5,
    Unreadable = 6,
    NoSpace = 7,
}

impl Kind {
    pub fn from_code(code: u32) -> Self {
        [
            Self::Usage,
            Self::Source,
            Self::Integrity,
            Self::Offline,
            Self::Unreadable,
            Self::NoSpace,
        ]
        .into_iter()
        .find(|kind| *kind as u32 == code)
        .unwrap_or(Self::Other)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::Usage => "usage",
            Self::Source => "source",
            Self::Integrity => "integrity",
            Self::Offline => "offline",
            Self::Unreadable => "unreadable",
            Self::NoSpace => "no-space",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}", .hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default())]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    /// The way out.
    pub hint: Option<String>,
}

macro_rules! constructors {
    ($($name:ident: $kind:ident),*) => {
        $(pub fn $name(message: impl Into<String>) -> Self {
            Self::new(Kind::$kind, message)
        })*
    };
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
        }
    }

    constructors!(other: Other, usage: Usage, source: Source, integrity: Integrity, offline: Offline, unreadable: Unreadable);

    pub fn no_space(message: impl Into<String>) -> Self {
        Self::new(Kind::NoSpace, message).with_hint(
            "free space (`shardfeed cache gc`), point --cache-dir at a larger disk, or take fewer shards with --max-shards",
        )
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Puts `context` in front of the message.
    #[must_use]
    pub fn within(mut self, context: impl Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Describes a failed I/O call. An `Error` that travelled through a `Read` or `Write` comes back as it was.
    pub fn io(action: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        if let Some(inner) = Self::carried_by(&cause) {
            return inner;
        }
        let message = format!("cannot {action}: {cause}");
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                Self::no_space(message)
            }
            _ => Self::other(message),
        }
    }

    pub fn carried_by(cause: &io::Error) -> Option<Self> {
        cause.get_ref()?.downcast_ref::<Self>().cloned()
    }

    /// Stands in for a panic on a worker thread, so that whoever waits for that worker is told.
    pub fn panicked(work: &str) -> Self {
        Self::other(format!("internal error while {work}")).with_hint("this is a bug in shardfeed; please report it")
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Names the action and the path of a failed I/O call.
pub trait IoContext<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(format_args!("{action} `{}`", path.display()), cause))
    }
}

/// Runs `work`, turning a panic into an error.
pub fn catch_panic<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::panicked(what)))
}

/// A request to stop, shared by all the work on one dataset.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<Flag>);

#[derive(Debug, Default)]
struct Flag {
    raised: AtomicBool,
    parent: Option<Cancel>,
}

impl Cancel {
    /// For a part of the work: it stops with the whole, and can be stopped alone.
    #[must_use]
    pub fn child(&self) -> Self {
        Self(Arc::new(Flag {
            raised: AtomicBool::new(false),
            parent: Some(self.clone()),
        }))
    }

    pub fn cancel(&self) {
        self.0.raised.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.raised.load(Ordering::Relaxed) || self.0.parent.as_ref().is_some_and(Self::is_cancelled)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Error::other("stopped before the work was done"))
        } else {
            Ok(())
        }
    }
}
