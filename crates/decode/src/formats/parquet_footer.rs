//! A Parquet file's footer, mended where its writer or the reader's defaults would lose rows or change values.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::job::Job;
use crate::shard_file::FileAt;

type Result<T> = std::result::Result<T, ParquetError>;

const TIMES_AT_ONCE: usize = 8192;

/// With the number of rows.
pub(crate) fn load(job: &Job, file: &FileAt) -> Result<(ArrowReaderMetadata, u64)> {
    // An Iceberg table has its own types, and needs the field ids of Parquet's schema.
    let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(!job.recipe.table_schema.is_empty());
    let mut footer = ArrowReaderMetadata::load(file, options())?;
    let groups = footer.metadata().row_groups();
    let about = footer.metadata().file_metadata();
    let rows = groups.iter().try_fold(0i64, |sum, group| {
        sum.checked_add(Some(group.num_rows()).filter(|n| *n >= 0)?)
    });
    let rows = rows.ok_or_else(|| ParquetError::General("its footer has an impossible row count".into()))?;
    // Some writers leave the file's own count at 0. The row groups have the true one.
    if about.num_rows() != rows {
        let keys = about.key_value_metadata().cloned();
        let about = FileMetaData::new(about.version(), rows, None, keys, about.schema_descr_ptr(), None);
        let mended = Arc::new(ParquetMetaData::new(about, groups.to_vec()));
        footer = ArrowReaderMetadata::try_new(mended, options())?;
    }
    let far = if job.shard.by_first_rules {
        Vec::new()
    } else {
        far_dates(job, file, &footer)?
    };
    if far.contains(&true) {
        job.findings.revise();
        let mut far = far.into_iter();
        let fields: Vec<_> = footer
            .schema()
            .fields()
            .iter()
            .map(|field| in_microseconds(field, &mut far))
            .collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        footer = ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?;
    }
    Ok((footer, rows as u64))
}

/// For each leaf, whether it is Spark's INT96 with a date that nanoseconds cannot hold.
///
/// Columns that are not wanted count too, so that the fingerprint does not depend on the request.
fn far_dates(job: &Job, file: &FileAt, footer: &ArrowReaderMetadata) -> Result<Vec<bool>> {
    let is_far = |time: &Int96| time.to_micros().checked_mul(1000).is_none();
    let is_finer = |time: &Int96| (u64::from(time.data()[1]) << 32 | u64::from(time.data()[0])) % 1000 != 0;
    let mut leaves = Vec::new();
    for (at, leaf) in footer.parquet_schema().columns().iter().enumerate() {
        let mut has_far = false;
        let mut has_finer = false;
        for group in footer
            .metadata()
            .row_groups()
            .iter()
            .filter(|_| leaf.physical_type() == Type::INT96)
        {
            let pages =
                SerializedPageReader::new(file.clone().into(), group.column(at), group.num_rows() as usize, None)?;
            let mut reader = ColumnReaderImpl::<Int96Type>::new(leaf.clone(), Box::new(pages));
            let mut times = Vec::new();
            while !job.cancel.is_cancelled()
                && reader
                    .read_records(TIMES_AT_ONCE, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut times)?
                    .0
                    > 0
            {
                has_far |= times.iter().any(is_far);
                has_finer |= times.iter().any(is_finer);
                times.clear();
            }
        }
        let name = &leaf.path().parts()[0];
        if has_far && has_finer && job.wants(name) {
            let cause = format!("column `{name}` has both nanoseconds and dates outside 1677 to 2262, as no type does");
            return Err(ParquetError::General(cause));
        }
        leaves.push(has_far);
    }
    Ok(leaves)
}

/// `far` has an answer for each leaf, in order.
fn in_microseconds(field: &FieldRef, far: &mut impl Iterator<Item = bool>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(|it| in_microseconds(it, far)).collect()),
        DataType::List(item) => DataType::List(in_microseconds(item, far)),
        DataType::LargeList(item) => DataType::LargeList(in_microseconds(item, far)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(in_microseconds(item, far), *len),
        DataType::Map(entries, sorted) => DataType::Map(in_microseconds(entries, far), *sorted),
        leaf => match (far.next(), leaf) {
            (Some(true), DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}
