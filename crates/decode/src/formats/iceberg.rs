//! Gives the rows of an Iceberg table's Parquet file the table's present columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, RecordBatch, StructArray};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::TableField;

use crate::folders::decoded;
use crate::job::Job;
use crate::rows::batch_of;
use crate::table_types::{arrow_field, constant, convert};

/// The table's columns that a job wants.
pub(super) struct Projection<'a> {
    job: &'a Job<'a>,
    wanted: Vec<&'a TableField>,
}

impl<'a> Projection<'a> {
    /// `None` unless the file is an Iceberg table's.
    pub(super) fn of(job: &'a Job<'a>, file: &Schema) -> Result<Option<Self>> {
        let table = &job.recipe.table_schema;
        if table.is_empty() {
            return Ok(None);
        }
        let has_ids = file.fields().iter().any(|field| id_of(field).is_some());
        if !has_ids && table.iter().all(|field| field.mapped_names.is_empty()) {
            let message = format!("`{}` has no field ids, and its table maps no names to them", job.name);
            return Err(Error::unreadable(message)
                .with_hint("set the table's schema.name-mapping.default, or rewrite its files"));
        }
        job.require_text(table.iter().map(|field| field.name.as_str()))?;
        let wanted = table.iter().filter(|field| job.wants(&field.name)).collect();
        Ok(Some(Self { job, wanted }))
    }

    /// The places of the file's columns that must be read.
    pub(super) fn roots(&self, file: &Schema) -> Vec<usize> {
        self.wanted
            .iter()
            .filter_map(|field| place_of(field, file.fields()))
            .collect()
    }

    /// Whether the file's statistics under this path are those of the table's column of that name.
    pub(super) fn is_named_alike(&self, path: &str, file: &Schema) -> bool {
        let own = self.wanted.iter().find(|field| field.name == path);
        own.is_some_and(|field| place_of(field, file.fields()) == file.index_of(path).ok())
    }

    pub(super) fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |field: &&TableField| {
            let array = match place_of(field, batch.schema_ref().fields()) {
                Some(at) => conform(batch.column(at), field),
                None => self.absent(field, batch.num_rows()),
            };
            array
                .and_then(|array| Ok((arrow_field(field)?, array)))
                .map_err(|cause| {
                    let message = format!(
                        "cannot read the column `{}` of `{}`: {cause}",
                        field.name, self.job.name
                    );
                    Error::unreadable(message).with_hint("ask for the other columns by name")
                })
        };
        let (fields, arrays) = self.wanted.iter().map(column).collect::<Result<_>>()?;
        batch_of(fields, arrays, batch.num_rows()).map_err(|cause| self.job.unfit(cause))
    }

    fn absent(&self, field: &TableField, len: usize) -> Result<ArrayRef, ArrowError> {
        let mut folders = self.job.shard.partitions.iter().map(|(key, value)| decoded(key, value));
        match folders.find(|(key, _)| *key == field.name) {
            Some((_, value)) => constant(field, value.as_deref(), len),
            None => constant(field, field.default.as_deref(), len),
        }
    }
}

fn id_of(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn place_of(wanted: &TableField, among: &Fields) -> Option<usize> {
    let is_it = |field: &FieldRef| {
        id_of(field).map_or_else(|| wanted.mapped_names.contains(field.name()), |id| id == wanted.id)
    };
    among.iter().position(is_it)
}

fn conform(array: &ArrayRef, field: &TableField) -> Result<ArrayRef, ArrowError> {
    let to = arrow_field(field)?.data_type().clone();
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to, &field.fields[..]) {
        (DataType::Struct(has), DataType::Struct(fields), members) => {
            let member = |member| match place_of(member, has) {
                Some(at) => conform(array.as_struct().column(at), member),
                None => constant(member, member.default.as_deref(), array.len()),
            };
            let arrays = members.iter().map(member).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, array.len())?)
        }
        (DataType::List(_), DataType::List(item), [element]) => {
            let list = array.as_list::<i32>();
            let items = conform(list.values(), element)?;
            Arc::new(ListArray::try_new(item, list.offsets().clone(), items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, _), [key, value]) => {
            let map = array.as_map();
            let pair = vec![arrow_field(key)?.with_nullable(false), arrow_field(value)?];
            let arrays = vec![conform(map.keys(), key)?, conform(map.values(), value)?];
            let entries = StructArray::try_new(pair.into(), arrays, None)?;
            Arc::new(MapArray::try_new(entry, map.offsets().clone(), entries, nulls, false)?)
        }
        (_, to, _) => convert(array, &to)?,
    })
}
