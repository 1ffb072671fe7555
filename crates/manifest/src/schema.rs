//! One schema for many blocks and shards. A type widens only when no value changes; anything else is a clash.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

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
    /// The names that its numbers stand for.
    #[serde(skip_serializing_if = "is_default")]
    pub classes: Vec<String>,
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
        Self {
            file: String::new(),
            line,
        }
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
        if self.place.line > 0 {
            write!(f, " line {}", self.place.line)
        } else {
            Ok(())
        }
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
        Self {
            name: name.into(),
            kind: kind.into(),
            ..Self::default()
        }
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
            None => format!(
                "{}<{}>",
                self.kind,
                self.fields.iter().map(member).collect::<Vec<_>>().join(", ")
            ),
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
            field.clash_below(&if self.is_list() {
                format!("{path}[]")
            } else {
                format!("{path}.{}", field.name)
            })
        })
    }

    /// Says which file the column's places are in.
    pub fn set_file(&mut self, file: &str) {
        let clash = self
            .clash
            .iter_mut()
            .flat_map(|clash| [&mut clash.0.place, &mut clash.1.place]);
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
}
