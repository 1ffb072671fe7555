//! CSV and TSV. A first pass settles each column's type, so that `1.50` is still `1.50` if a later cell is text.

mod cells;
mod dialect;
mod records;

use std::borrow::Cow;

use shardfeed_error::Result;
use shardfeed_manifest::{Column, FileFormat};

use self::cells::{Builder, Seen};
use self::dialect::Dialect;
use self::records::is_blank;
use crate::charset::{Charset, as_text};
use crate::chunks::{Chunk, Chunker, count_lines};
use crate::input::Seekable;
use crate::job::{Job, Part, Rows};

pub(crate) fn read(job: &Job, file: &Seekable, format: FileFormat) -> Result<Part> {
    let Some(sample) = Chunker::new(as_text(file.stream()?)?).next_lines()? else { return Ok(Part::default()) };
    let Some(dialect) = dialect::sniff(job, &sample.bytes, sample.is_last, format)? else { return Ok(Part::default()) };
    drop(sample);
    job.require_text(dialect.names.iter().map(String::as_str))?;
    let name =
        |at: usize| Some(dialect.names[at].clone()).filter(|name| !name.is_empty()).unwrap_or(format!("Unnamed: {at}"));
    let wanted: Vec<usize> = (0..dialect.names.len()).filter(|at| job.wants(&name(*at))).collect();
    let table = Table { job, file, dialect: &dialect, wanted };
    let seen = table.survey()?;
    let decimal_commas = dialect.syntax.delimiter == b';' && seen.iter().any(Seen::has_decimal_commas);
    // A delimiter at the end of every line makes no column.
    let is_real = |at: &usize| !dialect.names[*at].is_empty() || !seen[*at].is_empty();
    let columns = table.wanted.iter().map(|at| is_real(at).then(|| seen[*at].column(&name(*at), decimal_commas)));
    let columns: Vec<Option<Column>> = columns.collect();
    job.run(table.chunks()?, |(chunk, charset)| job.store(table.parse(&chunk, charset, &columns)?))
}

struct Table<'a> {
    job: &'a Job<'a>,
    file: &'a Seekable<'a>,
    dialect: &'a Dialect,
    /// Positions in the header.
    wanted: Vec<usize>,
}

type Sized = ((Chunk, Charset), usize);

impl Table<'_> {
    fn chunks(&self) -> Result<impl FnMut() -> Result<Option<Sized>>> {
        let (mut chunks, mut charset) = (Chunker::new(as_text(self.file.stream()?)?), Charset::default());
        Ok(move || {
            Ok(chunks.next(|bytes, _| Ok(self.dialect.syntax.whole_records(bytes)))?.map(|chunk| {
                let (charset, size) = (charset.learn(&chunk.bytes), chunk.bytes.len());
                ((chunk, charset), size)
            }))
        })
    }

    /// What each column of the header holds. Unwanted ones count too, so that a type does not depend on the request.
    fn survey(&self) -> Result<Vec<Seen>> {
        let is_text = |name: &String| self.job.text_column() == Some(name);
        let start = |name| if is_text(name) { Seen::text(self.dialect.first_line) } else { Seen::default() };
        let start: Vec<Seen> = self.dialect.names.iter().map(start).collect();
        let mut all = start.clone();
        if self.wanted.iter().all(|at| is_text(&self.dialect.names[*at])) {
            return Ok(all);
        }
        let survey = |(chunk, charset)| {
            let mut seen = start.clone();
            self.each_row(&chunk, charset, |line, cells, _| {
                seen.iter_mut().zip(cells).for_each(|(seen, cell)| seen.add(cell.bytes, line));
            })?;
            Ok(seen)
        };
        self.job.for_each(self.chunks()?, survey, |seen| {
            all.iter_mut().zip(&seen).for_each(|(all, later)| all.extend(later))
        })?;
        Ok(all)
    }

    fn parse(&self, chunk: &Chunk, charset: Charset, columns: &[Option<Column>]) -> Result<Rows> {
        let mut builders: Vec<Option<Builder>> =
            columns.iter().map(|column| column.as_ref().map(Builder::new)).collect();
        let mut len = 0;
        let skipped = self.each_row(chunk, charset, |_, _, texts| {
            len += 1;
            builders
                .iter_mut()
                .zip(texts)
                .for_each(|(builder, text)| builder.iter_mut().for_each(|builder| builder.push(text)));
        })?;
        let arrays = builders.into_iter().flatten().map(Builder::finish);
        Rows::new(columns.iter().flatten().cloned().zip(arrays).collect(), len, skipped)
            .map_err(|cause| self.job.unfit(cause))
    }

    /// Gives `each` a good row's line, all its cells, and the text of the wanted ones. Returns how many were skipped.
    fn each_row(
        &self,
        chunk: &Chunk,
        charset: Charset,
        mut each: impl FnMut(u64, &[records::Cell], &[Cow<str>]),
    ) -> Result<u64> {
        let width = self.dialect.names.len();
        let named = self.dialect.names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        let (mut rest, mut next_line, mut skipped) = (&chunk.bytes[..], chunk.line, 0);
        let (mut cells, mut texts) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (mut count, mut has_extra) = (0, false);
            cells.clear();
            let record = self.dialect.syntax.record(rest, |cell| {
                count += 1;
                if count <= width { cells.push(cell) } else { has_extra |= !cell.bytes.is_empty() }
            });
            let (bytes, line) = (&rest[..record.len], next_line);
            (rest, next_line) = (&rest[record.len..], line + count_lines(bytes));
            if line < self.dialect.first_line || is_blank(bytes) || count < width && bytes.trim_ascii().is_empty() {
                continue;
            }
            texts.clear();
            let decoded = self.wanted.iter().try_for_each(|at| {
                let text = cells
                    .get(*at)
                    .map_or(Ok("".into()), |cell| charset.decode(cell.bytes).map(|text| cell.unquote(text)));
                text.map(|text| texts.push(text))
            });
            match (record.flaw, decoded) {
                (Some(flaw @ records::Flaw::OpenQuote), _) => {
                    // It swallows every later row, so skipping it would miscount.
                    return Err(self
                        .job
                        .error_at(line, flaw.cause())
                        .with_hint("fix the row, or fetch the file again"));
                }
                (Some(flaw), _) => self.job.bad_line(line, flaw.cause(), &mut skipped)?,
                _ if count < named || has_extra => {
                    let cut = if record.is_closed || has_extra { "" } else { ", so the file seems cut short" };
                    let cause = format_args!("the row has {count} cells and the header has {width}{cut}");
                    self.job.bad_line(line, cause, &mut skipped)?;
                }
                (None, Err(cause)) => self.job.bad_line(line, cause, &mut skipped)?,
                (None, Ok(())) => each(line, &cells, &texts),
            }
        }
        Ok(skipped)
    }
}
