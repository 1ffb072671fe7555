//! The names of classes. The image folders of a Mix, which have each numbered their own from 0, get one numbering.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use shardfeed_condition::Condition;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::{Column, Manifest, some_of};

use crate::output::Output;

pub(crate) const LABEL: &str = "label";

/// The classes of all sources, where those of some differ.
pub(crate) struct SharedClasses(Vec<String>);

/// The shared number of each of one source's classes.
#[derive(Debug)]
pub(crate) struct Renumbering(Vec<i64>);

/// By the name of each label column among those that are read.
pub(crate) type Classes = Vec<(String, Vec<String>)>;

pub(crate) fn of_columns(schema: &[Column], sources: &[Arc<Manifest>], outputs: &[Output]) -> Classes {
    let of_first_folder = || {
        sources
            .iter()
            .map(|source| source.classes.clone())
            .find(|names| !names.is_empty())
    };
    let of_folders = SharedClasses::of(sources)
        .map(|shared| shared.0)
        .or_else(of_first_folder);
    let names = |column: &Column| {
        of_folders
            .as_ref()
            .filter(|_| column.name == LABEL)
            .unwrap_or(&column.classes)
            .clone()
    };
    let has = |name: &str| outputs.iter().any(|output| output.name() == name);
    let renamed = schema
        .iter()
        .filter(|column| column.name == LABEL && !has(LABEL) && has("labels"));
    schema
        .iter()
        .map(|column| (column.name.clone(), names(column)))
        .chain(renamed.map(|column| ("labels".to_owned(), names(column))))
        .filter(|(_, names)| !names.is_empty())
        .collect()
}

impl SharedClasses {
    pub(crate) fn of(sources: &[Arc<Manifest>]) -> Option<Self> {
        let lists = || {
            sources
                .iter()
                .map(|source| &source.classes)
                .filter(|classes| !classes.is_empty())
        };
        let first = lists().next()?;
        let all = || {
            lists()
                .flatten()
                .cloned()
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect()
        };
        lists().any(|classes| classes != first).then(|| Self(all()))
    }

    pub(crate) fn names(&self) -> &[String] {
        &self.0
    }

    pub(crate) fn renumbering(&self, source: &Manifest) -> Option<Renumbering> {
        let number = |name: &String| self.0.partition_point(|other| other < name) as i64;
        let numbers: Vec<i64> = source.classes.iter().map(number).collect();
        numbers
            .iter()
            .zip(0..)
            .any(|(number, own)| *number != own)
            .then_some(Renumbering(numbers))
    }

    /// `where` has seen each source's own numbers.
    pub(crate) fn refuse_conditions_on_labels(&self, source: &Manifest) -> Result<()> {
        let condition = source
            .recipe
            .choice
            .condition
            .as_deref()
            .map(Condition::parse)
            .transpose()?;
        let mut tested = condition.iter().flat_map(Condition::columns);
        if tested.any(|column| column.path == LABEL) && self.renumbering(source).is_some() {
            let message = format!("where tests `{LABEL}`, whose numbers mean other classes in each source of this Mix");
            return Err(
                Error::usage(message).with_hint("give all sources the same class folders, or mix only those wanted")
            );
        }
        Ok(())
    }

    pub(crate) fn describe(&self) -> String {
        let names = some_of(self.0.iter().map(String::as_str)).unwrap_or_default();
        format!("the sources have different classes, so `{LABEL}` numbers all of them, sorted by name: {names}")
    }
}

impl Renumbering {
    pub(crate) fn apply(&self, block: RecordBatch) -> Result<RecordBatch> {
        let Some((at, _)) = block.schema_ref().column_with_name(LABEL) else {
            return Ok(block);
        };
        let Some(labels) = block.column(at).as_primitive_opt::<Int64Type>() else {
            return Ok(block);
        };
        let shared = labels.try_unary::<_, Int64Type, _>(|own| {
            let shared = usize::try_from(own).ok().and_then(|own| self.0.get(own));
            shared
                .copied()
                .ok_or_else(|| Error::unreadable(format!("the manifest names no class for the label {own}")))
        })?;
        let mut columns = block.columns().to_vec();
        columns[at] = Arc::new(shared);
        RecordBatch::try_new(block.schema(), columns).map_err(|_| Error::panicked("renumbering classes"))
    }
}
