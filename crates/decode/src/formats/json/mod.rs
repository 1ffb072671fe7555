//! JSON: one object a line, objects that span lines, or one array of rows.

mod fault;
mod frames;
mod node;
mod rows;

use shardfeed_error::Result;
use shardfeed_manifest::Column;
use shardfeed_manifest::Counts;

use self::fault::Fault;
use self::frames::{Framer, value_len};
use self::rows::{RowBuilder, Shape, try_row};
use super::format::Format;
use crate::formats::chunks::{Chunk, Chunker};
use crate::job::Job;
use crate::rows::{Part, Rows, Skipped};
use crate::shard_file::ShardFile;
use crate::stream::BOM;
use crate::stream::Stream;

pub(super) struct Json;

impl Format for Json {
    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        read(job, data.stream)
    }

    fn may_be_revised(&self, counts: &Counts) -> bool {
        counts.skipped_rows > Some(0)
    }
}

fn read(job: &Job, stream: Stream) -> Result<Part> {
    let mut stream = job.as_text(stream)?;
    let head = stream.head()?.trim_ascii_start();
    let mut framer = match (&job.recipe.reading.field, head.first()) {
        (Some(field), _) => {
            job.findings.revise();
            Some(Framer::field(field))
        }
        (None, Some(b'[')) => Some(Framer::array()),
        _ if spans_lines(head) => Some(Framer::objects()),
        _ if !job.shard.by_first_rules && has_items_on_lines(head) => {
            job.findings.revise();
            Some(Framer::objects())
        }
        _ => None,
    };
    let mut chunks = if framer.is_some() {
        Chunker::new(stream)
    } else {
        Chunker::of_lines(job, stream)
    };
    let mut shape = framer
        .as_ref()
        .is_none_or(Framer::is_of_objects)
        .then_some(Shape::Objects);
    let next = || {
        let (chunk, frames) = match &mut framer {
            Some(framer) => framer.next(job, &mut chunks)?.unzip(),
            None => (chunks.next_lines()?, None),
        };
        let Some(chunk) = chunk else { return Ok(None) };
        let first = frames.iter().flatten().next();
        shape = shape.or(first.map(|frame| Shape::of_first_item(&chunk.bytes[frame.bytes.clone()])));
        let size = chunk.bytes.len();
        Ok(Some(((chunk, frames, shape.unwrap_or(Shape::Objects)), size)))
    };
    let mut part = job.run(next, |(chunk, frames, shape)| match frames {
        Some(frames) => {
            let framed = || {
                frames
                    .iter()
                    .map(|frame| (frame.line, &chunk.bytes[frame.bytes.clone()]))
            };
            store(job, shape, &chunk, framed)
        }
        None => store(job, shape, &chunk, || lines(&chunk)),
    })?;
    chunks.count_skipped(&mut part);
    let is_table = |column: &&Column| column.kind == "list" && column.fields[0].kind == "struct";
    let table = part
        .schema
        .iter()
        .find(is_table)
        .filter(|_| part.rows == 1 && job.recipe.reading.field.is_none());
    if let Some(Column { name, .. }) = table {
        job.findings.guess(format!(
            "it is one row; if the rows are the items of `{name:.100}`, say so with --field"
        ));
    }
    Ok(part)
}

/// Whether the first object holds a list whose items have a line each, and so look like JSON Lines themselves.
fn has_items_on_lines(head: &[u8]) -> bool {
    let mut lines = head
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    let (Some(first @ [b'{', ..]), Some(second)) = (lines.next(), lines.next()) else {
        return false;
    };
    // The object may end beyond the head. Then the commas between its items tell.
    let goes_on = first.ends_with(b",") && second.ends_with(b",") || second.starts_with(b",");
    value_len(first).is_none() && (goes_on || jiter::Jiter::new(head).with_allow_inf_nan().next_skip().is_ok())
}

/// Whether the first object goes on past its line, as opposed to being one broken line among whole ones.
fn spans_lines(head: &[u8]) -> bool {
    let mut lines = head
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii_end)
        .filter(|line| !line.is_empty());
    match (lines.next(), lines.next()) {
        (Some(first @ [b'{', .., b'{' | b'[' | b',' | b':'] | first @ b"{"), Some(second)) => {
            first.ends_with(b"[") || !second.starts_with(b"{")
        }
        _ => false,
    }
}

fn lines(chunk: &Chunk) -> impl Iterator<Item = (u64, &[u8])> {
    // Files that were joined end to end each bring their byte-order mark.
    let lines = chunk
        .lines()
        .map(|(number, line)| (number, line.strip_prefix(BOM).unwrap_or(line)));
    lines.filter(|(_, line)| !line.trim_ascii_start().is_empty())
}

/// `texts` gives each row's line and bytes.
fn store<'a, T>(job: &Job, shape: Shape, chunk: &Chunk, texts: impl Fn() -> T) -> Result<Part>
where
    T: Iterator<Item = (u64, &'a [u8])>,
{
    let builder = || RowBuilder::new(job, shape, chunk.bytes.len());
    let mut all = builder();
    let mut rows = if texts().all(|(line, text)| all.push(line, text).is_ok()) {
        all.finish(&Skipped::default())?
    } else {
        // A bad row leaves its values and types behind, so start afresh.
        drop(all);
        good_rows(job, shape, builder(), texts())?
    };
    let clashing = rows
        .schema
        .iter()
        .filter(|column| job.chooses_by(&column.name) && column.describe_clash().is_some());
    let clashing: Vec<String> = clashing.map(|column| column.name.clone()).collect();
    if !clashing.is_empty() {
        let written = good_rows(job, shape, builder().keeping_as_written(&clashing), texts())?.batch;
        let beside = |name: &String| Some((name.clone(), written.column_by_name(name)?.clone()));
        rows.as_written = clashing.iter().filter_map(beside).collect();
    }
    Ok(job.store(rows)?.after(chunk.skipped_before))
}

/// Tries each row apart first.
fn good_rows<'a>(
    job: &Job,
    shape: Shape,
    mut rows: RowBuilder,
    texts: impl Iterator<Item = (u64, &'a [u8])>,
) -> Result<Rows> {
    let mut skipped = Skipped::default();
    for (line, text) in texts {
        job.cancel.check()?;
        match try_row(job, shape, line, text) {
            Ok(text) => rows
                .push(line, &text)
                .map_err(|fault| fault.into_error(job, line, &text))?,
            Err(Fault::NoText(_)) if job.recipe.skips_bad_rows() => skipped.add(rows.len()),
            Err(fault @ Fault::NoText(_)) => return Err(fault.into_error(job, line, text)),
            Err(fault) => {
                let (line, cause) = fault.explain(line, text);
                job.bad_line(line, cause)?;
                skipped.add(rows.len());
            }
        }
    }
    rows.finish(&skipped)
}
