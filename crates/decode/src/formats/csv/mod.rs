//! CSV and TSV. A first pass settles each column's type, so that `1.50` is still `1.50` if a later cell is text.

mod dialect;
mod quotes;
mod records;
mod sample;

use std::borrow::Cow;

use shardfeed_error::Result;
use shardfeed_manifest::Column;
use shardfeed_manifest::Counts;

use self::records::{Dialect, Flaw, is_blank};
use super::format::Format;
use crate::cells::{Builder, Seen};
use crate::formats::charset::Charset;
use crate::formats::chunks::{Chunk, Chunker, after_lines, count_lines};
use crate::job::Job;
use crate::limits::{BLOCK_BYTES, block_scale};
use crate::rows::{Part, Places, Rows, Skipped};
use crate::shard_file::Seekable;
use crate::shard_file::ShardFile;

/// With the delimiter that is usual for its name.
pub(super) struct Delimited(pub u8);

impl Format for Delimited {
    fn read(&self, job: &Job, data: ShardFile, _: Vec<ShardFile>) -> Result<Part> {
        data.read_whole(|file| read(job, file, self.0))
    }

    fn may_be_revised(&self, _: &Counts) -> bool {
        true
    }
}

fn read(job: &Job, file: &Seekable, usual: u8) -> Result<Part> {
    let chunks = || job.as_text(file.stream()?).map(|text| Chunker::of_lines(job, text));
    let Some(head) = chunks()?.next_lines()? else {
        return Ok(Part::default());
    };
    let Some(dialect) = dialect::settle(job, file, &head, usual)? else {
        return Ok(Part::default());
    };
    drop(head);
    job.require_text(dialect.names.iter().map(String::as_str))?;
    let name = |at: usize| {
        Some(dialect.names[at].clone())
            .filter(|name| !name.is_empty())
            .unwrap_or(format!("Unnamed: {at}"))
    };
    let wanted: Vec<usize> = (0..dialect.names.len()).filter(|at| job.wants(&name(*at))).collect();
    let table = Table {
        job,
        dialect: &dialect,
        wanted,
    };
    let seen = table.survey(&mut chunks()?)?;
    let decimal_commas = dialect.syntax.delimiter == b';' && seen.iter().any(Seen::has_decimal_commas);
    // A delimiter at the end of every line makes no column.
    let is_real = |at: &usize| !dialect.names[*at].is_empty() || !seen[*at].is_empty();
    let columns = table
        .wanted
        .iter()
        .map(|at| is_real(at).then(|| seen[*at].column(&name(*at), decimal_commas)));
    let columns: Vec<Option<Column>> = columns.collect();
    let mut chunks = chunks()?;
    let store = |block: Block| {
        let part = job.store(table.parse(&block, &columns)?)?;
        Ok(part.after(block[0].0.skipped_before))
    };
    let mut part = job.run(table.blocks_of(&mut chunks), store)?;
    chunks.count_skipped(&mut part);
    Ok(part)
}

struct Table<'a> {
    job: &'a Job<'a>,
    dialect: &'a Dialect,
    /// Positions in the header.
    wanted: Vec<usize>,
}

/// The chunks that make one block: several, if the table is wide. They stay apart, for in a file of two encodings the
/// cuts decide which rows are bad.
type Block = Vec<(Chunk, Charset)>;

/// How the rows of a block have fared so far.
#[derive(Default)]
struct Tally {
    good: usize,
    skipped: Skipped,
}

impl Table<'_> {
    fn blocks_of(&self, chunks: &mut Chunker) -> impl FnMut() -> Result<Option<(Block, usize)>> {
        let scale = block_scale(self.dialect.names.len());
        let mut chunks = self.records_of(chunks).peekable();
        let follows = |next: &Result<(Chunk, Charset)>| next.as_ref().is_ok_and(|(chunk, _)| chunk.skipped_before == 0);
        let size = |block: &Block| block.iter().map(|(chunk, _)| chunk.bytes.len()).sum::<usize>();
        move || {
            let Some(first) = chunks.next() else { return Ok(None) };
            let mut block = vec![first?];
            while block.len() < scale
                && size(&block) < scale * BLOCK_BYTES
                && let Some(next) = chunks.next_if(follows)
            {
                block.push(next?);
            }
            let size = self.job.counted_size(size(&block), scale);
            Ok(Some((block, size)))
        }
    }

    fn records_of(&self, chunks: &mut Chunker) -> impl Iterator<Item = Result<(Chunk, Charset)>> {
        let mut charset = Charset::default();
        let whole_records = |bytes: &[u8], line| {
            let start = self.rows_start(bytes, line);
            Ok(start
                + self
                    .dialect
                    .syntax
                    .whole_records(&bytes[start..], !self.job.shard.by_first_rules))
        };
        std::iter::from_fn(move || chunks.next(whole_records).transpose()).map(move |chunk| {
            let chunk = chunk?;
            let charset = charset.learn_for(self.job, &chunk.bytes);
            Ok((chunk, charset))
        })
    }

    /// Past the header, if that is among `bytes`, which start on `line`.
    fn rows_start(&self, bytes: &[u8], line: u64) -> usize {
        after_lines(bytes, self.dialect.first_line.saturating_sub(line))
    }

    /// Whether a quoted cell spans lines that would each be a row without it.
    fn may_join_rows(&self, record: &[u8]) -> bool {
        let width = self.dialect.names.len();
        let fits = |line: &[u8]| memchr::memchr_iter(self.dialect.syntax.delimiter, line).count() + 1 == width;
        width > 1 && self.job.recipe.reading.quoting.is_none() && record.split_inclusive(|it| *it == b'\n').all(fits)
    }

    /// What each column of the header holds. Unwanted ones count too, so that a type does not depend on the request.
    fn survey(&self, chunks: &mut Chunker) -> Result<Vec<Seen>> {
        let is_text = |name: &String| self.job.text_column() == Some(name) || self.job.need(name).is_some();
        let start = |name| {
            if is_text(name) {
                Seen::text(self.dialect.first_line)
            } else {
                Seen::default()
            }
        };
        let start: Vec<Seen> = self.dialect.names.iter().map(start).collect();
        let mut all = start.clone();
        if self.wanted.iter().all(|at| is_text(&self.dialect.names[*at])) {
            return Ok(all);
        }
        let survey = |block: Block| {
            let mut seen = start.clone();
            self.each_row(&block, |line, cells, _| {
                seen.iter_mut()
                    .zip(cells)
                    .for_each(|(seen, cell)| seen.add(cell.bytes, line));
            })?;
            Ok(seen)
        };
        self.job.for_each(self.blocks_of(chunks), survey, |seen| {
            all.iter_mut().zip(&seen).for_each(|(all, later)| all.extend(later))
        })?;
        Ok(all)
    }

    fn parse(&self, block: &Block, columns: &[Option<Column>]) -> Result<Rows> {
        let mut builders: Vec<Option<Builder>> =
            columns.iter().map(|column| column.as_ref().map(Builder::new)).collect();
        let mut len = 0;
        let mut lines = Vec::new();
        let names_rows = self.job.names_rows();
        let skipped = self.each_row(block, |line, _, texts| {
            len += 1;
            lines.extend(names_rows.then_some(line));
            builders
                .iter_mut()
                .zip(texts)
                .for_each(|(builder, text)| builder.iter_mut().for_each(|builder| builder.push(text)));
        })?;
        let arrays = builders.into_iter().flatten().map(Builder::finish);
        let rows = Rows::new(columns.iter().flatten().cloned().zip(arrays).collect(), len, &skipped);
        Ok(Rows {
            places: Places::lines(lines),
            ..rows.map_err(|cause| self.job.unfit(cause))?
        })
    }

    /// Gives `each` a good row's line, all its cells, and the text of the wanted ones.
    fn each_row(&self, block: &Block, mut each: impl FnMut(u64, &[records::Cell], &[Cow<str>])) -> Result<Skipped> {
        let mut tally = Tally::default();
        for (chunk, charset) in block {
            self.each_row_of(chunk, *charset, &mut tally, &mut each)?;
        }
        Ok(tally.skipped)
    }

    fn each_row_of(
        &self,
        chunk: &Chunk,
        charset: Charset,
        tally: &mut Tally,
        mut each: impl FnMut(u64, &[records::Cell], &[Cow<str>]),
    ) -> Result<()> {
        let width = self.dialect.names.len();
        let named = self
            .dialect
            .names
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |at| at + 1);
        let mut rest = &chunk.bytes[self.rows_start(&chunk.bytes, chunk.line)..];
        let mut next_line = chunk.line.max(self.dialect.first_line);
        let mut cells = Vec::new();
        let mut texts = Vec::new();
        while !rest.is_empty() {
            let mut count = 0;
            let mut has_extra = false;
            cells.clear();
            let mut record = self.dialect.syntax.record(rest, |cell| {
                count += 1;
                if count <= width {
                    cells.push(cell)
                } else {
                    has_extra |= !cell.bytes.is_empty()
                }
            });
            let is_cut = record.flaw == Some(Flaw::OpenQuote) && chunk.is_last;
            if !is_cut && !self.job.shard.by_first_rules && record.confine(rest) {
                self.job.findings.revise();
            }
            let bytes = &rest[..record.len];
            let line = next_line;
            rest = &rest[record.len..];
            next_line += count_lines(bytes);
            if next_line + u64::from(!record.is_closed) > line + 1 && self.may_join_rows(bytes) {
                let guess = "a quoted cell spans lines that would each fit the header as a row; --quoting settles it";
                self.job.findings.guess(guess);
            }
            if is_blank(bytes) || count < width && bytes.trim_ascii().is_empty() {
                continue;
            }
            texts.clear();
            let decoded = self.wanted.iter().try_for_each(|at| {
                let text = cells.get(*at).map_or(Ok("".into()), |cell| {
                    charset.decode(cell.bytes).map(|text| cell.unquote(text))
                });
                text.map(|text| texts.push(text))
            });
            match (record.flaw, decoded) {
                (Some(flaw @ Flaw::OpenQuote), _) => {
                    // It swallows every later row, so skipping it would miscount.
                    return Err(self.job.error_at(line, flaw.cause()).with_hint(
                        "fix the row or fetch the file again; if quotes are plain text, give --quoting none",
                    ));
                }
                (Some(flaw), _) => self.job.bad_line(line, flaw.cause())?,
                _ if count < named || has_extra => {
                    let cut = if record.is_closed || has_extra {
                        ""
                    } else {
                        ", so the file seems cut short"
                    };
                    let cause = format_args!("the row has {count} cells and the header has {width}{cut}");
                    self.job.bad_line(line, cause)?;
                }
                (None, Err(cause)) => self.job.bad_line(line, cause)?,
                (None, Ok(())) => {
                    each(line, &cells, &texts);
                    tally.good += 1;
                    continue;
                }
            }
            tally.skipped.add(tally.good);
        }
        Ok(())
    }
}
