//! Settles a CSV file's delimiter, quoting and header: by the options, and else by its first records.

use std::cmp::Reverse;
use std::collections::HashSet;

use shardfeed_error::Result;
use shardfeed_manifest::{Quoting, Reading};

use super::quotes;
use super::records::{Dialect, Syntax};
use super::sample::{ALL, Sample, Sampled};
use crate::cells::is_number;
use crate::formats::charset::Charset;
use crate::formats::chunks::{Chunk, after_lines};
use crate::job::Job;
use crate::limits::MAX_KEYS;
use crate::shard_file::Seekable;

/// Of equals the last wins. Commas also occur in numbers and prose, so they say the least.
const DELIMITERS: [u8; 4] = *b"|,;\t";

/// `None` for a file with no records. `head` starts the file.
pub(super) fn settle(job: &Job, file: &Seekable, head: &Chunk, usual: u8) -> Result<Option<Dialect>> {
    let first = Sniffer {
        job,
        head,
        usual,
        given: &Reading::default(),
    }
    .by_first_rules();
    if job.shard.by_first_rules {
        return first;
    }
    let given = &job.recipe.reading;
    let mut dialect = Sniffer {
        job,
        head,
        usual,
        given,
    }
    .by_todays_rules()?;
    if let Some(dialect) = dialect
        .as_mut()
        .filter(|it| given.quoting.is_none() && it.syntax.delimiter == b'\t')
    {
        quotes::settle(job, file, dialect)?;
    }
    if !first.is_ok_and(|first| first == dialect) {
        job.findings.revise();
    }
    Ok(dialect)
}

struct Sniffer<'a> {
    job: &'a Job<'a>,
    head: &'a Chunk,
    /// The delimiter that the file's name suggests.
    usual: u8,
    given: &'a Reading,
}

impl<'a> Sniffer<'a> {
    fn sample(&self, delimiter: u8) -> Sample<'a> {
        let skipped = self.given.skip_lines.unwrap_or(0);
        let bytes = &self.head.bytes[after_lines(&self.head.bytes, skipped)..];
        let read = |quote| {
            Sample::new(
                Syntax { delimiter, quote },
                bytes,
                skipped.saturating_add(1),
                self.head.is_last,
            )
        };
        let quoted = read(Some(self.given.quote.map_or(b'"', |quote| quote as u8)));
        let is_plain = match self.given.quoting {
            Some(quoting) => quoting == Quoting::None,
            None => delimiter == b'\t' && quoted.records.iter().any(|record| record.flaw.is_some()),
        };
        if is_plain { read(None) } else { quoted }
    }

    /// The sample whose header the most records fit, and that header. With several columns nowhere, it is the usual one.
    fn best(&self, header: impl Fn(&Sample) -> Option<usize>) -> (Sample<'a>, usize) {
        let given = self.given.delimiter.map(|delimiter| delimiter as u8);
        let samples = given
            .map_or(DELIMITERS.to_vec(), |given| vec![given])
            .into_iter()
            .map(|it| self.sample(it));
        let headed = samples.filter_map(|sample| header(&sample).map(|at| (sample, at)));
        let best = headed.max_by_key(|(sample, at)| {
            let is_usual_tab = sample.syntax.delimiter == self.usual && self.usual == b'\t';
            (
                sample.agreement(*at),
                Reverse(*at),
                is_usual_tab,
                sample.records[*at].used(),
            )
        });
        best.unwrap_or_else(|| (self.sample(given.unwrap_or(self.usual)), 0))
    }

    fn by_first_rules(&self) -> Result<Option<Dialect>> {
        let (sample, at) = self.best(|sample| sample.header_below_titles());
        self.headed(&sample, at)
    }

    fn by_todays_rules(&self) -> Result<Option<Dialect>> {
        let (sample, at) = match (&self.given.column_names, self.given.skip_lines) {
            (Some(names), _) if !names.is_empty() => self.best(|sample| {
                sample
                    .first_as_header()
                    .filter(|_| sample.records[0].used() == names.len())
            }),
            (None, None) => self.guess(),
            _ => self.best(|sample| sample.first_as_header()),
        };
        let Some(first) = sample.records.get(at) else {
            return match self.given.skip_lines.filter(|_| !self.head.is_last) {
                Some(lines) => Err(self
                    .job
                    .error_at(lines, "--skip-lines must end within the first megabyte")),
                None => Ok(None),
            };
        };
        let delimiter = sample.syntax.delimiter;
        if self.given.delimiter.is_none() && delimiter != self.usual {
            let shown = delimiter.escape_ascii();
            self.job.findings.guess(format!(
                "the delimiter is taken to be `{shown}`; --delimiter settles it"
            ));
        }
        let Some(names) = &self.given.column_names else {
            return self.headed(&sample, at);
        };
        let numbers = || {
            (0..first.cells.len().min(MAX_KEYS))
                .map(|number| number.to_string())
                .collect()
        };
        let names = if names.is_empty() { numbers() } else { names.clone() };
        if first
            .cells
            .iter()
            .map(|cell| cell.bytes)
            .eq(names.iter().map(String::as_bytes))
        {
            self.job
                .findings
                .guess("the first row repeats --column-names, and is kept; --skip-lines 1 leaves it out");
        }
        Ok(Some(Dialect {
            syntax: sample.syntax,
            names,
            first_line: first.line,
        }))
    }

    /// Finds the header, and says so unless it plainly is the first line.
    fn guess(&self) -> (Sample<'a>, usize) {
        let tell = |text: String| self.job.findings.guess(text);
        let (sample, at) = self.best(|sample| sample.header_below_notes());
        let Some(header) = sample.records.get(at) else {
            return (sample, at);
        };
        let line = header.line;
        if at > 0 && self.given.delimiter.is_none() && !sample.has_title_above(at) {
            let plain = self.sample(self.usual);
            if plain.records[0].cells.len() == 1 && plain.agreement(0) == ALL {
                let delimiter = sample.syntax.delimiter.escape_ascii();
                tell(format!(
                    "it is read as one column, though its rows hold `{delimiter}`; --delimiter settles it, with \
                     --skip-lines {} if the header is on line {line}",
                    line - 1
                ));
                return (plain, 0);
            }
        }
        if at > 0 {
            tell(format!(
                "line {line} is taken for the header, and all above it is left out; --skip-lines settles it"
            ));
        } else if sample.looks_like_a_row(0) && !is_numbered(header) {
            tell(format!(
                "line {line} is taken for the header, though it looks like a row; --column-names says that there is \
                 no header, and --skip-lines {} that this is it",
                line - 1
            ));
        } else if sample.records.len() > 2 && sample.is_all_names(1) && sample.heads_numbers(1) {
            let next = sample.records[1].line;
            tell(format!(
                "line {line} is taken for the header, though line {next} may be; --skip-lines settles it"
            ));
        }
        (sample, at)
    }

    fn headed(&self, sample: &Sample, at: usize) -> Result<Option<Dialect>> {
        let Some(header) = sample.records.get(at) else {
            return Ok(None);
        };
        let names = self.names(header).map_err(|cause| {
            self.job.error_at(header.line, cause).with_hint(
                "name the columns of a file with no header with --column-names, or pass over notes with --skip-lines",
            )
        })?;
        Ok(Some(Dialect {
            syntax: sample.syntax,
            names,
            first_line: header.next_line,
        }))
    }

    fn names(&self, header: &Sampled) -> Result<Vec<String>, String> {
        if let Some(flaw) = header.flaw {
            return Err(flaw.cause().into());
        }
        if header.cells.len() > MAX_KEYS {
            return Err(format!("the header has more columns than the limit of {MAX_KEYS}"));
        }
        let charset = Charset::default().learn(&self.head.bytes);
        let names = header
            .cells
            .iter()
            .map(|cell| Ok(cell.unquote(charset.decode(cell.bytes)?).trim().to_owned()));
        let names = names.collect::<Result<Vec<String>, &str>>()?;
        let is_numbers = names.iter().all(|name| is_number(name.as_bytes()));
        if is_numbers && !is_numbered(header) && self.given.skip_lines.is_none() {
            return Err("the first row holds only numbers, so the file seems to have no header".into());
        }
        let mut seen = HashSet::new();
        match names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => Err(format!(
                "the header names the column `{:.100}` twice",
                name.escape_debug().to_string()
            )),
            None => Ok(names),
        }
    }
}

/// pandas numbers the columns that have no names.
fn is_numbered(header: &Sampled) -> bool {
    header
        .cells
        .iter()
        .enumerate()
        .all(|(at, cell)| cell.bytes.trim_ascii() == at.to_string().as_bytes())
}
