//! A bucket, as a URL names it.

use std::fmt;

use shardfeed_error::{Error, Result};

use crate::urls::AZURE_HOST_SCHEMES;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cloud {
    Amazon,
    Google,
    Azure,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Bucket {
    pub cloud: Cloud,
    pub name: String,
    /// Azure's, where the URL names it.
    pub account_host: Option<String>,
}

impl Bucket {
    pub(crate) fn new(scheme: &str, name: &str) -> Result<Self> {
        let cloud = match scheme {
            "s3" | "s3a" => Cloud::Amazon,
            "gs" | "gcs" => Cloud::Google,
            "az" | "azure" => Cloud::Azure,
            _ if AZURE_HOST_SCHEMES.contains(&scheme) => Cloud::Azure,
            _ => {
                return Err(Error::usage(format!("`{scheme}://` cannot be used here")).with_hint(
                    "use a path, or a URL that starts with https://, http://, s3://, gs://, az:// or abfss://",
                ));
            }
        };
        let hosted = name.split_once('@').filter(|_| AZURE_HOST_SCHEMES.contains(&scheme));
        let (name, account_host) = hosted.map_or((name, None), |(container, host)| (container, Some(host)));
        let is_plain = |name: &str| {
            !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.$".contains(&byte))
        };
        if !is_plain(name) || !account_host.is_none_or(is_plain) {
            return Err(
                Error::usage(format!("`{scheme}://` must be followed by a bucket's name"))
                    .with_hint("credentials go in the cloud's usual variables, not in the URL"),
            );
        }
        Ok(Self {
            cloud,
            name: name.to_owned(),
            account_host: account_host.map(str::to_owned),
        })
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.account_host {
            Some(host) => write!(f, "abfss://{}@{host}", self.name),
            None => write!(f, "{}://{}", ["s3", "gs", "az"][self.cloud as usize], self.name),
        }
    }
}
