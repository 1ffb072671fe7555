//! Which row groups of a Parquet file may hold a row that meets a condition, by the statistics in its footer.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, BooleanArray, new_null_array};
use arrow_schema::{DataType, Field, Fields};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{DataType as PhysicalType, DoubleType, FloatType};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use shardfeed_condition::{Bounds, Condition};

use crate::shard_file::FileAt;

const VALUES_AT_ONCE: usize = 1 << 16;

/// Statistics leave NaN out, and to SQL it is the largest number.
#[derive(Clone, Copy, PartialEq)]
enum Nan {
    Possible,
    Absent,
}

pub(super) fn may_match(condition: &Condition, file: &FileAt, footer: &ArrowReaderMetadata) -> Vec<bool> {
    let groups = footer.metadata().row_groups();
    let [with_nan, without] =
        [Nan::Possible, Nan::Absent].map(|nan| condition.may_hold(groups.len(), |path| bounds(footer, path, nan)));
    let leaves: Vec<usize> = condition
        .columns()
        .iter()
        .filter_map(|column| leaf(footer, &column.path))
        .collect();
    let holds_nan = |group: &RowGroupMetaData| {
        leaves.iter().any(|at| match group.column(*at).column_type() {
            Type::FLOAT => has_nan::<FloatType>(file, group, *at, |value| value.is_nan()),
            Type::DOUBLE => has_nan::<DoubleType>(file, group, *at, |value| value.is_nan()),
            _ => false,
        })
    };
    (0..groups.len())
        .map(|at| without[at] || with_nan[at] && holds_nan(&groups[at]))
        .collect()
}

fn leaf(footer: &ArrowReaderMetadata, path: &str) -> Option<usize> {
    let leaves = footer.parquet_schema().columns().iter().enumerate();
    let mut named = leaves.filter(|(_, leaf)| leaf.path().string() == path);
    let (at, only) = named.next().filter(|_| named.next().is_none())?;
    (only.max_rep_level() == 0).then_some(at)
}

fn field<'a>(fields: &'a Fields, names: &[String]) -> Option<&'a Field> {
    let (name, rest) = names.split_first()?;
    let found = fields.find(name)?.1;
    if let DataType::Struct(members) = found.data_type() {
        field(members, rest)
    } else {
        Some(found)
    }
}

fn bounds(footer: &ArrowReaderMetadata, path: &str, nan: Nan) -> Option<Bounds> {
    let at = leaf(footer, path)?;
    let groups = footer.metadata().row_groups();
    let statistics = || groups.iter().map(|group| group.column(at).statistics());
    let field = field(
        footer.schema().fields(),
        footer.parquet_schema().column(at).path().parts(),
    )?;
    let kind = field.data_type();
    // Old writers compared everything as signed bytes or numbers.
    let is_signed = kind.is_signed_integer() || kind.is_floating();
    if *kind == DataType::Float16 || !is_signed && statistics().flatten().any(|it| it.is_min_max_deprecated()) {
        return None;
    }
    let converter = StatisticsConverter::from_column_index(at, field, footer.parquet_schema()).ok()?;
    let largest = match nan {
        Nan::Possible if kind.is_floating() => new_null_array(kind, groups.len()),
        _ => without_nan(converter.row_group_maxes(groups).ok()?)?,
    };
    let nulls = || statistics().map(|statistics| statistics?.null_count_opt());
    Some(Bounds {
        smallest: without_nan(converter.row_group_mins(groups).ok()?)?,
        largest,
        has_nulls: nulls().map(|nulls| Some(nulls? > 0)).collect(),
        has_values: nulls()
            .zip(groups)
            .map(|(nulls, group)| Some(nulls? != group.num_rows() as u64))
            .collect(),
    })
}

/// A bound that an old writer gave as NaN says nothing.
fn without_nan(bounds: ArrayRef) -> Option<ArrayRef> {
    if !bounds.data_type().is_floating() {
        return Some(bounds);
    }
    let floats = arrow_cast::cast(&bounds, &DataType::Float64).ok()?;
    let is_nan = BooleanArray::from_unary(floats.as_primitive::<Float64Type>(), f64::is_nan);
    arrow_select::nullif::nullif(&bounds, &is_nan).ok()
}

/// Pages that cannot be read show none: the statistics have already spoken against their group.
fn has_nan<T: PhysicalType>(file: &FileAt, group: &RowGroupMetaData, at: usize, is_nan: fn(&T::T) -> bool) -> bool {
    let chunk = group.column(at);
    if let Some(count) = chunk.statistics().and_then(|statistics| statistics.nan_count_opt()) {
        return count > 0;
    }
    let Ok(pages) = SerializedPageReader::new(file.clone().into(), chunk, group.num_rows() as usize, None) else {
        return false;
    };
    let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
    let mut values = Vec::new();
    while reader
        .read_records(VALUES_AT_ONCE, Some(&mut Vec::new()), None, &mut values)
        .is_ok_and(|read| read.0 > 0)
    {
        if values.drain(..).any(|value| is_nan(&value)) {
            return true;
        }
    }
    false
}
