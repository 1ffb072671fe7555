//! Where a file, or a folder of files, can be had.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use shardfeed_error::{Error, Result};
use url::Url;

use crate::net::{Bucket, Repo};
use crate::redact::{redact, unsigned};
use crate::urls::{join_url, split_scheme};

#[derive(Clone)]
pub(crate) enum Place {
    Http(Url),
    Hub(Arc<Repo>, String),
    Object(Bucket, String),
    Path(PathBuf),
}

impl Place {
    /// Reads a URL or a path. The Hub is not among them, for its files need a revision.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let invalid =
            |cause: &dyn fmt::Display| Error::usage(format!("`{}` is not a valid URL: {cause}", redact(text)));
        let Some((scheme, rest)) = split_scheme(text) else {
            return std::path::absolute(text)
                .map(Self::Path)
                .map_err(|cause| invalid(&cause));
        };
        match scheme.as_str() {
            "http" | "https" => Url::parse(text).map(Self::Http).map_err(|cause| invalid(&cause)),
            "file" => (Url::parse(text)
                .ok()
                .and_then(|url| url.to_file_path().ok())
                .map(Self::Path))
            .ok_or_else(|| invalid(&"it needs an absolute path")),
            _ => {
                let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Self::Object(Bucket::new(&scheme, name)?, key.to_owned()))
            }
        }
    }

    /// The file `name` in this folder.
    pub(crate) fn join(&self, name: &str) -> Self {
        let under = |folder: &str| {
            format!("{}/{name}", folder.trim_end_matches('/'))
                .trim_start_matches('/')
                .to_owned()
        };
        match self {
            Self::Http(base) => Self::Http(join_url(base, name)),
            Self::Hub(repo, folder) => Self::Hub(repo.clone(), under(folder)),
            Self::Object(bucket, folder) => Self::Object(bucket.clone(), under(folder)),
            Self::Path(folder) => Self::Path(folder.join(name)),
        }
    }

    /// The file `name` in the folder that this file lies in.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        self.folder().join(name)
    }

    /// The folder that it lies in.
    pub(crate) fn folder(&self) -> Self {
        let folder_of = |path: &str| path.rsplit_once('/').unwrap_or_default().0.to_owned();
        match self {
            Self::Http(url) => {
                let mut folder = url.clone();
                folder.set_path(&folder_of(url.path()));
                Self::Http(folder)
            }
            Self::Hub(repo, path) => Self::Hub(repo.clone(), folder_of(path)),
            Self::Object(bucket, key) => Self::Object(bucket.clone(), folder_of(key)),
            Self::Path(path) => Self::Path(path.parent().unwrap_or(path).to_owned()),
        }
    }

    /// The same text for the same file, whoever signed its URL. Only its hash is kept.
    pub(crate) fn identity(&self) -> String {
        match self {
            Self::Http(url) => unsigned(url.as_str()),
            _ => self.to_string(),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Path(_))
    }
}

/// Safe for logs.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(url) => f.write_str(&redact(url.as_str())),
            Self::Hub(repo, path) => write!(f, "{repo}/{path}"),
            Self::Object(bucket, key) => write!(f, "{bucket}/{key}"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}
