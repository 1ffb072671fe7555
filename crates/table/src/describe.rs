//! Reads off a block's values what its types alone do not say.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, OffsetSizeTrait, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use shardfeed_manifest::{Column, Place};

use crate::types::{column_of, declared_shape};

/// The schema of a block whose file declares its types.
pub fn describe(batch: &RecordBatch) -> Vec<Column> {
    let described = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(|(field, array)| {
            let mut column = column_of(field);
            weigh_integers(&mut column, array);
            column
        });
    described.collect()
}

fn weigh_integers(column: &mut Column, array: &ArrayRef) {
    fn weigh<T: ArrowPrimitiveType<Native: Into<i128>>>(column: &mut Column, array: &ArrayRef) {
        for value in array.as_primitive::<T>().iter().flatten().map(Into::into) {
            column.evidence.negative |= value < 0;
            if value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS {
                column.evidence.wide = Some(Place::default());
            }
        }
    }
    let children = match array.data_type() {
        DataType::Int8 => return weigh::<Int8Type>(column, array),
        DataType::Int16 => return weigh::<Int16Type>(column, array),
        DataType::Int32 => return weigh::<Int32Type>(column, array),
        DataType::Int64 => return weigh::<Int64Type>(column, array),
        DataType::UInt64 => return weigh::<UInt64Type>(column, array),
        DataType::Decimal128(..) => return weigh::<Decimal128Type>(column, array),
        DataType::Timestamp(unit, _) | DataType::Duration(unit) => return weigh_times(column, array, *unit),
        DataType::Dictionary(..) => {
            if let Some(values) = column.fields.get_mut(1) {
                weigh_integers(values, array.as_any_dictionary().values());
            }
            return;
        }
        DataType::Struct(_) => array.as_struct().columns().to_vec(),
        DataType::Map(..) => vec![std::sync::Arc::new(array.as_map().entries().clone()) as ArrayRef],
        _ => items(array).map(|(items, _)| items).into_iter().collect(),
    };
    column
        .fields
        .iter_mut()
        .zip(&children)
        .for_each(|(field, child)| weigh_integers(field, child));
}

fn weigh_times(column: &mut Column, array: &ArrayRef, unit: TimeUnit) {
    let Ok(counts) = arrow_cast::cast(array, &DataType::Int64) else {
        return;
    };
    let nanoseconds: i64 = match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    };
    column.evidence.whole_microseconds = true;
    for count in counts.as_primitive::<Int64Type>().iter().flatten() {
        match count.checked_mul(nanoseconds) {
            Some(time) => column.evidence.whole_microseconds &= time % 1000 == 0,
            None => column.evidence.wide = Some(Place::default()),
        }
    }
}

/// A list's items, and the one length of its rows if they have one.
fn items(array: &ArrayRef) -> Option<(ArrayRef, Option<usize>)> {
    fn of_list<O: OffsetSizeTrait>(array: &ArrayRef) -> (ArrayRef, Option<usize>) {
        let list = array.as_list::<O>();
        let start = list.offsets()[0].as_usize();
        let end = list.offsets()[list.len()].as_usize();
        let first = list
            .offsets()
            .lengths()
            .next()
            .filter(|len| *len > 0 && list.null_count() == 0);
        let len = first.filter(|first| list.offsets().lengths().all(|len| len == *first));
        (list.values().slice(start, end - start), len)
    }
    match array.data_type() {
        DataType::List(_) => Some(of_list::<i32>(array)),
        DataType::LargeList(_) => Some(of_list::<i64>(array)),
        DataType::FixedSizeList(_, len) => Some((array.as_fixed_size_list().values().clone(), Some(*len as usize))),
        _ => None,
    }
}

/// Sets a top-level column's `shape` and `nulls`.
pub fn measure(column: &mut Column, array: &ArrayRef) {
    if !column.leaf().is_numeric() {
        return;
    }
    let mut level = array.clone();
    let mut shape = Vec::new();
    let mut nulls = array.null_count() > 0;
    while let Some((items, len)) = items(&level) {
        let Some(len) = len else { return };
        shape.push(len);
        nulls |= items.null_count() > 0;
        level = items;
    }
    // Lists that merely happen to be equally long stay lists when they have holes.
    if nulls && matches!(column.kind.as_str(), "list" | "large_list") {
        return;
    }
    let size = |shape: &[usize]| shape.iter().try_fold(1usize, |size, len| size.checked_mul(*len));
    let declared = declared_shape(column).filter(|declared| size(declared) == size(&shape));
    column.nulls = nulls;
    column.shape = (!shape.is_empty()).then(|| declared.unwrap_or(shape));
}
