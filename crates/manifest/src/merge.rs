//! Joins the schemas of two runs of rows.

use std::collections::HashMap;

use crate::schema::{Clash, Column, Evidence, Sighting};
use crate::widening::common_kind;

impl Column {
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
            Some(place) if against.is_float() => Sighting {
                found: Self::WIDE_INTEGER.into(),
                place: place.clone(),
            },
            _ => Sighting {
                found: self.kind.clone(),
                place: self.evidence.first.clone(),
            },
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
                *self = Self {
                    name: std::mem::take(&mut self.name),
                    ..other.clone()
                };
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
            self.fields
                .iter_mut()
                .zip(&other.fields)
                .for_each(|(ours, theirs)| ours.merge(theirs));
        } else {
            self.evidence = Evidence {
                first: self.evidence.first.clone(),
                ..self.values().evidence.clone()
            };
            self.fields.clear();
        }
        if self.kind != kind && other.kind == kind {
            self.evidence.first = other.evidence.first.clone();
        }
        self.kind = kind;
        self.required &= other.required;
        if self.classes != other.classes {
            self.classes.clear();
        }
        self.shape.take_if(|shape| Some(&*shape) != other.shape.as_ref());
        self.nulls = (self.nulls || other.nulls) && (self.is_numeric() || self.shape.is_some());
        self.metadata
            .retain(|key, value| other.metadata.get(key) == Some(value));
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
    for column in theirs
        .iter()
        .filter(|column| unmatched.contains_key(column.name.as_str()))
    {
        let mut late = column.clone();
        late.allow_nulls();
        ours.push(late);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::Place;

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
            (
                column("int64", "a", |seen| seen.negative = true),
                plain("uint64"),
                Column::BIG_INT,
            ),
            (
                column("int64", "a", |seen| seen.spelled = true),
                plain("string"),
                "string",
            ),
            (plain("large_string"), plain("string"), "string"),
            (
                plain("decimal128(5, 2)"),
                plain("decimal128(9, 1)"),
                "decimal128(10, 2)",
            ),
            (plain("decimal128(5, 2)"), plain("int32"), "decimal128(12, 2)"),
            (
                plain("timestamp(ms, UTC)"),
                plain("timestamp(us, Asia/Tokyo)"),
                "timestamp(us, UTC)",
            ),
        ] {
            assert_eq!(
                (merged(&a, &b).kind.as_str(), merged(&b, &a).kind.as_str()),
                (expected, expected)
            );
            assert_eq!(merged(&a, &b).describe_clash(), None);
        }
    }

    #[test]
    fn a_clash_names_both_places() {
        let clash = merged(
            &column("int64", "a.jsonl", |_| {}),
            &column("string", "b.jsonl", |_| {}),
        );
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
