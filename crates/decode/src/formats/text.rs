//! Plain text in the column `text`: a row for each line, blank ones included, or for each paragraph, or for the file.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{ArrayBuilder, StringBuilder};
use memchr::memmem;
use shardfeed_error::Result;
use shardfeed_manifest::{Column, Place, SampleBy};

use super::charset::Charset;
use super::chunks::{Chunk, Chunker};
use super::format::Format;
use crate::job::Job;
use crate::rows::{Part, Rows, Skipped};
use crate::shard_file::ShardFile;
use crate::stream::Stream;

const COLUMN: &str = "text";

pub(super) struct Text;

impl Format for Text {
    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        read(job, data.stream)
    }
}

fn read(job: &Job, stream: Stream) -> Result<Part> {
    job.require_text([COLUMN].into_iter())?;
    let reading = &job.recipe.reading;
    let by = reading.sample_by.unwrap_or(SampleBy::Line);
    if by != SampleBy::Line || reading.keep_linebreaks == Some(true) || reading.skip_lines > Some(0) {
        job.findings.revise();
    }
    let text = job.as_text(stream)?;
    let mut chunks = if by == SampleBy::Line {
        Chunker::of_lines(job, text)
    } else {
        Chunker::new(text)
    };
    let mut charset = Charset::default();
    let next = || {
        let chunk = match by {
            SampleBy::Line => chunks.next_lines()?,
            SampleBy::Paragraph => chunks.next(|bytes, _| Ok(whole_paragraphs(bytes)))?,
            SampleBy::Document => chunks.next(|_, _| Ok(0))?,
        };
        Ok(chunk.map(|chunk| {
            let charset = charset.learn_for(job, &chunk.bytes);
            let size = chunk.bytes.len();
            ((chunk, charset), size)
        }))
    };
    let mut part = job.run(next, |(chunk, charset)| {
        let part = job.store(parse(job, &chunk, charset, by)?)?;
        Ok(part.after(chunk.skipped_before))
    })?;
    chunks.count_skipped(&mut part);
    Ok(part)
}

/// Up to the line ends before the last blank line. They stay together, for they are split in pairs.
fn whole_paragraphs(bytes: &[u8]) -> usize {
    let blank = memmem::rfind(bytes, b"\n\n")
        .max(memmem::rfind(bytes, b"\n\r\n"))
        .unwrap_or(0);
    bytes[..blank]
        .iter()
        .rposition(|byte| !matches!(byte, b'\r' | b'\n'))
        .map_or(0, |at| at + 1)
}

fn parse(job: &Job, chunk: &Chunk, charset: Charset, by: SampleBy) -> Result<Rows> {
    let reading = &job.recipe.reading;
    let keeps_breaks = by != SampleBy::Line || reading.keep_linebreaks == Some(true);
    let open_line = (!chunk.bytes.ends_with(b"\n") && keeps_breaks)
        .then(|| chunk.lines().last())
        .flatten();
    let mut rows = StringBuilder::with_capacity(1024, chunk.bytes.len());
    let mut joined = String::new();
    let mut skipped = Skipped::default();
    for (number, line) in chunk.lines().filter(|(number, _)| Some(*number) > reading.skip_lines) {
        let mut line = match charset.decode(line) {
            Ok(line) => line,
            Err(cause) if by == SampleBy::Line => {
                job.bad_line(number, cause)?;
                skipped.add(rows.len());
                continue;
            }
            Err(cause) => return Err(job.error_at(number, cause).with_hint("fix the line")),
        };
        if keeps_breaks && open_line.is_none_or(|(last, _)| last != number) {
            line = Cow::Owned(line.into_owned() + "\n");
        }
        if by == SampleBy::Line {
            rows.append_value(line)
        } else {
            joined += &line
        }
    }
    match by {
        SampleBy::Line => {}
        SampleBy::Paragraph => rows.extend(joined.split("\n\n").filter(|text| !text.is_empty()).map(Some)),
        SampleBy::Document => rows.append_value(joined),
    }
    let mut column = Column::new(COLUMN, "string");
    let len = rows.len();
    column.evidence.first = Place::line(chunk.line);
    let columns = job.wants(COLUMN).then(|| (column, Arc::new(rows.finish()) as ArrayRef));
    Rows::new(columns.into_iter().collect(), len, &skipped).map_err(|cause| job.unfit(cause))
}
