//! Little-endian numbers as Arrow arrays.

use std::sync::Arc;

use arrow_array::{ArrayRef, ArrowPrimitiveType, ListArray, PrimitiveArray, downcast_primitive};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field};

/// By NumPy's name.
pub(crate) fn type_named(name: &str) -> Option<DataType> {
    Some(match name {
        "uint8" => DataType::UInt8,
        "uint16" => DataType::UInt16,
        "uint32" => DataType::UInt32,
        "uint64" => DataType::UInt64,
        "int8" => DataType::Int8,
        "int16" => DataType::Int16,
        "int32" => DataType::Int32,
        "int64" => DataType::Int64,
        "float16" => DataType::Float16,
        "float32" => DataType::Float32,
        "float64" => DataType::Float64,
        _ => return None,
    })
}

/// `kind` is NumPy's name.
pub(crate) fn numbers(kind: &str, bytes: &[u8]) -> Result<ArrayRef, ArrowError> {
    fn typed<T: ArrowPrimitiveType>(bytes: &[u8]) -> Option<ArrayRef> {
        let array = || Arc::new(PrimitiveArray::<T>::new(Buffer::from_slice_ref(bytes).into(), None)) as ArrayRef;
        bytes.len().is_multiple_of(size_of::<T::Native>()).then(array)
    }
    macro_rules! typed {
        ($kind:ty) => {
            typed::<$kind>(bytes)
        };
    }
    let array = type_named(kind).and_then(|kind| {
        downcast_primitive! {
            kind => (typed),
            _ => None,
        }
    });
    array.ok_or_else(|| ArrowError::ParseError(format!("{} bytes are no whole number of {kind}", bytes.len())))
}

pub(crate) fn lists(items: ArrayRef, lengths: Vec<usize>) -> Result<ArrayRef, ArrowError> {
    i32::try_from(items.len()).map_err(|_| ArrowError::OffsetOverflowError(items.len()))?;
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(ListArray::try_new(item, offsets, items, None)?))
}
