//! JSON: one object a line, objects that span lines, or one array of rows.

mod frames;
mod node;
mod rows;

use shardfeed_error::Result;

use self::frames::Framer;
use self::rows::{Fault, RowBuilder, Shape, try_row};
use crate::charset::{BOM, as_text};
use crate::chunks::{Chunk, Chunker};
use crate::job::{Job, Part};
use crate::stream::Stream;

pub(crate) fn read(job: &Job, stream: Stream) -> Result<Part> {
    let mut stream = as_text(stream)?;
    let head = stream.head()?.trim_ascii_start();
    let (mut framer, shape) = match head.split_first() {
        Some((b'[', items)) => (Some(Framer::array()), Shape::of_first_item(items.trim_ascii_start())),
        _ => (spans_lines(head).then(Framer::objects), Shape::Objects),
    };
    let mut chunks = Chunker::new(stream);
    let next = || {
        let (chunk, frames) = match &mut framer {
            Some(framer) => framer.next(job, &mut chunks)?.unzip(),
            None => (chunks.next_lines()?, None),
        };
        let size = chunk.as_ref().map_or(0, |chunk| chunk.bytes.len());
        Ok(chunk.map(|chunk| ((chunk, frames), size)))
    };
    job.run(next, |(chunk, frames)| match frames {
        Some(frames) => {
            let framed = || frames.iter().map(|frame| (frame.line, &chunk.bytes[frame.bytes.clone()]));
            store(job, shape, &chunk, framed)
        }
        None => store(job, shape, &chunk, || lines(&chunk)),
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

/// `texts` gives each row's line and bytes.
fn store<'a, T>(job: &Job, shape: Shape, chunk: &Chunk, texts: impl Fn() -> T) -> Result<Part>
where
    T: Iterator<Item = (u64, &'a [u8])>,
{
    let mut rows = RowBuilder::new(job, shape, chunk.bytes.len());
    let mut skipped = 0;
    if texts().any(|(line, text)| rows.push(line, text).is_err()) {
        // A bad row leaves its values and types behind, so start afresh and try each row apart first.
        rows = RowBuilder::new(job, shape, chunk.bytes.len());
        for (line, text) in texts() {
            job.cancel.check()?;
            match try_row(job, shape, line, text) {
                Ok(text) => rows.push(line, &text).map_err(|fault| fault.into_error(job, line, &text))?,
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
