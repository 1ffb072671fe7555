//! Plain text: a row for each line, blank ones included, in the column `text`.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{ArrayBuilder, StringBuilder};
use shardfeed_error::Result;
use shardfeed_manifest::{Column, Place};

use crate::charset::{Charset, as_text};
use crate::chunks::{Chunk, Chunker};
use crate::job::{Job, Part, Rows};
use crate::stream::Stream;

const COLUMN: &str = "text";

pub(crate) fn read(job: &Job, stream: Stream) -> Result<Part> {
    job.require_text([COLUMN].into_iter())?;
    let (mut chunks, mut charset) = (Chunker::new(as_text(stream)?), Charset::default());
    let next = || {
        Ok(chunks.next_lines()?.map(|chunk| {
            let (charset, size) = (charset.learn(&chunk.bytes), chunk.bytes.len());
            ((chunk, charset), size)
        }))
    };
    job.run(next, |(chunk, charset)| job.store(parse(job, &chunk, charset)?))
}

fn parse(job: &Job, chunk: &Chunk, charset: Charset) -> Result<Rows> {
    let (mut lines, mut skipped) = (StringBuilder::with_capacity(1024, chunk.bytes.len()), 0);
    for (number, line) in chunk.lines() {
        match charset.decode(line) {
            Ok(line) => lines.append_value(line),
            Err(cause) => job.bad_line(number, cause, &mut skipped)?,
        }
    }
    let (mut column, len) = (Column::new(COLUMN, "string"), lines.len());
    column.evidence.first = Place::line(chunk.line);
    let columns = job.wants(COLUMN).then(|| (column, Arc::new(lines.finish()) as ArrayRef));
    Rows::new(columns.into_iter().collect(), len, skipped).map_err(|cause| job.unfit(cause))
}
