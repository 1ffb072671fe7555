//! Tells a file's format by its first bytes, and by its name where those leave it open.

use shardfeed_error::{Error, Result};
use shardfeed_manifest::FileFormat;

use crate::formats::reader;
use crate::stream::BOM;
use crate::stream::Stream;

/// `None` where nothing tells. What is plainly not data is refused.
pub(crate) fn format(name: &str, forced: Option<FileFormat>, stream: &mut Stream) -> Result<Option<FileFormat>> {
    let head = stream.head()?;
    let named = FileFormat::from_name(name);
    let text = head.strip_prefix(BOM).unwrap_or(head).trim_ascii_start();
    let opens = |start: &str| {
        text.get(..start.len())
            .is_some_and(|text| text.eq_ignore_ascii_case(start.as_bytes()))
    };
    if opens("version https://git-lfs.github.com/spec/") {
        return Err(
            Error::unreadable(format!("`{name}` is a Git LFS pointer, not the data"))
                .with_hint("run `git lfs pull` in the repository, or name the dataset as hf://datasets/ORG/NAME"),
        );
    }
    if head.starts_with(b"MMIDIDX\0\0") {
        return Err(
            Error::unreadable(format!("`{name}` is a Megatron index, among files of another kind"))
                .with_hint("name its .bin by itself, or give --file-format megatron"),
        );
    }
    if name.ends_with(".toml") && forced.is_none() && !opens("{") {
        return Err(
            Error::unreadable(format!("`{name}` is not data, and does not say that it is a mix file"))
                .with_hint("begin it with the line kind = \"shardfeed-mix\", and name it as the only source"),
        );
    }
    let is_data = named.is_some() || shardfeed_manifest::is_compressed_name(name);
    if forced != Some(FileFormat::Text) && (is_data || forced.is_some()) && (opens("<!doctype html") || opens("<html"))
    {
        return Err(Error::unreadable(format!("`{name}` is an HTML page, not the data"))
            .with_hint("a login page or a proxy's error may have been saved in its place; check the address"));
    }
    let binary = FileFormat::all().find(|format| reader(*format).sniff(head));
    let is_json = opens("{") || opens("[");
    let is_named_numpy = forced.or_else(|| FileFormat::from_any_name(name)) == Some(FileFormat::Numpy);
    if is_named_numpy && (forced.is_some() || binary.is_none() && !is_json) {
        return Ok(Some(FileFormat::Numpy));
    }
    if let Some(archive) = archive(head).filter(|_| named.or(forced).is_some()) {
        return Err(Error::unreadable(format!("`{name}` is a {archive}")).with_hint("unpack it, or export its data"));
    }
    Ok(forced.or(binary).or(match named {
        Some(FileFormat::Text) => named,
        Some(FileFormat::Csv | FileFormat::Tsv) if !opens("{\"") && !opens("[{") => named,
        _ if is_json => Some(FileFormat::Json),
        None if head.is_empty() => Some(FileFormat::Text),
        _ => named,
    }))
}

fn archive(head: &[u8]) -> Option<&'static str> {
    match head {
        [b'P', b'K', 3, 4, ..] => Some("zip archive or a spreadsheet"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Some("spreadsheet or another Office file"),
        _ => None,
    }
}

pub(crate) fn unknown(name: &str) -> Error {
    Error::unreadable(format!(
        "the format of `{name}` is not known from its name or its content"
    ))
    .with_hint(
        "say it with --file-format, or leave the file out with a glob; for images, name their local folder; \
         for bare token ids, give --token-dtype",
    )
}
