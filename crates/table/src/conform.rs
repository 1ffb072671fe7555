//! Gives a block's column the type that the whole split has. Where they agree already it costs nothing.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, GenericListArray, MapArray, OffsetSizeTrait, StructArray, new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

/// `array` is `None` where the block lacks the column.
pub fn conform(array: Option<&ArrayRef>, target: &DataType, rows: usize) -> Result<ArrayRef, ArrowError> {
    let Some(array) = array.filter(|array| !array.data_type().is_null()) else {
        return Ok(new_null_array(target, rows));
    };
    let strictly = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(match (array.data_type(), target) {
        (from, to) if from == to => array.clone(),
        (DataType::Struct(_), DataType::Struct(members)) => {
            let array = array.as_struct();
            let conformed = members
                .iter()
                .map(|member| conform(array.column_by_name(member.name()), member.data_type(), rows));
            let conformed = conformed.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(
                members.clone(),
                conformed,
                array.nulls().cloned(),
                rows,
            )?)
        }
        (DataType::List(_), DataType::List(item)) => conform_list::<i32>(array, item)?,
        (DataType::LargeList(_), DataType::LargeList(item)) => conform_list::<i64>(array, item)?,
        (DataType::FixedSizeList(..), DataType::FixedSizeList(item, len)) => {
            let list = array.as_fixed_size_list();
            let items = conform(Some(list.values()), item.data_type(), list.values().len())?;
            Arc::new(FixedSizeListArray::try_new_with_length(
                item.clone(),
                *len,
                items,
                list.nulls().cloned(),
                rows,
            )?)
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), DataType::List(_)) => {
            let plain = DataType::List(Arc::new(Field::new_list_field(item.data_type().clone(), true)));
            conform(Some(&cast_with_options(array, &plain, &strictly)?), target, rows)?
        }
        (DataType::Map(..), DataType::Map(entry, sorted)) => {
            let (map, DataType::Struct(parts)) = (array.as_map(), entry.data_type()) else {
                return Err(ArrowError::CastError("a map's entries must be a struct".into()));
            };
            // Writers name the key and the value differently, so these go by position.
            let conformed = map
                .entries()
                .columns()
                .iter()
                .zip(parts)
                .map(|(part, field)| conform(Some(part), field.data_type(), part.len()));
            let entries = StructArray::try_new(parts.clone(), conformed.collect::<Result<_, _>>()?, None)?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries,
                map.nulls().cloned(),
                *sorted,
            )?)
        }
        _ => cast_with_options(array, target, &strictly)?,
    })
}

fn conform_list<O: OffsetSizeTrait>(array: &ArrayRef, item: &FieldRef) -> Result<ArrayRef, ArrowError> {
    let list = array.as_list::<O>();
    let items = conform(Some(list.values()), item.data_type(), list.values().len())?;
    Ok(Arc::new(GenericListArray::<O>::try_new(
        item.clone(),
        list.offsets().clone(),
        items,
        list.nulls().cloned(),
    )?))
}
