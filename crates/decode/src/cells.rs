//! Gives a column of text cells a type. It is a number or a boolean only where every cell is plainly one; else it stays text.

use std::sync::Arc;

use arrow_array::builder::{
    BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder, StringBuilder, UInt64Builder,
};
use arrow_array::{ArrayRef, NullArray};
use arrow_schema::DataType;
use shardfeed_manifest::{Column, Evidence, Place};

const INTEGER: u8 = 1;
const POINT: u8 = 2;
const COMMA: u8 = 4;
/// `NaN` and `Infinity`, which are numbers only beside other numbers.
const WORD: u8 = 8;
const BOOL: u8 = 16;
const TEXT: u8 = 32;
const MAX_DIGITS: u8 = 38;

pub(crate) fn is_number(cell: &[u8]) -> bool {
    class(cell.trim_ascii()) & (INTEGER | POINT | COMMA) != 0
}

fn class(cell: &[u8]) -> u8 {
    let digits = |bytes: &[u8]| bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    let (whole, rest) = unsigned.split_at(digits(unsigned));
    // Leading zeros make a code, not a number.
    if whole.len() > 1 && whole[0] == b'0' {
        return TEXT;
    }
    let (class, exponent) = match rest {
        [] if whole.is_empty() || whole.len() > MAX_DIGITS.into() => return TEXT,
        [] => return if cell == b"-0" { POINT } else { INTEGER },
        [mark @ (b'.' | b','), fraction @ ..] if digits(fraction) > 0 && (*mark == b'.' || !whole.is_empty()) => {
            (if *mark == b'.' { POINT } else { COMMA }, &fraction[digits(fraction)..])
        }
        [b'e' | b'E', ..] if !whole.is_empty() => (POINT, rest),
        b"NaN" | b"nan" | b"inf" | b"Inf" | b"Infinity" if whole.is_empty() => return WORD,
        _ if matches!(cell, b"true" | b"false" | b"True" | b"False" | b"TRUE" | b"FALSE") => return BOOL,
        _ => return TEXT,
    };
    let is_plain = exponent.is_empty() && whole.len() < 300;
    let is_held = |value: f64| value.is_finite() && (value != 0.0 || whole == b"0");
    if is_plain || parse_float(cell).is_some_and(is_held) {
        class
    } else {
        TEXT
    }
}

fn parse<T: std::str::FromStr>(cell: &[u8]) -> Option<T> {
    str::from_utf8(cell).ok()?.parse().ok()
}

fn parse_float(cell: &[u8]) -> Option<f64> {
    parse(cell).or_else(|| str::from_utf8(cell).ok()?.replace(',', ".").parse().ok())
}

/// What the cells of one column have been.
#[derive(Clone, Default)]
pub(crate) struct Seen {
    classes: u8,
    /// The line on which each class first stood.
    lines: [u64; 6],
    smallest: i128,
    largest: i128,
    wide: Option<u64>,
    /// Some cell would not print back as it was written.
    respelled: bool,
}

impl Seen {
    pub(crate) fn add(&mut self, written: &[u8], line: u64) {
        let cell = written.trim_ascii();
        if self.classes & TEXT != 0 || cell.is_empty() {
            return;
        }
        let class = class(cell);
        if self.classes & class == 0 {
            self.classes |= class;
            self.lines[class.trailing_zeros() as usize] = line;
        }
        self.respelled |= cell.len() < written.len();
        match class {
            INTEGER => {
                let value: i128 = parse(cell).unwrap_or_default();
                self.smallest = self.smallest.min(value);
                self.largest = self.largest.max(value);
                self.wide = self
                    .wide
                    .or((value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS).then_some(line));
            }
            BOOL => self.respelled |= cell[0].is_ascii_uppercase(),
            _ => self.respelled = true,
        }
    }

    /// `later` is of the rows that follow.
    pub(crate) fn extend(&mut self, later: &Self) {
        for (line, later) in self.lines.iter_mut().zip(later.lines).filter(|(line, _)| **line == 0) {
            *line = later;
        }
        self.classes |= later.classes;
        self.smallest = self.smallest.min(later.smallest);
        self.largest = self.largest.max(later.largest);
        self.wide = self.wide.or(later.wide);
        self.respelled |= later.respelled;
    }

    pub(crate) fn text(line: u64) -> Self {
        Self {
            classes: TEXT,
            lines: [line; 6],
            ..Self::default()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.classes == 0
    }

    pub(crate) fn has_decimal_commas(&self) -> bool {
        self.classes & !(INTEGER | WORD) == COMMA
    }

    /// Where a file's decimal mark is a comma, a point may set off thousands, so `1.250` stays text; and the reverse.
    pub(crate) fn column(&self, name: &str, decimal_commas: bool) -> Column {
        let fraction = if decimal_commas { COMMA } else { POINT };
        let kind = match self.classes {
            0 => "null",
            BOOL => "bool",
            INTEGER if i64::try_from(self.smallest).is_ok() && i64::try_from(self.largest).is_ok() => "int64",
            INTEGER if self.smallest >= 0 && u64::try_from(self.largest).is_ok() => "uint64",
            INTEGER => Column::BIG_INT,
            classes if classes != WORD && classes & !(INTEGER | WORD | fraction) == 0 && self.wide.is_none() => {
                "float64"
            }
            _ => "string",
        };
        let evidence = Evidence {
            whole_microseconds: false,
            first: Place::line(self.lines.into_iter().rfind(|line| *line > 0).unwrap_or(0)),
            wide: self.wide.filter(|_| kind != "string").map(Place::line),
            negative: self.smallest < 0,
            spelled: !self.respelled,
        };
        Column {
            evidence,
            ..Column::new(name, kind)
        }
    }
}

/// Takes the cells of a column whose type is settled. An empty cell is null, except among text.
pub(crate) enum Builder {
    Null(usize),
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Unsigned(UInt64Builder),
    Big(Decimal128Builder),
    Float(Float64Builder),
    Text(StringBuilder),
}

impl Builder {
    pub(crate) fn new(column: &Column) -> Self {
        match column.kind.as_str() {
            "null" => Self::Null(0),
            "bool" => Self::Bool(BooleanBuilder::with_capacity(0)),
            "int64" => Self::Int(Int64Builder::with_capacity(0)),
            "uint64" => Self::Unsigned(UInt64Builder::with_capacity(0)),
            Column::BIG_INT => {
                Self::Big(Decimal128Builder::with_capacity(0).with_data_type(DataType::Decimal128(MAX_DIGITS, 0)))
            }
            "float64" => Self::Float(Float64Builder::with_capacity(0)),
            _ => Self::Text(StringBuilder::with_capacity(0, 0)),
        }
    }

    pub(crate) fn push(&mut self, text: &str) {
        let cell = text.as_bytes().trim_ascii();
        match self {
            Self::Null(len) => *len += 1,
            Self::Bool(values) => values.append_option(cell.first().map(|first| first.eq_ignore_ascii_case(&b't'))),
            Self::Int(values) => values.append_option(parse(cell)),
            Self::Unsigned(values) => values.append_option(parse(cell)),
            Self::Big(values) => values.append_option(parse(cell)),
            Self::Float(values) => values.append_option(parse_float(cell)),
            Self::Text(values) => values.append_value(text),
        }
    }

    pub(crate) fn finish(self) -> ArrayRef {
        match self {
            Self::Null(len) => Arc::new(NullArray::new(len)),
            Self::Bool(mut values) => Arc::new(values.finish()),
            Self::Int(mut values) => Arc::new(values.finish()),
            Self::Unsigned(mut values) => Arc::new(values.finish()),
            Self::Big(mut values) => Arc::new(values.finish()),
            Self::Float(mut values) => Arc::new(values.finish()),
            Self::Text(mut values) => Arc::new(values.finish()),
        }
    }
}

/// A column that has `cell` in each of `len` rows, typed as a CSV file's would be.
pub(crate) fn constant_column(name: &str, cell: &str, len: usize) -> (Column, ArrayRef) {
    let mut seen = Seen::default();
    seen.add(cell.as_bytes(), 0);
    let column = seen.column(name, false);
    let mut builder = Builder::new(&column);
    (0..len).for_each(|_| builder.push(cell));
    (column, builder.finish())
}
