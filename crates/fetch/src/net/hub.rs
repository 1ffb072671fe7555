//! Addresses a repository on the Hugging Face Hub, and explains its refusals.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use shardfeed_error::{Error, Result};
use url::Url;

use crate::net::{Ask, Class, Fault, header};
use crate::redact;
use crate::settings::{env, env_flag, initializer_env};
use crate::urls::join_url;

const NO_IMPLICIT_TOKEN: &str = "HF_HUB_DISABLE_IMPLICIT_TOKEN";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RepoKind {
    Dataset,
    Model,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Repo {
    pub kind: RepoKind,
    /// `ORG/NAME`, or a bare name from before there were organisations.
    pub id: String,
    pub revision: String,
}

impl Repo {
    pub(crate) fn new(kind: RepoKind, id: &str, revision: Option<&str>) -> Result<Self> {
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..") && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        if id.split('/').count() > 2 || !id.split('/').all(is_plain) || matches!(revision, Some("" | "." | "..")) {
            return Err(
                Error::usage(format!("`{}` is not the name of a Hub repository", redact(id)))
                    .with_hint("write ORG/NAME or ORG/NAME@REVISION"),
            );
        }
        Ok(Self {
            kind,
            id: id.to_owned(),
            revision: revision.unwrap_or("main").to_owned(),
        })
    }

    pub(crate) fn is_at_commit(&self) -> bool {
        self.revision.len() == 40
            && self
                .revision
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }

    pub(crate) fn has_token() -> bool {
        token().is_some()
    }

    pub(crate) fn endpoint() -> String {
        env("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned())
    }

    pub(crate) fn file(&self, path: &str) -> Result<Ask> {
        self.ask(
            if self.kind == RepoKind::Dataset {
                "/datasets"
            } else {
                ""
            },
            "resolve",
            path,
        )
    }

    pub(crate) fn api(&self, verb: &str, path: &str, query: Option<&str>) -> Result<Ask> {
        let mut ask = self.ask(
            if self.kind == RepoKind::Dataset {
                "/api/datasets"
            } else {
                "/api/models"
            },
            verb,
            path,
        )?;
        ask.url.set_query(query);
        Ok(ask)
    }

    fn ask(&self, prefix: &str, verb: &str, path: &str) -> Result<Ask> {
        const IN_REVISION: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
        let endpoint = Self::endpoint();
        let revision = utf8_percent_encode(&self.revision, IN_REVISION);
        let url = Url::parse(&format!(
            "{}{prefix}/{}/{verb}/{revision}",
            endpoint.trim_end_matches('/'),
            self.id
        ));
        let url = (url.ok().filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or_else(|| Error::usage(format!("HF_ENDPOINT, `{}`, is not an HTTP URL", redact(&endpoint))))?;
        Ok(Ask {
            token: token(),
            ..Ask::get(if path.is_empty() { url } else { join_url(&url, path) })
        })
    }

    /// Tells gated, private and missing repositories apart, as far as the Hub does.
    pub(crate) fn explain(&self, fault: Fault) -> Fault {
        let said = fault
            .answer
            .as_ref()
            .and_then(|answer| header(&answer.headers, "x-error-message"));
        let said = said.map(|said| token().map_or_else(|| said.to_owned(), |token| said.replace(&token, "…")));
        let mut fault = self.name_cause(fault);
        if let Some(said) = said {
            let words: Vec<String> = said.split(' ').map(redact).collect();
            fault.error.message += &format!("\n  the Hub says: {:.500}", words.join(" "));
        }
        if matches!(fault.status(), Some(401 | 403 | 404)) && env_flag(NO_IMPLICIT_TOKEN) {
            fault.error.message += &format!("\n  no token was sent, because {NO_IMPLICIT_TOKEN} is set");
        }
        fault
    }

    fn name_cause(&self, mut fault: Fault) -> Fault {
        let (Some(status), Self { id, revision, .. }, signed_in) = (fault.status(), self, token().is_some()) else {
            return fault;
        };
        let (what, hint) = match (fault.code(), status) {
            (Some("GatedRepo"), _) if signed_in => (
                format!("`{id}` is gated, and this token's account has no access"),
                "accept its terms on its Hub page with that account, and wait for approval",
            ),
            (Some("GatedRepo"), _) => (
                format!("`{id}` is gated"),
                "accept its terms on its Hub page, then set HF_TOKEN to a token of that account",
            ),
            (Some("RevisionNotFound"), _) => (
                format!("`{id}` has no revision `{revision}`"),
                "check the branch, tag or commit after the `@`",
            ),
            (Some("EntryNotFound"), _) => (
                format!("`{id}` has no such file or folder at `{revision}`"),
                "check the path and the revision",
            ),
            (_, 401) if !signed_in => (
                format!("`{id}` is private or does not exist"),
                "check the name; if it is private, set HF_TOKEN to a token that can read it",
            ),
            (Some("RepoNotFound"), _) => (
                format!("`{id}` was not found"),
                "check the name; if it is private, HF_TOKEN must belong to an account that can read it",
            ),
            (_, 401) => (
                "the Hub does not accept the token".to_owned(),
                "set HF_TOKEN to a valid token, or unset it",
            ),
            (_, 429) if !signed_in => return fault.with_hint("set HF_TOKEN: the Hub allows an account more requests"),
            _ => return fault,
        };
        fault.error = Error::source(format!("{what} (HTTP {status})")).with_hint(hint);
        Fault {
            class: Class::Refused,
            ..fault
        }
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "hf://{}{}",
            if self.kind == RepoKind::Dataset {
                "datasets/"
            } else {
                ""
            },
            self.id
        )
    }
}

/// Looks where `huggingface_hub` does.
fn token() -> Option<String> {
    let saved = || {
        let cache = || env("XDG_CACHE_HOME").or_else(|| Some(env("HOME")? + "/.cache"));
        let home = || env("HF_HOME").or_else(|| Some(cache()? + "/huggingface"));
        let path = env("HF_TOKEN_PATH")
            .map(PathBuf::from)
            .or_else(|| Some(PathBuf::from(home()?).join("token")))?;
        Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
    };
    let implicit = || env("HF_TOKEN").or_else(|| env("HUGGING_FACE_HUB_TOKEN")).or_else(saved);
    initializer_env("ACCESS_TOKEN").or_else(|| implicit().filter(|_| !env_flag(NO_IMPLICIT_TOKEN)))
}
