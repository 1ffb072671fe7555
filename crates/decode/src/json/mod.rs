//! JSON: one object a line, objects that span lines, or one array of rows.

mod frames;
mod node;
mod rows;

use shardfeed_error::Result;

use self::frames::{Frame, Framer};
use self::rows::{Fault, RowBuilder, Shape};
use crate::charset::{BOM, as_text};
use crate::chunks::{Chunk, Chunker};
use crate::job::{Job, Part};
use crate::stream::Stream;

pub(crate) fn read(job: &Job, stream: Stream) -> Result<Part> {
    let mut stream = as_text(stream)?;
    let head = stream.head()?.trim_ascii_start();
    let (framer, shape) = match head.split_first() {
        Some((b'[', items)) => (Some(Framer::array()), Shape::of_first_item(items.trim_ascii_start())),
        _ => (spans_lines(head).then(Framer::objects), Shape::Objects),
    };
    let mut chunks = Chunker::new(stream);
    let Some(mut framer) = framer else {
        let next =
            || Ok(chunks.next_lines()?.map(|chunk| (chunk.bytes.len(), chunk)).map(|(size, chunk)| (chunk, size)));
        return job.run(next, |chunk| store(job, shape, &chunk, &|| Box::new(lines(&chunk))));
    };
    let next = || {
        Ok(framer
            .next(job, &mut chunks)?
            .map(|framed| (framed.0.bytes.len(), framed))
            .map(|(size, framed)| (framed, size)))
    };
    job.run(next, |(chunk, frames): (Chunk, Vec<Frame>)| {
        store(job, shape, &chunk, &|| {
            Box::new(frames.iter().map(|frame| (frame.line, &chunk.bytes[frame.bytes.clone()])))
        })
    })
}

/// Whether the first object goes on past its line, as opposed to being one broken line among whole ones.
fn spans_lines(head: &[u8]) -> bool {
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    match (lines.next(), lines.next()) {
        (Some(first @ [b'{', .., b'{' | b'[' | b',' | b':'] | first @ b"{"), Some(second)) => {
            first.ends_with(b"[") || !second.starts_with(b"{")
        }
        _ => false,
    }
}

fn lines(chunk: &Chunk) -> impl Iterator<Item = (u64, &[u8])> {
    // Files that were joined end to end each bring their byte-order mark.
    let lines = chunk.lines().map(|(number, line)| (number, line.strip_prefix(BOM).unwrap_or(line)));
    lines.filter(|(_, line)| !line.trim_ascii_start().is_empty())
}

/// Each row's line and bytes.
type RowTexts<'a> = Box<dyn Iterator<Item = (u64, &'a [u8])> + 'a>;

fn store<'a>(job: &Job, shape: Shape, chunk: &Chunk, texts: &dyn Fn() -> RowTexts<'a>) -> Result<Part> {
    let mut rows = RowBuilder::new(job, shape, chunk.bytes.len());
    let mut skipped = 0;
    if texts().any(|(line, text)| rows.push(line, text).is_err()) {
        // A bad row leaves its values and types behind, so start afresh and try each row apart first.
        rows = RowBuilder::new(job, shape, chunk.bytes.len());
        for (line, text) in texts() {
            job.cancel.check()?;
            match RowBuilder::new(job, shape, 0).push(line, text) {
                Ok(()) => rows.push(line, text).map_err(|fault| fault.into_error(job, line, text))?,
                Err(Fault::NoText) if job.recipe.skips_bad_rows() => skipped += 1,
                Err(fault @ Fault::NoText) => return Err(fault.into_error(job, line, text)),
                Err(fault) => {
                    let (line, cause) = fault.explain(line, text);
                    job.bad_line(line, cause, &mut skipped)?;
                }
            }
        }
    }
    job.store(rows.finish(skipped)?)
}
