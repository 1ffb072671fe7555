//! Goes through a tar archive for a listing, with the limits that decoding has.

use std::io::Read;
use std::sync::atomic::AtomicU64;

use shardfeed_error::{Cancel, Result};

use crate::formats::tar;
use crate::meter::Meter;
use crate::stream::Stream;

/// Tells `visit` each member's name, with its offset and size if it is a plain file.
pub fn list_tar(
    name: &str,
    input: &mut dyn Read,
    visit: &mut dyn FnMut(String, Option<(u64, u64)>) -> Result<()>,
    cancel: &Cancel,
) -> Result<()> {
    let progress = AtomicU64::new(0);
    let meter = Meter::new(name, &progress, cancel);
    tar::read(Stream::open(input, &meter)?, |mut archive| {
        while let Some(member) = archive.next()? {
            visit(member.name, member.is_file.then_some((member.offset, member.size)))?;
        }
        Ok(())
    })
}

/// Hands `take` the file's bytes in order, decompressed.
pub fn decompress(
    name: &str,
    input: &mut dyn Read,
    take: &mut dyn FnMut(&[u8]) -> Result<()>,
    cancel: &Cancel,
) -> Result<()> {
    let progress = AtomicU64::new(0);
    let meter = Meter::new(name, &progress, cancel);
    let mut stream = Stream::open(input, &meter)?;
    let mut bytes = Vec::new();
    while stream.append(&mut bytes, crate::limits::BLOCK_BYTES)? > 0 {
        take(&bytes)?;
        bytes.clear();
    }
    Ok(())
}
