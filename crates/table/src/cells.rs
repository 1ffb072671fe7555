//! Columns whose cells are files, such as images: plain bytes, or the Hub's struct of `bytes` and `path`.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

/// The member of such a struct that holds the file.
pub const BYTES: &str = "bytes";

pub fn holds_files(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(members) => members
            .find(BYTES)
            .is_some_and(|(_, bytes)| holds_files(bytes.data_type())),
        other => matches!(other, DataType::Binary | DataType::LargeBinary | DataType::BinaryView),
    }
}

/// A row's bytes or text. Of a struct, those of its `member`.
pub fn cell<'a>(array: &'a ArrayRef, member: &str, row: usize) -> Option<&'a [u8]> {
    Some(match array.data_type() {
        _ if array.is_null(row) => return None,
        DataType::Struct(_) => return cell(array.as_struct().column_by_name(member)?, member, row),
        DataType::Binary => array.as_binary::<i32>().value(row),
        DataType::LargeBinary => array.as_binary::<i64>().value(row),
        DataType::BinaryView => array.as_binary_view().value(row),
        DataType::Utf8 => array.as_string::<i32>().value(row).as_bytes(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).as_bytes(),
        _ => return None,
    })
}
