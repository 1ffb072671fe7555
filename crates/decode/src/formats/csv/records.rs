//! Splits CSV into records. It is stricter than the usual parsers, which drop a stray quote without a word.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Syntax {
    pub delimiter: u8,
    /// Many TSV files give quotes no meaning.
    pub quote: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    OpenQuote,
    TextAfterQuote,
}

impl Flaw {
    pub(super) fn cause(self) -> &'static str {
        match self {
            Self::OpenQuote => "a quote is never closed, or the file is cut short",
            Self::TextAfterQuote => {
                "text follows a closing quote; a quote inside a quoted cell must be doubled, unless --quoting is none"
            }
        }
    }
}

/// A cell's text, less its outer quotes.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub bytes: &'a [u8],
    quote: Option<u8>,
    has_doubled_quotes: bool,
}

impl Cell<'_> {
    /// `text` is the cell's bytes, decoded.
    pub(super) fn unquote(self, text: Cow<'_, str>) -> Cow<'_, str> {
        let Some(quote) = self.quote.filter(|_| self.has_doubled_quotes) else {
            return text;
        };
        let quote = char::from(quote).to_string();
        text.replace(&quote.repeat(2), &quote).into()
    }

    pub(super) fn is_quoted(self) -> bool {
        self.quote.is_some()
    }
}

pub(super) struct Record {
    /// With its line end.
    pub len: usize,
    /// Whether a line end closed it.
    pub is_closed: bool,
    pub flaw: Option<Flaw>,
}

impl Record {
    /// Keeps a stray quote from taking the next rows with it: only its own line is the bad row. `bytes` open with it.
    pub(super) fn confine(&mut self, bytes: &[u8]) -> bool {
        let line_end = self.flaw.and_then(|_| memchr::memchr(b'\n', &bytes[..self.len]));
        let Some(len) = line_end
            .map(|at| at + 1)
            .filter(|len| *len < self.len || !self.is_closed)
        else {
            return false;
        };
        *self = Self {
            len,
            is_closed: true,
            flaw: Some(Flaw::TextAfterQuote),
        };
        true
    }
}

impl Syntax {
    /// Reads the record that `bytes` open with, giving each cell to `each`.
    pub(super) fn record<'a>(self, bytes: &'a [u8], mut each: impl FnMut(Cell<'a>)) -> Record {
        let mut at = 0;
        let mut flaw = None;
        loop {
            let mut quoted = None;
            if let Some(quote) = self.quote.filter(|quote| bytes.get(at) == Some(quote)) {
                let Some(cell) = quoted_cell(&bytes[at + 1..], quote) else {
                    return Record {
                        len: bytes.len(),
                        is_closed: false,
                        flaw: Some(Flaw::OpenQuote),
                    };
                };
                at += cell.bytes.len() + 2;
                quoted = Some(cell);
            }
            let end = memchr::memchr2(self.delimiter, b'\n', &bytes[at..]).map_or(bytes.len(), |len| at + len);
            let is_last = bytes.get(end) != Some(&self.delimiter);
            let text = &bytes[at..end];
            let text = text.strip_suffix(b"\r").filter(|_| is_last).unwrap_or(text);
            if quoted.is_some() && !text.trim_ascii().is_empty() {
                flaw = Some(Flaw::TextAfterQuote);
            }
            each(quoted.unwrap_or(Cell {
                bytes: text,
                quote: None,
                has_doubled_quotes: false,
            }));
            if is_last {
                return Record {
                    len: (end + 1).min(bytes.len()),
                    is_closed: end < bytes.len(),
                    flaw,
                };
            }
            at = end + 1;
        }
    }

    /// How many of `bytes` are whole records. With `confines`, as [`Record::confine`] leaves them.
    pub(super) fn whole_records(self, bytes: &[u8], confines: bool) -> usize {
        if self.quote.and_then(|quote| memchr::memchr(quote, bytes)).is_none() {
            return memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1);
        }
        let mut at = 0;
        while let mut record @ Record { is_closed: true, .. } = self.record(&bytes[at..], |_| {}) {
            if confines {
                record.confine(&bytes[at..]);
            }
            at += record.len;
        }
        at
    }
}

/// `bytes` follow the opening quote.
fn quoted_cell(bytes: &[u8], quote: u8) -> Option<Cell<'_>> {
    let mut at = 0;
    loop {
        let end = at + memchr::memchr(quote, &bytes[at..])?;
        if bytes.get(end + 1) != Some(&quote) {
            return Some(Cell {
                bytes: &bytes[..end],
                quote: Some(quote),
                has_doubled_quotes: at > 0,
            });
        }
        at = end + 2;
    }
}

/// Whether a record's bytes are a blank line.
pub(super) fn is_blank(record: &[u8]) -> bool {
    record.iter().all(|byte| matches!(byte, b'\r' | b'\n'))
}

#[derive(PartialEq)]
pub(super) struct Dialect {
    pub syntax: Syntax,
    /// Empty where the header leaves a column unnamed.
    pub names: Vec<String>,
    /// The first line after the header.
    pub first_line: u64,
}
