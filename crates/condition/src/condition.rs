//! A parsed condition, and the errors that point into its text.

use arrow_array::BooleanArray;
use shardfeed_error::{Error, Result};

use crate::bounds::{Bounds, Groups};
use crate::evaluate::Evaluation;
use crate::known;
use crate::parse::parse;
use crate::tree::{Fault, Node, Place, Term};
use crate::values::Values;

const MAX_BYTES: usize = 1 << 20;
/// The parser's tree is walked and dropped by recursion.
const PARSER_STACK_BYTES: usize = 256 << 20;
/// How much of a line an error shows before its place, and after it.
const SHOWN: usize = 60;

#[derive(Debug)]
pub struct Condition {
    text: String,
    root: Node,
    columns: Vec<ColumnUse>,
}

/// A column that a condition names.
#[derive(Debug)]
pub struct ColumnUse {
    /// With dots between a column and its members.
    pub path: String,
    /// The condition asks whether it is null.
    pub may_be_absent: bool,
    place: Place,
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::usage(format!(
                "where is longer than the limit of {} MiB",
                MAX_BYTES >> 20
            )));
        }
        let parsed = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(scope, || parse(text));
            let thread = thread.map_err(|cause| Error::io("start a thread", cause))?;
            thread.join().map_err(|_| Error::panicked("parsing a condition"))
        });
        let root = parsed?.map_err(|fault| explain(text, fault))?;
        let mut columns = Vec::new();
        find_columns(&root, &mut columns);
        Ok(Self {
            text: text.to_owned(),
            root,
            columns,
        })
    }

    pub fn columns(&self) -> &[ColumnUse] {
        &self.columns
    }

    /// Whether it holds for each of `rows` rows. A column for which `find` has nothing is null.
    pub fn evaluate(&self, rows: usize, find: impl Fn(&str) -> Result<Option<Values>>) -> Result<BooleanArray> {
        let mut evaluation = Evaluation {
            rows,
            columns: Default::default(),
        };
        for ColumnUse { path, .. } in &self.columns {
            evaluation
                .columns
                .extend(find(path)?.map(|values| (path.as_str(), values)));
        }
        evaluation.truth(&self.root).map_err(|fault| explain(&self.text, fault))
    }

    /// Whether it may hold for some row in each of `count` groups.
    pub fn may_hold(&self, count: usize, bounds_of: impl Fn(&str) -> Option<Bounds>) -> Vec<bool> {
        let bounds = self
            .columns
            .iter()
            .filter_map(|column| Some((column.path.as_str(), bounds_of(&column.path)?)));
        Groups {
            count,
            bounds: bounds.collect(),
        }
        .may_be(&self.root, true)
    }

    /// Whether it may hold for a row, of which `find` has some of the values.
    pub fn may_hold_with(&self, find: impl Fn(&str) -> Option<Values>) -> bool {
        let columns = self
            .columns
            .iter()
            .filter_map(|column| Some((column.path.as_str(), find(&column.path)?)));
        let evaluation = Evaluation {
            rows: 1,
            columns: columns.collect(),
        };
        known::may_be(&evaluation, &self.root, true)
    }

    /// `holder` has just the `known` columns.
    pub fn no_such_column(&self, column: &ColumnUse, holder: &str, known: &[String]) -> Error {
        let path = &column.path;
        let cause = format!(
            "there is no column `{path:.80}` in {holder}; the columns are: {:.1000}",
            known.join(", ")
        );
        let likeness =
            |name: &&String| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &path.to_lowercase());
        let nearest = known
            .iter()
            .filter(|name| likeness(name) > 0.6)
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let quotes = || "text goes in 'single quotes', and a name in \"double quotes\" or none".to_owned();
        explain(&self.text, column.place.fault(cause))
            .with_hint(nearest.map_or_else(quotes, |name| format!("did you mean `{name}`?")))
    }
}

fn find_columns(node: &Node, columns: &mut Vec<ColumnUse>) {
    if let Term::Column(path) = &node.term
        && !columns.iter().any(|column| column.path == *path)
    {
        columns.push(ColumnUse {
            path: path.clone(),
            may_be_absent: false,
            place: node.place,
        });
    }
    node.children()
        .into_iter()
        .for_each(|child| find_columns(child, columns));
    if let Term::IsNull(tested) = &node.term
        && let Term::Column(path) = &tested.term
    {
        columns
            .iter_mut()
            .filter(|column| column.path == *path)
            .for_each(|column| column.may_be_absent = true);
    }
}

fn explain(text: &str, Fault { place, cause, hint }: Fault) -> Error {
    let line = text.lines().nth(place.line as usize - 1).unwrap_or_default();
    let before = place.column as usize - 1;
    let skipped = before.saturating_sub(SHOWN);
    let shown = line
        .chars()
        .skip(skipped)
        .take(2 * SHOWN)
        .map(|it| if it.is_control() { ' ' } else { it });
    let shown: String = shown.collect();
    let indent = " ".repeat(before - skipped);
    Error {
        hint: hint.map(str::to_owned),
        ..Error::usage(format!("where: {cause}\n  {shown}\n  {indent}^"))
    }
}
