//! Which groups of rows cannot meet a condition, by their smallest and largest values alone.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;

use crate::operations::compare;
use crate::tree::{Comparison, Junction, Node, Term};
use crate::values::Values;

/// Of one column, with an entry for each group. A null says nothing.
pub struct Bounds {
    pub smallest: ArrayRef,
    pub largest: ArrayRef,
    pub has_nulls: Vec<Option<bool>>,
    pub has_values: Vec<Option<bool>>,
}

pub(crate) struct Groups<'a> {
    pub count: usize,
    pub bounds: HashMap<&'a str, Bounds>,
}

impl Groups<'_> {
    /// For each group, whether `node` may come to `wanted` in one of its rows.
    pub(crate) fn may_be(&self, node: &Node, wanted: bool) -> Vec<bool> {
        let compare = |comparison: Comparison, left, right| {
            self.may_compare(if wanted { comparison } else { comparison.negated() }, left, right)
        };
        match &node.term {
            Term::Not(inner) => self.may_be(inner, !wanted),
            Term::Join(junction, parts) => self.join(*junction, wanted, parts.iter().map(|it| self.may_be(it, wanted))),
            Term::Compare(comparison, sides) => compare(*comparison, &sides[0], &sides[1]),
            Term::Between(parts) => {
                let [value, low, high] = &**parts;
                let bounds = [
                    compare(Comparison::AtLeast, value, low),
                    compare(Comparison::AtMost, value, high),
                ];
                self.join(Junction::And, wanted, bounds)
            }
            Term::In(value, items, _) => self.join(
                Junction::Or,
                wanted,
                items.iter().map(|item| compare(Comparison::Equal, value, item)),
            ),
            Term::IsNull(value) => match self.bounds_of(value) {
                Some(bounds) => possible(if wanted { &bounds.has_nulls } else { &bounds.has_values }),
                None => self.all(),
            },
            _ => self.all(),
        }
    }

    fn all(&self) -> Vec<bool> {
        vec![true; self.count]
    }

    fn join(&self, junction: Junction, wanted: bool, parts: impl IntoIterator<Item = Vec<bool>>) -> Vec<bool> {
        let needs_all = (junction == Junction::And) == wanted;
        let both = |(ours, theirs)| if needs_all { ours && theirs } else { ours || theirs };
        parts.into_iter().fold(vec![needs_all; self.count], |all, part| {
            all.into_iter().zip(part).map(both).collect()
        })
    }

    fn bounds_of(&self, node: &Node) -> Option<&Bounds> {
        if let Term::Column(path) = &node.term {
            self.bounds.get(&**path)
        } else {
            None
        }
    }

    fn may_compare(&self, comparison: Comparison, left: &Node, right: &Node) -> Vec<bool> {
        let (comparison, column, literal) = match (&left.term, &right.term) {
            (_, Term::Literal(literal)) => (comparison, left, literal),
            (Term::Literal(literal), _) => (comparison.mirrored(), right, literal),
            _ => return self.all(),
        };
        let Some(bounds) = self.bounds_of(column) else {
            return self.all();
        };
        let holds = |bound: &ArrayRef, comparison| holds(bound, comparison, literal).unwrap_or_else(|| self.all());
        let smallest = |comparison| holds(&bounds.smallest, comparison);
        let largest = |comparison| holds(&bounds.largest, comparison);
        let within = match comparison {
            Comparison::Less | Comparison::AtMost => smallest(comparison),
            Comparison::Greater | Comparison::AtLeast => largest(comparison),
            Comparison::Equal => self.join(
                Junction::And,
                true,
                [smallest(Comparison::AtMost), largest(Comparison::AtLeast)],
            ),
            Comparison::Unequal => self.join(Junction::Or, true, [smallest(comparison), largest(comparison)]),
        };
        self.join(Junction::And, true, [within, possible(&bounds.has_values)])
    }
}

fn holds(bound: &ArrayRef, comparison: Comparison, literal: &ArrayRef) -> Option<Vec<bool>> {
    let bound = Values::new(bound.clone()).plain().ok()?;
    let compared = compare(comparison, &bound, &Values::constant(literal.clone())).ok()?;
    Some(possible(&compared.array.as_boolean_opt()?.iter().collect::<Vec<_>>()))
}

fn possible(answers: &[Option<bool>]) -> Vec<bool> {
    answers.iter().map(|answer| *answer != Some(false)).collect()
}
