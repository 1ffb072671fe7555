//! Keys such as `a//b` name no path, and `object_store` fails a whole listing for one. They are marked instead.

/// Stands for a part of a key that is empty, `.` or `..`, or has a control character.
const MARK: &str = "\u{fffd}?";

/// The key as it can be shown, if it was marked.
pub(crate) fn odd_key(key: &str) -> Option<String> {
    key.contains(MARK).then(|| key.replace(MARK, ""))
}

/// Takes a page of S3's, Google's or Azure's XML.
pub(super) fn mark_odd_keys(page: Vec<u8>) -> Vec<u8> {
    let Ok(text) = str::from_utf8(&page) else { return page };
    let marked = text.split('<').map(|element| match element.split_once('>') {
        Some((tag @ ("Key" | "Name" | "Prefix"), key)) => format!("{tag}>{}", mark(key)),
        _ => element.to_owned(),
    });
    marked.collect::<Vec<_>>().join("<").into_bytes()
}

fn mark(key: &str) -> String {
    let parts = key.split_terminator('/').map(|part| match part {
        "" | "." | ".." => format!("{MARK}{part}"),
        _ => part.replace(|letter: char| letter.is_ascii_control(), MARK),
    });
    parts.collect::<Vec<_>>().join("/") + if key.ends_with('/') { "/" } else { "" }
}
