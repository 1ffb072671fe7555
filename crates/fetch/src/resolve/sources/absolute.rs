//! A source's name, as other processes can use it.

use std::path::{Component, Path, PathBuf};

use super::presets::Preset;
use crate::urls::{ICEBERG, split_scheme};

/// Makes a local path or glob absolute, so that it means the same to another process. Presets and URLs stay.
pub fn absolute_source(source: &str) -> String {
    if let Some(metadata) = source.strip_prefix(ICEBERG) {
        return format!("{ICEBERG}{}", absolute_source(metadata));
    }
    if split_scheme(source).is_some() || Preset::named(source).is_some() {
        return source.to_owned();
    }
    let home = source
        .strip_prefix("~/")
        .filter(|_| !Path::new("~").exists())
        .zip(std::env::home_dir());
    let path = home.map_or_else(|| PathBuf::from(source), |(rest, home)| home.join(rest));
    let Ok(path) = std::path::absolute(path) else {
        return source.to_owned();
    };
    let mut plain = PathBuf::new();
    for part in path.components() {
        // After a link, `..` does not lead back.
        if !(part == Component::ParentDir && plain.is_dir() && !plain.is_symlink() && plain.pop()) {
            plain.push(part);
        }
    }
    plain
        .into_os_string()
        .into_string()
        .unwrap_or_else(|_| source.to_owned())
}
