//! A CSV file's first records as one syntax reads them, and which of them is the header.

use super::records::{Cell, Flaw, Syntax, is_blank};
use crate::cells::is_number;
use crate::formats::chunks::count_lines;
use crate::limits::MAX_KEYS;

const SAMPLE_RECORDS: usize = 1000;
const MAX_TITLES: usize = 10;
const MAX_NOTES: usize = 100;
const LONGEST_NAME: usize = 100;
/// Agreement is in thousandths.
pub(super) const ALL: usize = 1000;

pub(super) struct Sampled<'a> {
    pub cells: Vec<Cell<'a>>,
    pub flaw: Option<Flaw>,
    pub line: u64,
    pub next_line: u64,
}

impl Sampled<'_> {
    /// Its cells up to the last that holds something.
    pub(super) fn used(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.bytes.trim_ascii().is_empty())
            .map_or(0, |at| at + 1)
    }

    fn fits(&self, header: &Self) -> bool {
        self.flaw.is_none() && self.cells.len() >= header.used() && self.used() <= header.cells.len()
    }

    fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|cell| cell.bytes).filter(|text| !text.is_empty())
    }

    /// Names, rather than the pieces of a sentence or a row of numbers.
    fn looks_like_names(&self) -> bool {
        !self
            .texts()
            .any(|name| name.starts_with(b" ") || name.len() > LONGEST_NAME)
            && !self.texts().all(is_number)
    }

    fn is_comment(&self) -> bool {
        self.cells.first().is_some_and(|cell| cell.bytes.starts_with(b"#"))
    }
}

pub(super) struct Sample<'a> {
    pub syntax: Syntax,
    pub records: Vec<Sampled<'a>>,
}

impl<'a> Sample<'a> {
    /// `bytes` start on `line`, and `is_whole` says that they reach the end of the file.
    pub(super) fn new(syntax: Syntax, mut bytes: &'a [u8], mut line: u64, is_whole: bool) -> Self {
        let mut records = Vec::new();
        while !bytes.is_empty() && records.len() < SAMPLE_RECORDS {
            let mut cells = Vec::new();
            let record = syntax.record(bytes, |cell| cells.extend((cells.len() <= MAX_KEYS).then_some(cell)));
            if !record.is_closed && !is_whole && !records.is_empty() {
                break;
            }
            let next_line = line + count_lines(&bytes[..record.len]) + u64::from(!record.is_closed);
            let sampled = Sampled {
                cells,
                flaw: record.flaw,
                line,
                next_line,
            };
            if !is_blank(&bytes[..record.len]) && (!records.is_empty() || sampled.used() > 0 || record.flaw.is_some()) {
                records.push(sampled);
            }
            bytes = &bytes[record.len..];
            line = next_line;
        }
        Self { syntax, records }
    }

    /// The share of the records below `header` that fit it.
    pub(super) fn agreement(&self, header: usize) -> usize {
        let rows = &self.records[header + 1..];
        let fitting = rows.iter().filter(|row| row.fits(&self.records[header])).count();
        (fitting * ALL).checked_div(rows.len()).unwrap_or(ALL)
    }

    /// The first record, if it has several columns.
    pub(super) fn first_as_header(&self) -> Option<usize> {
        (self.records.first()?.cells.len() > 1).then_some(0)
    }

    /// That, or a later one where those above it are plainly a title.
    pub(super) fn header_below_titles(&self) -> Option<usize> {
        let first = self.records.first()?;
        let below_titles = (1..self.records.len().saturating_sub(1).min(MAX_TITLES + 1)).find(|at| {
            let titles = &self.records[..*at];
            let header = &self.records[*at];
            let is_title = |title: &Sampled| {
                let is_narrow = title.used() < header.used();
                title.used() <= 1 || is_narrow && (self.is_set_apart(*at) || title.is_comment())
            };
            let is_plausible = header.used() > 1 && titles.iter().all(is_title) && header.looks_like_names();
            is_plausible && self.agreement(*at) >= 600 && (first.used() <= 1 || self.agreement(*at) > self.agreement(0))
        });
        below_titles.or_else(|| self.first_as_header())
    }

    /// That, or a later one still where those above it are notes, which may have any number of cells.
    pub(super) fn header_below_notes(&self) -> Option<usize> {
        let found = self.header_below_titles();
        let so_far = found.unwrap_or(0);
        let later = (so_far + 1..self.records.len().saturating_sub(1).min(MAX_NOTES + 1)).find(|at| {
            let earlier = &self.records[so_far];
            let header = &self.records[*at];
            let above = &self.records[so_far..*at];
            let follows_comments = above.iter().all(Sampled::is_comment);
            let follows_gap = self.is_set_apart(*at) && !self.is_set_apart(at + 1);
            let is_plausible = self.is_all_names(*at) && self.agreement(*at) == ALL;
            if !is_plausible {
                false
            } else if header.fits(earlier) {
                let is_first_below_gap = follows_gap && above.len() == 1;
                follows_comments && !earlier.looks_like_names()
                    || (follows_comments || is_first_below_gap) && self.heads_numbers(*at)
            } else {
                follows_comments || follows_gap || self.heads_numbers(*at)
            }
        });
        later.or(found)
    }

    /// Whether the records above `header` are a title, and not the name and first values of a single column.
    pub(super) fn has_title_above(&self, header: usize) -> bool {
        let title = self.records[0].cells.first().map_or(&[][..], |cell| cell.bytes);
        let is_sentence = title.contains(&b' ') || title.starts_with(b"#") || title.starts_with(b"sep=");
        let names: Vec<&[u8]> = self.records[header].texts().take(LONGEST_NAME).collect();
        let recurs = self.records[header + 1..]
            .iter()
            .flat_map(Sampled::texts)
            .any(|text| names.contains(&text));
        self.is_set_apart(header)
            || self.heads_numbers(header)
            || is_sentence && self.agreement(header) == ALL && !recurs
    }

    fn is_set_apart(&self, at: usize) -> bool {
        let above = &self.records[at - 1];
        above.next_line < self.records[at].line || above.used() == 0
    }

    pub(super) fn is_all_names(&self, at: usize) -> bool {
        let record = &self.records[at];
        record.used() > 1 && record.looks_like_names() && !record.texts().any(is_number)
    }

    /// Each cell of a record that holds something, with those below it that do.
    fn columns_from(&self, at: usize) -> impl Iterator<Item = (&[u8], Vec<&[u8]>)> {
        let column = move |place: usize| {
            let cells = self.records[at..]
                .iter()
                .map(|row| row.cells.get(place).map_or(&[][..], |cell| cell.bytes));
            let mut cells = cells.map(<[u8]>::trim_ascii);
            let top = cells.next().filter(|top| !top.is_empty())?;
            let below: Vec<&[u8]> = cells.filter(|cell| !cell.is_empty()).collect();
            (!below.is_empty()).then_some((top, below))
        };
        (0..self.records[at].cells.len()).filter_map(column)
    }

    /// Whether it has a word above a column of numbers.
    pub(super) fn heads_numbers(&self, at: usize) -> bool {
        self.columns_from(at)
            .any(|(top, below)| !is_number(top) && below.into_iter().all(is_number))
    }

    /// Whether one of its cells is of a kind with those below: a number or a date like them, or one of their values.
    pub(super) fn looks_like_a_row(&self, at: usize) -> bool {
        let has_digits = |cell: &[u8]| is_number(cell) || cell[0].is_ascii_digit();
        let is_like = |(top, below): (&[u8], Vec<&[u8]>)| {
            top.len() > LONGEST_NAME || below.contains(&top) || has_digits(top) && below.into_iter().all(has_digits)
        };
        self.columns_from(at).any(is_like)
    }
}
