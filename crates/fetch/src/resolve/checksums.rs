//! Reads what `sha256sum` and `md5sum` print, and gives each file its line.

use std::collections::HashMap;

use shardfeed_error::{Error, Result};
use shardfeed_manifest::Checksum;

use crate::SourceFile;
use crate::place::Place;
use crate::resolve::context::ListContext;
use crate::resolve::memo::{Fresh, Question};
use crate::resolve::pattern::base_name;

const MAX_CHECKSUMS_BYTES: u64 = 256 << 20;

type Lines = Vec<(String, Checksum)>;

impl ListContext<'_> {
    pub(super) fn apply_checksums<'a>(
        &self,
        source: &str,
        files: impl Iterator<Item = &'a mut SourceFile>,
    ) -> Result<()> {
        let place = Place::parse(source)?;
        let lines = match &place {
            Place::Path(path) => {
                let bytes = std::fs::read(path)
                    .map_err(|cause| Error::usage(format!("cannot read --checksums `{place}`: {cause}")))?;
                parse(&bytes).map_err(|error| error.within(format_args!("`{place}`")))?
            }
            _ => self.remembered(
                &Question::new(&place, &["checksums"], Fresh::Briefly),
                async |retries| {
                    self.document(&place, MAX_CHECKSUMS_BYTES, retries, |bytes| parse(&bytes))
                        .await
                },
            )?,
        };
        let mut by_base = HashMap::<&str, Vec<&(String, Checksum)>>::new();
        for line in &lines {
            by_base.entry(base_name(&line.0)).or_default().push(line);
        }
        let mut listed = 0;
        let mut unlisted = Vec::new();
        for file in files {
            let candidates = by_base
                .get(base_name(&file.name))
                .map(Vec::as_slice)
                .unwrap_or_default();
            match line_for(file, candidates).map_err(|error| error.within(format_args!("`{place}`")))? {
                Some(checksum) => {
                    listed += 1;
                    // A preset's size goes with the preset's digest.
                    let is_of_other_bytes = file.checksum.as_ref().is_some_and(|own| own != checksum);
                    file.size = file.size.filter(|_| !is_of_other_bytes);
                    file.checksum = Some(checksum.clone());
                }
                None => unlisted.push(file.name.clone()),
            }
        }
        match unlisted.first() {
            Some(name) if listed == 0 => Err(Error::usage(format!(
                "`{place}` lists none of the files, such as `{name}`"
            ))
            .with_hint("each line is a digest, two spaces and a file's name")),
            Some(name) => {
                tracing::warn!(
                    "`{place}` has no line for {} of the files, such as `{name}`",
                    unlisted.len()
                );
                Ok(())
            }
            None => Ok(()),
        }
    }
}

/// The list may have been made in a folder above or below ours, so the longest path that fits is taken.
fn line_for<'a>(file: &SourceFile, candidates: &[&'a (String, Checksum)]) -> Result<Option<&'a Checksum>> {
    let origin = file.origin.as_ref().map(Place::to_string).unwrap_or_default();
    let ends_with = |long: &str, short: &str| {
        long.strip_suffix(short)
            .is_some_and(|head| head.is_empty() || head.ends_with('/'))
    };
    let fit = |name: &str| match name {
        _ if name == file.name => Some(usize::MAX),
        _ if ends_with(&origin, name) || ends_with(&file.name, name) => Some(name.len()),
        _ => ends_with(name, &file.name).then_some(0),
    };
    let Some(best) = candidates.iter().filter_map(|(name, _)| fit(name)).max() else {
        return Ok(None);
    };
    let mut found: Vec<&Checksum> = candidates
        .iter()
        .filter(|(name, _)| fit(name) == Some(best))
        .map(|line| &line.1)
        .collect();
    if found.iter().any(|checksum| checksum.sha256().is_some()) {
        found.retain(|checksum| checksum.sha256().is_some());
    }
    if found.iter().any(|checksum| *checksum != found[0]) {
        return Err(
            Error::usage(format!("it has different digests for `{}`", file.name)).with_hint("keep only the right line")
        );
    }
    Ok(found.first().copied())
}

fn parse(bytes: &[u8]) -> Result<Lines> {
    let text = decode_text(bytes);
    let lines = text.lines().enumerate().map(|(at, line)| (at + 1, line.trim()));
    let parsed = lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| {
            parse_line(line).ok_or_else(|| {
                Error::usage(format!("line {number} is not a SHA-256 or MD5 digest and a name"))
                    .with_hint("--checksums takes what `sha256sum` or `md5sum` prints")
            })
        });
    parsed.collect()
}

/// PowerShell redirects output as UTF-16.
fn decode_text(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<u16>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// `DIGEST  NAME`, `DIGEST *NAME` or BSD's `SHA256 (NAME) = DIGEST`.
fn parse_line(line: &str) -> Option<(String, Checksum)> {
    let tagged = ["SHA256 (", "MD5 ("]
        .iter()
        .find_map(|tag| line.strip_prefix(tag)?.rsplit_once(") = "));
    let plain = || {
        line.split_once(char::is_whitespace)
            .map(|(digest, name)| (name.trim_start(), digest))
    };
    let (name, digest) = tagged.or_else(plain)?;
    let name = name.strip_prefix('*').unwrap_or(name);
    // A leading backslash says that those in the name are doubled. Without it they come from Windows.
    let (name, digest) = match digest.strip_prefix('\\') {
        Some(digest) => (name.replace("\\\\", "\\"), digest),
        None => (name.replace('\\', "/"), digest),
    };
    Some((name.trim_start_matches("./").to_owned(), Checksum::from_hex(digest)?))
}
