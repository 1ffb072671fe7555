//! A column that takes its type from the JSON values pushed to it, and widens only where no value changes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, NullArray, StructArray, UInt64Array,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field};
use jiter::{Jiter, NumberAny, NumberInt, Peek};
use shardfeed_manifest::{Clash, Column, Evidence, Place, Sighting};

use super::fault::{Fault, Missing};
use crate::limits::{MAX_ABSENT_CELLS, MAX_DEPTH, MAX_KEYS, MAX_ROW_ITEMS};

/// Objects that have on average no more than this share of all their keys are hardly of one kind.
const UNEVEN_SHARE: f64 = 0.6;
const MAX_DIGITS: u8 = 38;

pub(super) struct Context {
    line: u64,
    /// Of the lists in this row so far.
    items: usize,
    /// Room for the first string column that has long values, which then never moves.
    room: usize,
}

impl Context {
    pub(super) fn new(room: usize) -> Self {
        Self {
            line: 0,
            items: 0,
            room,
        }
    }

    pub(super) fn begin_row(&mut self, line: u64) {
        self.line = line;
        self.items = 0;
    }
}

#[derive(Default)]
enum Values {
    #[default]
    Null,
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Big(Vec<i128>),
    Float(Vec<f64>),
    Text(Box<StringBuilder>),
    AsWritten(Box<StringBuilder>),
    List(Vec<i32>, Box<Node>),
    Struct(Members),
    /// The values are dropped.
    Clash(Box<Clash>),
}

impl Values {
    fn kind(&self) -> &'static str {
        match self {
            Self::Null | Self::Clash(_) => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int64",
            Self::Big(values) if values.iter().all(|value| u64::try_from(*value).is_ok()) => "uint64",
            Self::Big(_) => Column::BIG_INT,
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
            Self::AsWritten(_) => Column::JSON,
            Self::List(..) => "list",
            Self::Struct(_) => "struct",
        }
    }

    /// Adds slots for nulls. A struct's members catch up when they are next used.
    fn pad(&mut self, count: usize) {
        match self {
            Self::Null | Self::Struct(_) | Self::Clash(_) => {}
            Self::Bool(values) => values.resize(values.len() + count, false),
            Self::Int(values) => values.resize(values.len() + count, 0),
            Self::Big(values) => values.resize(values.len() + count, 0),
            Self::Float(values) => values.resize(values.len() + count, 0.0),
            Self::Text(values) | Self::AsWritten(values) => values.append_nulls(count),
            Self::List(ends, item) => ends.resize(ends.len() + count, item.len() as i32),
        }
    }
}

pub(super) struct Node {
    values: Values,
    valid: NullBufferBuilder,
    evidence: Evidence,
}

impl Node {
    pub(super) fn new() -> Self {
        Self {
            values: Values::Null,
            valid: NullBufferBuilder::new(0),
            evidence: Evidence::default(),
        }
    }

    pub(super) fn as_written() -> Self {
        Self {
            values: Values::AsWritten(Box::default()),
            ..Self::new()
        }
    }

    pub(super) fn is_text(&self) -> bool {
        matches!(self.values, Values::Text(_))
    }

    pub(super) fn ends_in_null(&self) -> bool {
        !self.valid.is_valid(self.len() - 1)
    }

    pub(super) fn members(&self) -> Option<&Members> {
        if let Values::Struct(members) = &self.values {
            Some(members)
        } else {
            None
        }
    }

    pub(super) fn has_uneven_objects(&self) -> bool {
        match &self.values {
            Values::List(_, item) => item.has_uneven_objects(),
            Values::Struct(members) => members.is_uneven((0..self.len()).filter(|at| self.valid.is_valid(*at)).count()),
            _ => false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.valid.len()
    }

    pub(super) fn pad_to(&mut self, len: usize) {
        if let count @ 1.. = len - self.len() {
            self.values.pad(count);
            self.valid.append_n_nulls(count);
        }
    }

    /// Gives a column of nulls its type.
    #[inline]
    fn start(&mut self, line: u64, empty: impl FnOnce() -> Values) {
        if let Values::Null = self.values {
            self.values = empty();
            self.values.pad(self.len());
            self.evidence.first = Place::line(line);
        }
    }

    #[cold]
    fn clash(&mut self, found: &str, line: u64) {
        let earlier = match (&self.values, &self.evidence.wide) {
            (Values::Clash(_), _) => return,
            (Values::Int(_) | Values::Big(_), Some(place)) if found == "float64" => (Column::WIDE_INTEGER, place),
            (values, _) => (values.kind(), &self.evidence.first),
        };
        let earlier = Sighting {
            found: earlier.0.into(),
            place: earlier.1.clone(),
        };
        self.values = Values::Clash(Box::new(Clash(
            earlier,
            Sighting {
                found: found.into(),
                place: Place::line(line),
            },
        )));
    }

    pub(super) fn push(
        &mut self,
        json: &mut Jiter,
        peek: Peek,
        depth: usize,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let line = context.line;
        let len = self.len();
        match peek {
            Peek::Null => {
                json.known_null()?;
                self.pad_to(len + 1);
                return Ok(());
            }
            _ if let Values::AsWritten(values) = &mut self.values => {
                let start = json.current_index();
                json.known_skip(peek)?;
                values.append_value(str::from_utf8(json.slice_to_current(start)).map_err(|_| Fault::NotUtf8)?);
            }
            Peek::True | Peek::False => {
                let value = json.known_bool(peek)?;
                self.start(line, || Values::Bool(Vec::new()));
                match &mut self.values {
                    Values::Bool(values) => values.push(value),
                    _ => self.clash("bool", line),
                }
            }
            Peek::String => {
                let value = json.known_str()?;
                self.start(line, || {
                    let room = if value.len() > 100 {
                        std::mem::take(&mut context.room)
                    } else {
                        0
                    };
                    Values::Text(Box::new(StringBuilder::with_capacity(0, room)))
                });
                match &mut self.values {
                    Values::Text(values) => values.append_value(value),
                    _ => self.clash("string", line),
                }
            }
            Peek::Array | Peek::Object if depth >= MAX_DEPTH => return Err(Fault::TooDeep),
            Peek::Array => {
                self.start(line, || Values::List(vec![0], Box::new(Self::new())));
                if let Values::List(ends, item) = &mut self.values {
                    let mut next = json.known_array()?;
                    while let Some(peek) = next {
                        context.items += 1;
                        if context.items > MAX_ROW_ITEMS {
                            return Err(Fault::TooManyItems);
                        }
                        item.push(json, peek, depth + 1, context)?;
                        next = json.array_step()?;
                    }
                    ends.push(item.len() as i32);
                } else {
                    json.known_skip(peek)?;
                    self.clash("list", line);
                }
            }
            Peek::Object => {
                self.start(line, || Values::Struct(Members::default()));
                if let Values::Struct(members) = &mut self.values {
                    members.push_object(json, len, depth + 1, &|_| Wish::Typed, context)?;
                    if members.is_too_sparse(len + 1) {
                        self.clash(Column::TOO_MANY_KEYS, line);
                    }
                } else {
                    json.known_skip(peek)?;
                    self.clash("struct", line);
                }
            }
            _ => self.push_number(json, peek, line)?,
        }
        self.valid.append_non_null();
        Ok(())
    }

    fn push_number(&mut self, json: &mut Jiter, peek: Peek, line: u64) -> Result<(), Fault> {
        let start = json.current_index();
        match json.known_number(peek) {
            Ok(NumberAny::Int(NumberInt::Int(value))) => self.push_integer(value.into(), line),
            Ok(NumberAny::Float(value)) => {
                let text = json.slice_to_current(start);
                if value.is_infinite() && !text.ends_with(b"y") {
                    return Err(Fault::Huge(String::from_utf8_lossy(text).into()));
                }
                self.push_float(value, line);
            }
            outcome => {
                // The parser refuses an integer of some thousand digits.
                let digits = match outcome {
                    Ok(_) => json.slice_to_current(start),
                    Err(cause) => json.known_number_bytes(peek).map_err(|_| cause)?,
                };
                let text = String::from_utf8_lossy(digits);
                let value = text
                    .parse()
                    .ok()
                    .filter(|value: &i128| value.unsigned_abs() < 10u128.pow(MAX_DIGITS.into()));
                self.push_integer(value.ok_or_else(|| Fault::Huge(text.into()))?, line);
            }
        }
        Ok(())
    }

    #[inline]
    fn push_integer(&mut self, value: i128, line: u64) {
        let is_wide = value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS;
        self.start(line, || Values::Int(Vec::new()));
        match (&mut self.values, i64::try_from(value)) {
            (Values::Int(values), Ok(value)) => values.push(value),
            (Values::Int(values), Err(_)) => {
                self.values = Values::Big(values.iter().map(|value| i128::from(*value)).chain([value]).collect());
            }
            (Values::Big(values), _) => values.push(value),
            (Values::Float(_), _) if is_wide => self.clash(Column::WIDE_INTEGER, line),
            (Values::Float(values), _) => values.push(value as i64 as f64),
            _ => self.clash("int64", line),
        }
        self.evidence.negative |= value < 0;
        if is_wide {
            self.evidence.wide.get_or_insert(Place::line(line));
        }
    }

    #[inline]
    fn push_float(&mut self, value: f64, line: u64) {
        self.start(line, || Values::Float(Vec::new()));
        match &mut self.values {
            Values::Float(values) => values.push(value),
            Values::Int(values) if self.evidence.wide.is_none() => {
                self.values = Values::Float(values.iter().map(|value| *value as f64).chain([value]).collect());
                self.evidence.first = Place::line(line);
            }
            _ => self.clash("float64", line),
        }
    }

    pub(super) fn finish(mut self, name: &str, len: usize) -> Result<(Column, ArrayRef), ArrowError> {
        self.pad_to(len);
        let mut column = Column {
            evidence: self.evidence,
            ..Column::new(name, self.values.kind())
        };
        let nulls = self.valid.finish();
        let field =
            |column: &Column, array: &ArrayRef| Arc::new(Field::new(&column.name, array.data_type().clone(), true));
        let array: ArrayRef = match self.values {
            Values::Null => Arc::new(NullArray::new(len)),
            Values::Clash(clash) => {
                column.clash = Some(clash);
                Arc::new(NullArray::new(len))
            }
            Values::Bool(values) => Arc::new(BooleanArray::new(values.into(), nulls)),
            Values::Int(values) => Arc::new(Int64Array::try_new(values.into(), nulls)?),
            Values::Big(values) if column.kind == "uint64" => Arc::new(UInt64Array::try_new(
                values.into_iter().map(|value| value as u64).collect(),
                nulls,
            )?),
            Values::Big(values) => {
                Arc::new(Decimal128Array::try_new(values.into(), nulls)?.with_precision_and_scale(MAX_DIGITS, 0)?)
            }
            Values::Float(values) => Arc::new(Float64Array::try_new(values.into(), nulls)?),
            Values::Text(mut values) | Values::AsWritten(mut values) => Arc::new(values.finish()),
            Values::List(ends, item) => {
                let count = item.len();
                let (item, items) = item.finish("item", count)?;
                let list = ListArray::try_new(field(&item, &items), OffsetBuffer::new(ends.into()), items, nulls)?;
                column.fields = vec![item];
                Arc::new(list)
            }
            Values::Struct(members) => {
                let arrays: Vec<ArrayRef>;
                (column.fields, arrays) = members.finish(len)?.into_iter().unzip();
                let fields = column
                    .fields
                    .iter()
                    .zip(&arrays)
                    .map(|(member, array)| field(member, array))
                    .collect();
                Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, len)?)
            }
        };
        Ok((column, array))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wish {
    Unwanted,
    Typed,
    AsWritten,
}

/// The members of the objects at one place in the rows, each a column, in the order first seen.
#[derive(Default)]
pub(super) struct Members {
    nodes: Vec<(String, Node)>,
    positions: HashMap<String, usize>,
    /// How many values they were given.
    filled: usize,
}

impl Members {
    /// `None` for a key that is not wanted. Objects mostly repeat their order, so `guess` saves the hashing.
    pub(super) fn find(&mut self, key: &str, guess: usize, wants: &impl Fn(&str) -> Wish) -> Option<usize> {
        if self.nodes.get(guess).is_some_and(|(name, _)| name == key) {
            return Some(guess);
        }
        let wish = wants(key);
        if wish == Wish::Unwanted {
            return None;
        }
        self.positions.get(key).copied().or_else(|| {
            // One key past the limit is enough to be refused.
            (self.nodes.len() <= MAX_KEYS).then(|| {
                self.positions.insert(key.to_owned(), self.nodes.len());
                self.nodes.push((
                    key.to_owned(),
                    if wish == Wish::AsWritten {
                        Node::as_written()
                    } else {
                        Node::new()
                    },
                ));
                self.nodes.len() - 1
            })
        })
    }

    /// Reads an object as the value at position `row`.
    pub(super) fn push_object(
        &mut self,
        json: &mut Jiter,
        row: usize,
        depth: usize,
        wants: &impl Fn(&str) -> Wish,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let mut guess = 0;
        let mut key = json.known_object()?;
        while let Some(name) = key {
            let member = self.find(name, guess, wants);
            guess = member.map_or(guess, |at| at + 1);
            self.push_member(member, json, row, depth, context)?;
            key = json.next_key()?;
        }
        Ok(())
    }

    pub(super) fn push_member(
        &mut self,
        member: Option<usize>,
        json: &mut Jiter,
        row: usize,
        depth: usize,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let peek = json.peek()?;
        let Some(member) = member else {
            let start = json.current_index();
            return json.known_skip(peek).map_err(|cause| Fault::Unwanted(start, cause));
        };
        let (name, node) = &mut self.nodes[member];
        if node.len() > row {
            return Err(Fault::RepeatedKey(name.clone()));
        }
        self.filled += 1;
        node.pad_to(row);
        node.push(json, peek, depth, context)
    }

    /// Objects that are used as maps would make a column for each key, nearly all of it null.
    pub(super) fn is_too_sparse(&self, rows: usize) -> bool {
        self.nodes.len() > MAX_KEYS || self.nodes.len() * rows - self.filled > MAX_ABSENT_CELLS
    }

    /// Whether `objects` differ widely in their keys, here or deeper.
    pub(super) fn is_uneven(&self, objects: usize) -> bool {
        let is_uneven_here = self.filled as f64 <= UNEVEN_SHARE * (self.nodes.len() * objects) as f64;
        is_uneven_here && self.nodes.len() > 1 || self.with_uneven_objects().next().is_some()
    }

    pub(super) fn with_uneven_objects(&self) -> impl Iterator<Item = &str> {
        self.nodes
            .iter()
            .filter(|(_, node)| node.has_uneven_objects())
            .map(|(name, _)| name.as_str())
    }

    /// Fails unless the last of `rows` objects had a string at `path`: a key, or keys with dots between.
    pub(super) fn require_string(&self, path: &str, rows: usize) -> Result<(), Missing> {
        let mut missing = Missing::String;
        for (name, node) in self.nodes.iter().filter(|(_, node)| node.len() == rows) {
            let outcome = match path.strip_prefix(name.as_str()) {
                Some("") if node.ends_in_null() => Err(Missing::Null),
                Some("") if node.is_text() => Ok(()),
                Some(rest) if let Some((rest, members)) = rest.strip_prefix('.').zip(node.members()) => {
                    members.require_string(rest, rows)
                }
                _ => continue,
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(cause) => missing = cause,
            }
        }
        Err(missing)
    }

    pub(super) fn finish(self, len: usize) -> Result<Vec<(Column, ArrayRef)>, ArrowError> {
        self.nodes
            .into_iter()
            .map(|(name, node)| node.finish(&name, len))
            .collect()
    }
}
