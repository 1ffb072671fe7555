//! Finds a CSV file's delimiter and header from its first records.

use std::collections::HashSet;

use shardfeed_error::Result;
use shardfeed_manifest::FileFormat;

use super::cells::is_number;
use super::records::{Cell, Flaw, Syntax, is_blank};
use crate::charset::Charset;
use crate::chunks::count_lines;
use crate::job::Job;
use crate::limits::MAX_KEYS;

const SAMPLE_RECORDS: usize = 1000;
const MAX_TITLES: usize = 10;

pub(super) struct Dialect {
    pub syntax: Syntax,
    /// Empty where the header leaves a column unnamed.
    pub names: Vec<String>,
    /// The first line after the header.
    pub first_line: u64,
}

struct Sampled<'a> {
    cells: Vec<Cell<'a>>,
    flaw: Option<Flaw>,
    line: u64,
    next_line: u64,
}

impl Sampled<'_> {
    /// Its cells up to the last that holds something.
    fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.bytes.trim_ascii().is_empty()).map_or(0, |at| at + 1)
    }

    fn fits(&self, header: &Self) -> bool {
        self.flaw.is_none() && self.cells.len() >= header.used() && self.used() <= header.cells.len()
    }

    /// Names, rather than the pieces of a sentence or a row of numbers.
    fn looks_like_names(&self) -> bool {
        let names = || self.cells.iter().map(|cell| cell.bytes).filter(|name| !name.is_empty());
        !names().any(|name| name.starts_with(b" ")) && !names().all(is_number) && !names().any(|name| name.len() > 100)
    }
}

/// The file as one syntax reads it.
struct Reading<'a> {
    syntax: Syntax,
    records: Vec<Sampled<'a>>,
}

impl<'a> Reading<'a> {
    fn new(syntax: Syntax, mut bytes: &'a [u8], is_whole: bool) -> Self {
        let (mut records, mut line) = (Vec::new(), 1);
        while !bytes.is_empty() && records.len() < SAMPLE_RECORDS {
            let mut cells = Vec::new();
            let record = syntax.record(bytes, |cell| cells.extend((cells.len() <= MAX_KEYS).then_some(cell)));
            if !record.is_closed && !is_whole && !records.is_empty() {
                break;
            }
            let next_line = line + count_lines(&bytes[..record.len]) + u64::from(!record.is_closed);
            let sampled = Sampled { cells, flaw: record.flaw, line, next_line };
            if !is_blank(&bytes[..record.len]) && (!records.is_empty() || sampled.used() > 0 || record.flaw.is_some()) {
                records.push(sampled);
            }
            (bytes, line) = (&bytes[record.len..], next_line);
        }
        Self { syntax, records }
    }

    /// The share of the records below `header` that fit it, in thousandths.
    fn agreement(&self, header: usize) -> usize {
        let rows = &self.records[header + 1..];
        (rows.iter().filter(|row| row.fits(&self.records[header])).count() * 1000)
            .checked_div(rows.len())
            .unwrap_or(1000)
    }

    /// The first record, or a later one where those above it are plainly a title. It has several columns.
    fn header(&self) -> Option<usize> {
        let first = self.records.first()?;
        let below_titles = (1..self.records.len().saturating_sub(1).min(MAX_TITLES + 1)).find(|at| {
            let (titles, header) = (&self.records[..*at], &self.records[*at]);
            let last = &titles[at - 1];
            let is_set_apart = last.next_line < header.line || last.used() == 0;
            let is_title = |title: &Sampled| {
                let is_narrow = title.used() < header.used();
                title.used() <= 1 || is_narrow && (is_set_apart || title.cells[0].bytes.starts_with(b"#"))
            };
            let is_plausible = header.used() > 1 && titles.iter().all(is_title) && header.looks_like_names();
            is_plausible && self.agreement(*at) >= 600 && (first.used() <= 1 || self.agreement(*at) > self.agreement(0))
        });
        below_titles.or((first.cells.len() > 1).then_some(0))
    }
}

/// `None` for a file with no records. `sample` starts the file, and `is_whole` says that it is all of it.
pub(super) fn sniff(job: &Job, sample: &[u8], is_whole: bool, format: FileFormat) -> Result<Option<Dialect>> {
    let usual = if format == FileFormat::Tsv { b'\t' } else { b',' };
    let reading = |delimiter| {
        let quoted = Reading::new(Syntax { delimiter, quotes: true }, sample, is_whole);
        if delimiter == b'\t' && quoted.records.iter().any(|record| record.flaw.is_some()) {
            return Reading::new(Syntax { delimiter, quotes: false }, sample, is_whole);
        }
        quoted
    };
    // Of equals the last wins. Commas also occur in numbers and prose, so they say the least.
    let readings = [b'|', b',', b';', b'\t'].map(reading);
    let headers = readings.iter().filter_map(|reading| Some((reading, reading.header()?)));
    let best = headers.max_by_key(|(reading, at)| {
        let is_usual = reading.syntax.delimiter == usual;
        (reading.agreement(*at), std::cmp::Reverse(*at), is_usual && usual == b'\t', reading.records[*at].used())
    });
    let one_column = reading(usual);
    let (reading, at) = best.unwrap_or((&one_column, 0));
    let Some(header) = reading.records.get(at) else { return Ok(None) };
    let names = names(header, Charset::default().learn(sample))
        .map_err(|cause| job.error_at(header.line, cause).with_hint("the file must open with a row of column names"))?;
    Ok(Some(Dialect { syntax: reading.syntax, names, first_line: header.next_line }))
}

fn names(header: &Sampled, charset: Charset) -> Result<Vec<String>, String> {
    if let Some(flaw) = header.flaw {
        return Err(flaw.cause().into());
    }
    if header.cells.len() > MAX_KEYS {
        return Err(format!("the header has more columns than the limit of {MAX_KEYS}"));
    }
    let names = header.cells.iter().map(|cell| Ok(cell.unquote(charset.decode(cell.bytes)?).trim().to_owned()));
    let names = names.collect::<Result<Vec<String>, &str>>()?;
    // pandas numbers the columns that have no names.
    let is_numbered = names.iter().enumerate().all(|(at, name)| *name == at.to_string());
    if names.iter().all(|name| is_number(name.as_bytes())) && !is_numbered {
        return Err("the first row holds only numbers, so the file seems to have no header".into());
    }
    let mut seen = HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        Some(name) => Err(format!("the header names the column `{:.100}` twice", name.escape_debug().to_string())),
        None => Ok(names),
    }
}
