//! Keeps credentials and signatures out of logs, manifests and cache keys.

/// Query keys that say which file is meant and grant nothing.
const HARMLESS: [&str; 22] = [
    "alt",
    "config",
    "dl",
    "download",
    "export",
    "file",
    "filename",
    "format",
    "generation",
    "id",
    "name",
    "page",
    "part",
    "path",
    "raw",
    "ref",
    "rev",
    "shard",
    "split",
    "v",
    "version",
    "versionid",
];
/// Query keys that grant access, and never say which file is meant.
const GRANTING: [&str; 7] = [
    "access_token",
    "api_key",
    "apikey",
    "awsaccesskeyid",
    "googleaccessid",
    "sig",
    "signature",
];
/// The terms of a signature, by the key that holds it. In a URL with no such key they may say which file is meant.
const TERMS: [(&str, &[&str]); 2] = [
    ("signature", &["expires", "key-pair-id", "policy"]),
    (
        "sig",
        &[
            "expires", "se", "si", "sip", "ske", "skoid", "sks", "skt", "sktid", "skv", "sp", "spr", "sr", "srt", "st",
            "sv",
        ],
    ),
];

/// A source, mirror or URL without its password or any part of its query that could be a secret.
pub fn redact(source: &str) -> String {
    let lines = source
        .split('\n')
        .map(|line| keep_query(line, |key| HARMLESS.contains(&key)));
    lines.collect::<Vec<_>>().join("\n")
}

/// What stays the same when a URL is signed again. It may hold secrets, so it is only ever hashed.
///
/// Unlike [`redact`] it keeps every key that it does not know, for two files must never share a pin.
pub(crate) fn unsigned(url: &str) -> String {
    let has = |wanted: &str| keep_query(url, |key| key == wanted).contains('?');
    keep_query(url, |key| {
        let is_term = TERMS
            .iter()
            .any(|(signature, terms)| terms.contains(&key) && has(signature));
        !(is_term || GRANTING.contains(&key) || key.starts_with("x-amz-") || key.starts_with("x-goog-"))
    })
}

/// Works on the text, because a source may have braces or be no valid URL at all.
fn keep_query(url: &str, keep: impl Fn(&str) -> bool) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if scheme == "hf" {
        return url.to_owned();
    }
    // Azure's container stands where a user's name would.
    let has_container = crate::urls::AZURE_HOST_SCHEMES.contains(&scheme) && !authority.contains(':');
    let host = if has_container {
        authority
    } else {
        authority.rsplit('@').next().unwrap_or_default()
    };
    // In a bucket, `?` is a wildcard.
    if !scheme.to_ascii_lowercase().starts_with("http") && !rest.contains('=') {
        return format!("{scheme}://{host}{rest}");
    }
    let rest = rest.split('#').next().unwrap_or_default();
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let kept: Vec<&str> = (query.split('&'))
        .filter(|pair| !pair.is_empty() && keep(&pair.split('=').next().unwrap_or_default().to_ascii_lowercase()))
        .collect();
    format!(
        "{scheme}://{host}{path}{}{}",
        if kept.is_empty() { "" } else { "?" },
        kept.join("&")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_and_unknown_query_keys_are_dropped() {
        let url = "https://me:pw@host/p-{0..3}.gz?id=7&X-Amz-Signature=abc&other=secret#frag";
        assert_eq!(redact(url), "https://host/p-{0..3}.gz?id=7");
        assert_eq!(redact("hf://datasets/a/b@v1/x?.json"), "hf://datasets/a/b@v1/x?.json");
        assert_eq!(redact("s3://bucket/part-?.json"), "s3://bucket/part-?.json");
        assert_eq!(redact("az://box/data?sv=1&sig=abc"), "az://box/data");
    }

    #[test]
    fn signing_again_keeps_the_identity_and_another_query_changes_it() {
        assert_eq!(
            unsigned("http://h/f?which=1&Signature=a"),
            unsigned("http://h/f?which=1&Signature=b")
        );
        assert_ne!(unsigned("http://h/f?which=1"), unsigned("http://h/f?which=2"));
        assert_eq!(unsigned("http://h/f?st=1&sig=a"), unsigned("http://h/f?st=2&sig=b"));
        for key in ["st", "se", "si", "sp", "sr", "sv", "policy", "expires"] {
            assert_ne!(
                unsigned(&format!("http://h/f?{key}=1")),
                unsigned(&format!("http://h/f?{key}=2"))
            );
        }
    }
}
