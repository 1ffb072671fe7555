//! Works out a condition's tree for a run of rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_arith::boolean::{and_kleene, is_null, not, or_kleene};
use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray};
use arrow_schema::DataType;

use crate::operations::{self, Misfit};
use crate::tree::{Comparison, Fault, Junction, Node, Term};
use crate::values::Values;

type Result<T> = std::result::Result<T, Fault>;

pub(crate) struct Evaluation<'a> {
    pub rows: usize,
    /// One that is not here is null.
    pub columns: HashMap<&'a str, Values>,
}

fn fault(node: &Node, misfit: impl Into<Misfit>) -> Fault {
    match misfit.into() {
        Misfit::Types(cause) => node.place.fault(cause).with_hint(
            "text goes in single quotes, and a class goes by its number; `shardfeed inspect SOURCE` shows the types",
        ),
        Misfit::Values(cause) => node.place.fault(format!("{:.200}", cause.to_string())),
    }
}

impl Evaluation<'_> {
    pub(crate) fn truth(&self, node: &Node) -> Result<BooleanArray> {
        self.for_each_row(node, &self.values(node)?)
    }

    fn for_each_row(&self, node: &Node, values: &Values) -> Result<BooleanArray> {
        match values.array.as_boolean_opt() {
            Some(one) if values.is_constant => Ok(vec![one.is_valid(0).then(|| one.value(0)); self.rows].into()),
            Some(each) => Ok(each.clone()),
            None if *values.kind() == DataType::Null => Ok(BooleanArray::new_null(self.rows)),
            None => Err(node
                .place
                .fault(format!("this is {}, and not true or false", values.describe()))),
        }
    }

    fn values(&self, node: &Node) -> Result<Values> {
        let outcome = match &node.term {
            Term::Column(path) => {
                return self.columns.get(&**path).map_or(Ok(Values::null()), |found| {
                    found.clone().plain().map_err(|cause| fault(node, cause))
                });
            }
            Term::Literal(value) => return Ok(Values::constant(value.clone())),
            Term::Not(inner) => not(&self.truth(inner)?).map(of_truth).map_err(Misfit::from),
            Term::Join(junction, parts) => return self.join(node, *junction, parts.iter().map(|it| self.truth(it))),
            Term::Compare(comparison, sides) => {
                operations::compare(*comparison, &self.values(&sides[0])?, &self.values(&sides[1])?)
            }
            Term::Between(parts) => {
                let [value, low, high] = &**parts;
                let value = self.values(value)?;
                let bounds = [(Comparison::AtLeast, low), (Comparison::AtMost, high)];
                return self.join(
                    node,
                    Junction::And,
                    bounds.into_iter().map(|(by, it)| self.compare(by, &value, it)),
                );
            }
            Term::In(value, items, set) => {
                let value = self.values(value)?;
                let each = items.iter().map(|item| self.compare(Comparison::Equal, &value, item));
                let found = set.as_ref().and_then(|set| operations::look_up(&value, set));
                return found.map_or_else(|| self.join(node, Junction::Or, each), Ok);
            }
            Term::Like(value, pattern, case) => operations::like(&self.values(value)?, pattern, *case),
            Term::IsNull(value) => {
                let value = self.values(value)?;
                is_null(&value.array)
                    .map(|nulls| value.with(Arc::new(nulls)))
                    .map_err(Misfit::from)
            }
            Term::Calculate(operator, sides) => {
                operations::calculate(*operator, &self.values(&sides[0])?, &self.values(&sides[1])?)
            }
            Term::Call(function, value) => operations::call(*function, &self.values(value)?),
        };
        outcome.map_err(|misfit| fault(node, misfit))
    }

    fn compare(&self, comparison: Comparison, value: &Values, other: &Node) -> Result<BooleanArray> {
        let compared = operations::compare(comparison, value, &self.values(other)?);
        self.for_each_row(other, &compared.map_err(|misfit| fault(other, misfit))?)
    }

    fn join(&self, node: &Node, by: Junction, parts: impl Iterator<Item = Result<BooleanArray>>) -> Result<Values> {
        let kernel = if by == Junction::And { and_kleene } else { or_kleene };
        let joined = parts.reduce(|all, part| kernel(&all?, &part?).map_err(|cause| fault(node, cause)));
        joined
            .unwrap_or_else(|| Ok(vec![by == Junction::And; self.rows].into()))
            .map(of_truth)
    }
}

fn of_truth(truth: BooleanArray) -> Values {
    Values::new(Arc::new(truth))
}
