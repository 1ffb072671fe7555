//! Tells WebDataset, whose samples are members that share a name, from a folder that was put in a tar.

use std::collections::HashMap;

use shardfeed_manifest::{FileFormat, MediaKind};

use super::tree::{is_visible, plain_name};
use crate::resolve::data_files::is_note;
use crate::resolve::pattern::base_name;

/// So many members of text or of tables, with no other among them, are no media folder's beginning.
const ENOUGH_DATA: usize = 8;
/// A part of a name that is this long is a hash, and no column's name.
const HASH_LEN: usize = 16;

/// The sample and the column that WebDataset would take a name for. `blues.00001.wav` has a number, and the column `wav`.
fn key_and_column(name: &str) -> Option<(&str, Vec<&str>)> {
    let (stem, rest) = base_name(name).split_once('.')?;
    let is_serial = |part: &&str| part.len() >= HASH_LEN || part.bytes().all(|byte| byte.is_ascii_digit());
    let column = rest.split('.').filter(|part| !is_serial(part)).collect();
    Some((&name[..name.len() - base_name(name).len() + stem.len()], column))
}

/// Whether most of the `media` share their name with another of `all` the members.
pub(super) fn is_webdataset<'a>(all: impl Iterator<Item = &'a str>, media: &[&str]) -> bool {
    let mut samples = HashMap::<&str, (Vec<&str>, bool)>::new();
    for (key, column) in all.filter_map(key_and_column) {
        let (first, has_several) = samples.entry(key).or_insert_with(|| (column.clone(), false));
        *has_several |= !first.join(".").eq_ignore_ascii_case(&column.join("."));
    }
    let is_paired = |name: &&&str| key_and_column(name).is_some_and(|(key, _)| samples.get(key).is_some_and(|it| it.1));
    2 * media.iter().filter(is_paired).count() > media.len()
}

/// Whether a tar's first members show that it is WebDataset, so that the rest need not be seen.
pub(super) fn begins_as_webdataset(first: &[String]) -> bool {
    let names: Vec<String> = first.iter().filter_map(|name| plain_name(name)).collect();
    let names: Vec<&str> = names
        .iter()
        .map(String::as_str)
        .filter(|name| is_visible(name) && !is_note(name))
        .collect();
    let is_data = |name: &&str| FileFormat::from_name(name).is_some();
    let media: Vec<&str> = names
        .iter()
        .copied()
        .filter(|name| MediaKind::of(name) != MediaKind::Other)
        .collect();
    let judged = if media.is_empty() { &names } else { &media };
    is_webdataset(names.iter().copied(), judged) || names.len() >= ENOUGH_DATA && names.iter().all(is_data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_share_a_name_are_webdataset_unless_a_number_parts_them() {
        for (names, expected) in [
            (["n1/a.jpg", "n1/a.cls", "n2/b.jpg"], false),
            (["n1/a.jpg", "n1/a.cls", "n1/a.json"], true),
            (["s1/v.left.jpg", "s1/v.right.jpg", "s2/v.left.jpg"], true),
            (
                ["g/blues/blues.00000.wav", "g/blues/blues.00001.wav", "g/bextract.mf"],
                false,
            ),
            (["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"], false),
        ] {
            assert_eq!(begins_as_webdataset(&names.map(str::to_owned)), expected, "{names:?}");
        }
    }
}
