//! Rows on their way from a format to a table.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Field, Schema};
use shardfeed_error::Error;
use shardfeed_manifest::{Column, merge_schemas};
use shardfeed_table::{Block, Excerpts};

/// What a run of rows came to.
#[derive(Default)]
pub(crate) struct Part {
    pub blocks: Vec<Block>,
    pub rows: u64,
    pub tokens: u64,
    pub skipped: u64,
    /// With those that were left out.
    pub source_rows: u64,
    pub schema: Vec<Column>,
    /// Where sequences are to be counted.
    pub excerpts: Excerpts,
}

impl Part {
    /// Says that so many more rows of the file lie before these.
    pub(crate) fn after(mut self, rows: u64) -> Self {
        self.blocks.iter_mut().for_each(|block| block.follow(rows));
        self.source_rows += rows;
        self
    }

    pub(crate) fn extend(&mut self, next: Self) {
        let next = next.after(self.source_rows);
        self.source_rows = next.source_rows;
        if self.rows == 0 {
            self.schema = next.schema;
        } else if next.rows > 0 {
            merge_schemas(&mut self.schema, &next.schema);
        }
        self.blocks.extend(next.blocks);
        self.excerpts.append(next.excerpts);
        self.rows += next.rows;
        self.tokens += next.tokens;
        self.skipped += next.skipped;
    }
}

/// Parsed rows, with a description of each column.
pub(crate) struct Rows {
    pub batch: RecordBatch,
    pub schema: Vec<Column>,
    /// Bad rows that were left out.
    pub skipped: u64,
    /// Each row's place in the run that its format handed on, with those that were left out.
    pub origins: Vec<u32>,
    /// Once they are tokenised.
    pub tokens: u64,
    /// The JSON text of the columns that a stage reads, and whose values no one type holds.
    pub as_written: Vec<(String, ArrayRef)>,
    pub places: Places,
}

/// The bad rows of a run, each as the number of good ones before it.
#[derive(Default)]
pub(crate) struct Skipped(Vec<usize>);

impl Skipped {
    pub(crate) fn add(&mut self, good_before: usize) {
        self.0.push(good_before);
    }

    fn origins(&self, len: usize) -> Vec<u32> {
        let origin = |row: usize| (row + self.0.partition_point(|good_before| *good_before <= row)) as u32;
        (0..len).map(origin).collect()
    }
}

/// Where rows stand in their file, for a stage's errors. It is empty unless a stage asks for it.
#[derive(Default)]
pub(crate) struct Places {
    /// "line" or "row".
    pub unit: &'static str,
    pub numbers: Vec<u64>,
}

impl Places {
    pub(crate) fn lines(numbers: Vec<u64>) -> Self {
        Self { unit: "line", numbers }
    }

    pub(crate) fn describe(&self, row: usize) -> String {
        let number = self.numbers.get(row);
        number.map_or_else(
            || "has a bad row".to_owned(),
            |number| format!("{} {number}", self.unit),
        )
    }
}

impl Rows {
    /// For formats whose types are inferred, and so always allow nulls.
    pub(crate) fn new(columns: Vec<(Column, ArrayRef)>, len: usize, skipped: &Skipped) -> Result<Self, ArrowError> {
        let (schema, arrays): (Vec<Column>, Vec<ArrayRef>) = columns.into_iter().unzip();
        let fields = schema
            .iter()
            .zip(&arrays)
            .map(|(column, array)| Field::new(&column.name, array.data_type().clone(), true));
        Ok(Self {
            batch: batch_of(fields.collect(), arrays, len)?,
            schema,
            skipped: skipped.0.len() as u64,
            origins: skipped.origins(len),
            tokens: 0,
            as_written: Vec::new(),
            places: Places::default(),
        })
    }

    /// `keep` has no nulls.
    pub(crate) fn filtered(mut self, keep: &BooleanArray) -> Result<Self, ArrowError> {
        if keep.true_count() < keep.len() {
            self.batch = arrow_select::filter::filter_record_batch(&self.batch, keep)?;
            retain(&mut self.places.numbers, keep);
            retain(&mut self.origins, keep);
        }
        self.as_written.clear();
        Ok(self)
    }

    /// In place of the column of that name, or else last.
    pub(crate) fn with_column(mut self, column: Column, array: ArrayRef) -> Result<Self, ArrowError> {
        let field = Field::new(&column.name, array.data_type().clone(), true);
        let fields = self
            .batch
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.as_ref().clone());
        let mut columns: Vec<(Field, ArrayRef)> = fields.zip(self.batch.columns().to_vec()).collect();
        if let Some(at) = self.schema.iter().position(|other| other.name == column.name) {
            self.schema[at] = column;
            columns[at] = (field, array);
        } else {
            self.schema.push(column);
            columns.push((field, array));
        }
        let (fields, arrays) = columns.into_iter().unzip();
        Ok(Self {
            batch: batch_of(fields, arrays, self.batch.num_rows())?,
            ..self
        })
    }
}

pub(crate) fn retain<T>(values: &mut Vec<T>, keep: &BooleanArray) {
    let mut kept = keep.values().iter();
    values.retain(|_| kept.next() == Some(true));
}

pub(crate) fn batch_of(fields: Vec<Field>, arrays: Vec<ArrayRef>, len: usize) -> Result<RecordBatch, ArrowError> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
}

pub(crate) fn size_of_rows(batch: &RecordBatch) -> usize {
    let size = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap_or(0);
    batch.columns().iter().map(size).sum::<usize>().max(batch.num_rows())
}

pub(crate) fn unfit(name: &str, cause: ArrowError) -> Error {
    Error::unreadable(format!("the rows of `{name}` do not fit an Arrow table: {cause}"))
}
