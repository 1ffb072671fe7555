//! A media folder's metadata, read whole so that a listing can join it to the files.

use std::io::{Seek, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{ArrowError, DataType};
use arrow_select::{concat::concat_batches, take::take};
use shardfeed_error::{Cancel, Error, Result};
use shardfeed_manifest::{Column, Digest, Reading, Recipe, ShardRecipe, merge_schemas};
use shardfeed_table::{Table, TableWriter, arrow_schema, conform, memory_file, seal};

use crate::decoder::{Decoder, Shard};
use crate::formats::Joined;
use crate::pool::Pool;
use crate::rows::{batch_of, unfit};

/// The rows of several files, one after the other, under one schema.
pub struct Metadata {
    batch: RecordBatch,
    /// Each file's number of rows, and its own columns.
    pub files: Vec<(usize, Vec<String>)>,
    /// What was guessed of the files.
    pub guesses: Vec<String>,
}

fn table_of(decoder: &Decoder, name: &str, bytes: &[u8], cancel: &Cancel) -> Result<Table> {
    let mut data = memory_file()?;
    data.write_all(bytes)
        .and_then(|()| data.rewind())
        .map_err(|cause| Error::io(format_args!("read `{name}`"), cause))?;
    let file = memory_file()?;
    let writer = TableWriter::new(&file, name)?;
    let shard = Shard {
        name,
        data: &mut data,
        companions: Vec::new(),
        recipe: &ShardRecipe::default(),
    };
    let decoded = decoder.decode(shard, Some(&writer), &AtomicU64::new(0), cancel)?;
    let key = Digest::of(name.as_bytes());
    writer.finish(key, &decoded.blocks, &decoded.counts)?;
    Table::map(&seal(&file)?, key)
}

impl Metadata {
    /// `files` are names with their bytes.
    pub fn read(files: &[(String, Vec<u8>)], reading: &Reading, pool: &Pool, cancel: &Cancel) -> Result<Self> {
        let recipe = Recipe {
            reading: reading.clone(),
            ..Recipe::default()
        };
        let decoder = Decoder::new(&recipe, None, pool.clone())?;
        let mut merged: Option<Vec<Column>> = None;
        let mut tables = Vec::new();
        let mut guesses = Vec::new();
        for (name, bytes) in files {
            let table = table_of(&decoder, name, bytes, cancel)?;
            guesses.extend(table.counts().guesses.iter().map(|guess| format!("`{name}`: {guess}")));
            let mut own = table.counts().schema.clone();
            own.iter_mut().for_each(|column| column.set_file(name));
            match &mut merged {
                _ if table.counts().rows == 0 => {}
                Some(merged) => merge_schemas(merged, &own),
                None => merged = Some(own),
            }
            tables.push(table);
        }
        let merged = merged.unwrap_or_default();
        if let Some(clash) = merged.iter().find_map(Column::describe_clash) {
            return Err(Error::unreadable(clash).with_hint("give it one type, or name it in --json-columns"));
        }
        let schema = arrow_schema(&merged)?;
        // A sample may have no row.
        let fields = schema
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true));
        let fields: Vec<_> = fields.collect();
        let mut blocks = Vec::new();
        for (table, (name, _)) in tables.iter().zip(files) {
            for at in 0..table.block_sizes().len() {
                let block = table.block(at)?;
                let len = block.num_rows();
                let arrays = fields
                    .iter()
                    .map(|field| conform(block.column_by_name(field.name()), field.data_type(), len));
                let conformed = arrays
                    .collect::<Result<_, _>>()
                    .and_then(|arrays| batch_of(fields.clone(), arrays, len));
                blocks.push(conformed.map_err(|cause| unfit(name, cause))?);
            }
        }
        let outline = |table: &Table| {
            let names = table.counts().schema.iter().map(|column| column.name.clone());
            (table.counts().rows as usize, names.collect())
        };
        Ok(Self {
            batch: concat_batches(&Arc::new(arrow_schema::Schema::new(fields)), &blocks).map_err(failed)?,
            files: tables.iter().map(outline).collect(),
            guesses,
        })
    }

    /// The columns of numbers or booleans, each with whether it has a null.
    pub fn numbers(&self) -> Vec<(String, bool)> {
        let columns = self.batch.schema_ref().fields().iter().zip(self.batch.columns());
        columns
            .filter(|(field, _)| field.data_type().is_numeric() || *field.data_type() == DataType::Boolean)
            .map(|(field, array)| (field.name().clone(), array.null_count() > 0))
            .collect()
    }

    /// A column of names or numbers, as text.
    pub fn texts(&self, column: &str) -> Result<Vec<Option<String>>> {
        let Some(array) = self.batch.column_by_name(column) else {
            return Ok(vec![None; self.batch.num_rows()]);
        };
        if array.data_type().is_nested() {
            return Err(
                Error::unreadable(format!("the metadata's `{column}` holds lists or objects"))
                    .with_hint("give each file a row or a column of its own"),
            );
        }
        let texts = arrow_cast::cast(array, &DataType::Utf8).map_err(failed)?;
        Ok(texts
            .as_string::<i32>()
            .iter()
            .map(|text| text.map(str::to_owned))
            .collect())
    }

    /// A pack's companion. Each of `columns` is a name here and its name there, and `files` are the pack's columns.
    pub fn encode(&self, rows: &[Option<usize>], columns: &[(String, String)], files: &[String]) -> Result<Vec<u8>> {
        let picks: UInt64Array = rows.iter().map(|row| row.map(|row| row as u64)).collect();
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for (field, array) in self.batch.schema_ref().fields().iter().zip(self.batch.columns()) {
            if let Some((_, name)) = columns.iter().find(|(own, _)| own == field.name()) {
                fields.push(field.as_ref().clone().with_name(name));
                arrays.push(take(array, &picks, None).map_err(failed)?);
            }
        }
        let batch = batch_of(fields, arrays, rows.len()).map_err(failed)?;
        let files = files.to_vec();
        Joined { files, batch }.to_bytes().map_err(failed)
    }
}

fn failed(cause: ArrowError) -> Error {
    Error::unreadable(format!("the metadata does not fit an Arrow table: {cause}"))
}
