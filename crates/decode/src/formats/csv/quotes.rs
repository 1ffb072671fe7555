//! Whether the quotes of a TSV file mean anything. Its first one may come anywhere, so all of the file has a say.

use shardfeed_error::Result;

use super::records::{Dialect, Flaw, Syntax};
use crate::formats::chunks::Chunker;
use crate::job::Job;
use crate::shard_file::Seekable;

pub(super) fn settle(job: &Job, file: &Seekable, dialect: &mut Dialect) -> Result<()> {
    if let Some(quote) = dialect.syntax.quote {
        let mut tally = Tally::default();
        let mut chunks = Chunker::of_lines(job, job.as_text(file.stream()?)?);
        while let Some(chunk) = chunks.next_lines()? {
            if tally.open.is_some() || memchr::memchr(quote, &chunk.bytes).is_some() {
                let rows = chunk.lines().filter(|(number, _)| *number >= dialect.first_line);
                rows.for_each(|(_, line)| tally.add(line, quote, dialect));
            }
        }
        tally.bad_if_quoted += tally.open.map_or(0, |open| open.lines);
        if tally.says_plain(dialect.names.len()) {
            dialect.syntax.quote = None;
        } else if tally.has_quoted_cells && !tally.needs_quotes {
            job.findings
                .guess("the quotes around its cells are taken off; --quoting settles it");
        }
    }
    if dialect.syntax.quote.is_none() {
        job.findings
            .guess("its quotes are taken for plain text; --quoting settles it");
    }
    Ok(())
}

/// A record whose quoted cell goes on past a line.
#[derive(Clone, Copy, Default)]
struct Open {
    lines: u64,
    cells: usize,
    is_flawed: bool,
}

/// Of the lines that the two readings could differ in.
#[derive(Default)]
struct Tally {
    bad_if_plain: u64,
    bad_if_quoted: u64,
    joins_lines: bool,
    has_quoted_cells: bool,
    /// A cell holds a quote and is not quoted, which no writer that quotes would do.
    has_bare_quotes: bool,
    needs_quotes: bool,
    open: Option<Open>,
}

impl Tally {
    fn add(&mut self, line: &[u8], quote: u8, dialect: &Dialect) {
        if self.open.is_none() && !line.contains(&quote) {
            return;
        }
        let (syntax, width): (Syntax, usize) = (dialect.syntax, dialect.names.len());
        let plain_cells = memchr::memchr_iter(syntax.delimiter, line).count() + 1;
        self.bad_if_plain += u64::from(plain_cells != width && !line.is_empty());

        let reopened = self.open.map(|_| [&[quote], line].concat());
        let mut so_far = self.open.take().unwrap_or_default();
        let record = syntax.record(reopened.as_deref().unwrap_or(line), |cell| {
            so_far.cells += 1;
            self.has_quoted_cells |= cell.is_quoted();
            self.has_bare_quotes |= !cell.is_quoted() && cell.bytes.contains(&quote);
            self.needs_quotes |= cell.is_quoted() && memchr::memchr2(quote, syntax.delimiter, cell.bytes).is_some();
        });
        so_far.lines += 1;
        so_far.is_flawed |= record.flaw == Some(Flaw::TextAfterQuote);
        if record.flaw == Some(Flaw::OpenQuote) {
            self.open = Some(so_far);
        } else if so_far.is_flawed || so_far.cells != width {
            self.bad_if_quoted += so_far.lines;
        } else if so_far.lines > 1 {
            self.joins_lines = true;
            self.needs_quotes = true;
        }
    }

    fn says_plain(&self, width: usize) -> bool {
        // Any line fits a single column, so there its fitting says nothing.
        let is_doubtful = self.joins_lines && width > 1 || self.has_bare_quotes && self.has_quoted_cells;
        self.bad_if_plain < self.bad_if_quoted || self.bad_if_plain == self.bad_if_quoted && is_doubtful
    }
}
