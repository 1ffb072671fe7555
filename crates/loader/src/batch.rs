//! A gathered batch.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, FixedSizeListArray, PrimitiveArray, downcast_primitive};
use arrow_buffer::Buffer;
use arrow_schema::{ArrowError, DataType};

use crate::pool::Pooled;

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dtype {
    /// Arrow's name for it, which is also numpy's.
    pub name: &'static str,
    pub bytes: usize,
}

impl Dtype {
    pub const U8: Self = Self::new("uint8", 1);
    pub const U16: Self = Self::new("uint16", 2);
    pub const U32: Self = Self::new("uint32", 4);
    pub const I32: Self = Self::new("int32", 4);
    pub const I64: Self = Self::new("int64", 8);
    pub const F32: Self = Self::new("float32", 4);
    pub const F64: Self = Self::new("float64", 8);
    pub const F16: Self = Self::new("float16", 2);
    /// numpy has no such type, so it gets the bits as int16.
    pub const BF16: Self = Self::new("bfloat16", 2);
    pub const BOOL: Self = Self::new("bool", 1);
    const OTHERS: [Self; 4] = [
        Self::new("int8", 1),
        Self::new("int16", 2),
        Self::I32,
        Self::new("uint64", 8),
    ];

    const fn new(name: &'static str, bytes: usize) -> Self {
        Self { name, bytes }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [
            Self::U8,
            Self::U16,
            Self::U32,
            Self::I64,
            Self::F16,
            Self::F32,
            Self::F64,
            Self::BOOL,
        ];
        all.into_iter().chain(Self::OTHERS).find(|dtype| dtype.name == name)
    }
}

/// Contiguous rows, in memory that nothing else refers to. The column's `Output` has their type and shape.
#[derive(Debug)]
pub struct Tensor {
    pub memory: Pooled,
    /// The whole shape, where the output's type and the batch's rows do not give it.
    pub shape: Option<Vec<usize>>,
}

impl Tensor {
    pub(crate) fn new(memory: Pooled) -> Self {
        Self { memory, shape: None }
    }

    /// Whether `into_array` can make this type.
    pub(crate) fn fits(data_type: &DataType) -> bool {
        match data_type {
            DataType::FixedSizeList(item, _) => item.data_type().is_primitive(),
            other => other.is_primitive(),
        }
    }

    pub(crate) fn into_array(self, data_type: &DataType, rows: usize) -> Result<ArrayRef, ArrowError> {
        let bytes = Buffer::from(bytes::Bytes::from_owner(self.memory));
        macro_rules! scalars {
            ($kind:ty) => {
                Arc::new(PrimitiveArray::<$kind>::new(bytes.into(), None)) as ArrayRef
            };
        }
        let of_type = |leaf: &DataType| {
            downcast_primitive! {
                leaf => (scalars),
                other => unreachable!("{other} is not a tensor's type"),
            }
        };
        let DataType::FixedSizeList(item, len) = data_type else {
            return Ok(of_type(data_type));
        };
        let items = of_type(item.data_type());
        Ok(Arc::new(FixedSizeListArray::try_new_with_length(
            item.clone(),
            *len,
            items,
            None,
            rows,
        )?))
    }
}

#[derive(Debug)]
pub enum Values {
    Tensor(Tensor),
    /// A batch of one for each row, where their shapes may differ.
    Apart(Vec<Tensor>),
    /// May be a view of a table.
    Array(ArrayRef),
    /// Rows of the tables' arrays that are yet to be joined, for a consumer that copies each value anyway.
    Pieces(Vec<(ArrayRef, Range<usize>)>),
    /// One for the whole batch.
    Scalar(Scalar),
}

#[derive(Debug, Clone, Copy)]
pub enum Scalar {
    Flag(bool),
    Number(usize),
}

#[derive(Debug)]
pub struct Batch {
    pub rows: usize,
    /// In the order of the Loader's outputs.
    pub columns: Vec<Values>,
    /// Empty unless the Loader counts by source.
    pub(crate) portions: Vec<Portion>,
}

/// Some of a batch's samples, which are from one source.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Portion {
    pub source: usize,
    pub samples: u64,
    pub tokens: u64,
}

/// The items of a list array's rows, or `None` if it is not one.
pub(crate) fn list_items(array: &ArrayRef) -> Option<ArrayRef> {
    fn of_list<O: arrow_array::OffsetSizeTrait>(array: &ArrayRef) -> ArrayRef {
        let list = array.as_list::<O>();
        let start = list.offsets().first().as_usize();
        let end = list.offsets().last().as_usize();
        list.values().slice(start, end - start)
    }
    match array.data_type() {
        DataType::List(_) => Some(of_list::<i32>(array)),
        DataType::LargeList(_) => Some(of_list::<i64>(array)),
        DataType::FixedSizeList(..) => Some(array.as_fixed_size_list().values().clone()),
        _ => None,
    }
}
