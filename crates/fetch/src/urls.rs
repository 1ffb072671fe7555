//! Takes URLs apart, and joins them.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

const IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#').add(b'\\');

/// The lower-case scheme and what follows it, if `text` is a URL.
pub(crate) fn split_scheme(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once("://")?;
    scheme
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric())
        .then(|| (scheme.to_ascii_lowercase(), rest))
}

/// Keeps the query, which may be a signature for the whole folder.
pub(crate) fn join_url(base: &Url, name: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!(
        "{}/{}",
        base.path().trim_end_matches('/'),
        utf8_percent_encode(name, IN_PATH)
    ));
    url
}

/// These are followed by `CONTAINER@ACCOUNT.dfs.core.windows.net`.
pub(crate) const AZURE_HOST_SCHEMES: [&str; 4] = ["abfs", "abfss", "wasb", "wasbs"];

/// Stands before the URL or path of a table's metadata file.
pub(crate) const ICEBERG: &str = "iceberg+";
