//! One schema for many blocks and shards. A type widens only when no value changes; anything else is a clash.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::widening::common_kind;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    /// `int64`, `string`, `list`, `struct`, … `docs/manifest.md` lists them.
    #[serde(rename = "type")]
    pub kind: String,
    /// A struct's members, or a list's item.
    #[serde(skip_serializing_if = "is_default")]
    pub fields: Vec<Column>,
    /// The file declares that there are no nulls.
    #[serde(skip_serializing_if = "is_default")]
    pub required: bool,
    /// Every row is a numeric tensor of this shape.
    #[serde(skip_serializing_if = "is_default")]
    pub shape: Option<Vec<usize>>,
    /// A numeric column or tensor has nulls.
    #[serde(skip_serializing_if = "is_default")]
    pub nulls: bool,
    /// Arrow extension types.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
    /// No one type holds the values. Only a job that asks for the column fails.
    #[serde(skip_serializing_if = "is_default")]
    pub clash: Option<Box<Clash>>,
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: Evidence,
}

/// What merging needs to know of the values. Manifests leave it out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// Where the type was first seen.
    pub first: Place,
    /// Where an integer stands that a float cannot hold, or a time that nanoseconds cannot.
    pub wide: Option<Place>,
    pub negative: bool,
    /// The values were text, and print back as that very text.
    pub spelled: bool,
    /// They are times, and none has a finer part.
    #[serde(skip_serializing_if = "is_default")]
    pub whole_microseconds: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// Empty in a table, which serves every file with the same bytes.
    pub file: String,
    /// 0 in formats without lines.
    pub line: u64,
}

impl Place {
    pub fn line(line: u64) -> Self {
        Self { file: String::new(), line }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub found: String,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Clash(pub Sighting, pub Sighting);

impl fmt::Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in `{}`", self.found, self.place.file)?;
        if self.place.line > 0 { write!(f, " line {}", self.place.line) } else { Ok(()) }
    }
}

/// Holds every integer of up to 38 digits.
const BIG_INT: &str = "decimal128(38, 0)";

impl Column {
    pub const BIG_INT: &str = BIG_INT;
    /// Each value is the text of a JSON value, as it was written.
    pub const JSON: &str = "json";
    pub const WIDE_INTEGER: &str = "an integer too large for a float";
    pub const TOO_MANY_KEYS: &str = "more distinct keys than the limit for a struct";

    pub fn new(name: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { name: name.into(), kind: kind.into(), ..Self::default() }
    }

    pub fn is_numeric(&self) -> bool {
        self.kind == "bool" || self.is_float() || (self.integer().is_some() && self.kind != BIG_INT)
    }

    /// The scalars at the bottom of nested lists.
    pub fn leaf(&self) -> &Self {
        match self.fields.first() {
            Some(item) if self.is_list() => item.leaf(),
            _ => self,
        }
    }

    /// The type as a user reads it, without what only says whether there are nulls.
    pub fn describe_type(&self) -> String {
        let member = |field: &Self| match self.kind.as_str() {
            "struct" => format!("{}: {}", field.name, field.describe_type()),
            _ => field.describe_type(),
        };
        match &self.shape {
            Some(shape) => format!("{} {shape:?}", self.leaf().kind),
            None if self.fields.is_empty() => self.kind.clone(),
            None => format!("{}<{}>", self.kind, self.fields.iter().map(member).collect::<Vec<_>>().join(", ")),
        }
    }

    /// Describes the first clash in this column or its members, naming both places.
    pub fn describe_clash(&self) -> Option<String> {
        self.clash_below(&self.name)
    }

    fn clash_below(&self, path: &str) -> Option<String> {
        if let Some(clash) = &self.clash {
            return Some(format!("column `{path}` holds {} but {}", clash.0, clash.1));
        }
        self.fields.iter().find_map(|field| {
            field.clash_below(&if self.is_list() { format!("{path}[]") } else { format!("{path}.{}", field.name) })
        })
    }

    /// Says which file the column's places are in.
    pub fn set_file(&mut self, file: &str) {
        let clash = self.clash.iter_mut().flat_map(|clash| [&mut clash.0.place, &mut clash.1.place]);
        for place in clash.chain([&mut self.evidence.first]).chain(&mut self.evidence.wide) {
            file.clone_into(&mut place.file);
        }
        self.fields.iter_mut().for_each(|field| field.set_file(file));
    }

    pub fn drop_evidence(&mut self) {
        self.evidence = Evidence::default();
        self.fields.iter_mut().for_each(Self::drop_evidence);
    }

    pub(crate) fn is_list(&self) -> bool {
        self.kind.contains("list")
    }

    pub(crate) fn is_float(&self) -> bool {
        self.kind.starts_with("float")
    }

    /// Signedness and bits.
    pub(crate) fn integer(&self) -> Option<(bool, u32)> {
        if self.kind == BIG_INT {
            return Some((true, 128));
        }
        let bits = self.kind.trim_start_matches('u').strip_prefix("int")?.parse().ok()?;
        Some((!self.kind.starts_with('u'), bits))
    }

    /// The values, whether or not a dictionary encodes them.
    pub(crate) fn values(&self) -> &Self {
        self.fields.get(1).filter(|_| self.kind == "dictionary").unwrap_or(self)
    }

    /// Some rows lack this column.
    fn allow_nulls(&mut self) {
        self.required = false;
        if !self.kind.starts_with("fixed_size_list") {
            self.shape = None;
        }
        self.nulls = self.is_numeric() || self.shape.is_some();
    }

    fn sighting(&self, against: &Self) -> Sighting {
        match &self.evidence.wide {
            Some(place) if against.is_float() => Sighting { found: Self::WIDE_INTEGER.into(), place: place.clone() },
            _ => Sighting { found: self.kind.clone(), place: self.evidence.first.clone() },
        }
    }

    fn merge(&mut self, other: &Self) {
        if self.clash.is_some() {
            return;
        }
        if let Some(mut clash) = other.clash.clone() {
            if clash.0.found == self.kind {
                clash.0.place = self.evidence.first.clone();
            }
            self.clash = Some(clash);
            return;
        }
        if self.kind == "null" || other.kind == "null" {
            if self.kind == "null" {
                *self = Self { name: std::mem::take(&mut self.name), ..other.clone() };
            }
            return self.allow_nulls();
        }
        let Some(kind) = common_kind(self, other) else {
            self.clash = Some(Box::new(Clash(self.sighting(other), other.sighting(self))));
            return;
        };
        if kind == "struct" {
            merge_schemas(&mut self.fields, &other.fields);
        } else if kind == self.kind && kind == other.kind || self.is_list() {
            self.fields.iter_mut().zip(&other.fields).for_each(|(ours, theirs)| ours.merge(theirs));
        } else {
            self.evidence = Evidence { first: self.evidence.first.clone(), ..self.values().evidence.clone() };
            self.fields.clear();
        }
        if self.kind != kind && other.kind == kind {
            self.evidence.first = other.evidence.first.clone();
        }
        self.kind = kind;
        self.required &= other.required;
        self.shape.take_if(|shape| Some(&*shape) != other.shape.as_ref());
        self.nulls = (self.nulls || other.nulls) && (self.is_numeric() || self.shape.is_some());
        self.metadata.retain(|key, value| other.metadata.get(key) == Some(value));
        let theirs = &other.values().evidence;
        self.evidence.wide = self.evidence.wide.take().or_else(|| theirs.wide.clone());
        self.evidence.negative |= theirs.negative;
        self.evidence.spelled &= theirs.spelled;
        self.evidence.whole_microseconds &= theirs.whole_microseconds;
    }
}

/// Widens `ours` to hold the rows of `theirs` too. Both must describe at least one row.
pub fn merge_schemas(ours: &mut Vec<Column>, theirs: &[Column]) {
    let mut unmatched: HashMap<&str, &Column> = theirs.iter().map(|column| (column.name.as_str(), column)).collect();
    for column in ours.iter_mut() {
        match unmatched.remove(column.name.as_str()) {
            Some(other) => column.merge(other),
            None => column.allow_nulls(),
        }
    }
    for column in theirs.iter().filter(|column| unmatched.contains_key(column.name.as_str())) {
        let mut late = column.clone();
        late.allow_nulls();
        ours.push(late);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(kind: &str, file: &str, edit: fn(&mut Evidence)) -> Column {
        let mut column = Column::new("x", kind);
        column.evidence.first.line = 3;
        edit(&mut column.evidence);
        column.set_file(file);
        column
    }

    fn merged(a: &Column, b: &Column) -> Column {
        let mut schema = vec![a.clone()];
        merge_schemas(&mut schema, std::slice::from_ref(b));
        schema.remove(0)
    }

    #[test]
    fn types_widen_the_same_way_in_either_order() {
        let plain = |kind| column(kind, "a", |_| {});
        for (a, b, expected) in [
            (plain("null"), plain("string"), "string"),
            (plain("int64"), plain("float64"), "float64"),
            (plain("int8"), plain("int32"), "int32"),
            (plain("uint32"), plain("int8"), "int64"),
            (plain("int64"), plain("uint64"), "uint64"),
            (column("int64", "a", |seen| seen.negative = true), plain("uint64"), BIG_INT),
            (column("int64", "a", |seen| seen.spelled = true), plain("string"), "string"),
            (plain("large_string"), plain("string"), "string"),
            (plain("decimal128(5, 2)"), plain("decimal128(9, 1)"), "decimal128(10, 2)"),
            (plain("decimal128(5, 2)"), plain("int32"), "decimal128(12, 2)"),
            (plain("timestamp(ms, UTC)"), plain("timestamp(us, Asia/Tokyo)"), "timestamp(us, UTC)"),
        ] {
            assert_eq!((merged(&a, &b).kind.as_str(), merged(&b, &a).kind.as_str()), (expected, expected));
            assert_eq!(merged(&a, &b).describe_clash(), None);
        }
    }

    #[test]
    fn a_clash_names_both_places() {
        let clash = merged(&column("int64", "a.jsonl", |_| {}), &column("string", "b.jsonl", |_| {}));
        let expected = "column `x` holds int64 in `a.jsonl` line 3 but string in `b.jsonl` line 3";
        assert_eq!(clash.describe_clash().unwrap(), expected);
    }

    #[test]
    fn a_large_integer_never_becomes_a_float() {
        let wide = column("int64", "a", |seen| seen.wide = Some(Place::line(9)));
        let clash = merged(&column("float64", "b", |_| {}), &wide).describe_clash().unwrap();
        assert!(clash.contains("too large for a float in `a` line 9"), "{clash}");
    }
}
