//! What the `key=value` folders in a file's name say of its rows.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use shardfeed_condition::{Condition, Values};
use shardfeed_manifest::{NULL_PARTITION, OPAQUE_PARTITION, TableField, partitions};

use crate::cells::constant_column;
use crate::table_types::constant;

/// A key and its value, which is absent for a null.
pub(crate) fn decoded<'a>(key: &'a str, value: &'a str) -> (Cow<'a, str>, Option<Cow<'a, str>>) {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    (decode(key), Some(decode(value)).filter(|value| value != NULL_PARTITION))
}

/// Whether a row of the file `name` may meet `condition`, as far as its folders tell.
pub fn folders_may_match(condition: &Condition, name: &str, table_schema: &[TableField]) -> bool {
    condition.may_hold_with(|path| {
        let mut folders = partitions(name).map(|(key, value)| decoded(key, value));
        let (_, value) = folders.find(|(key, value)| key == path && value.as_deref() != Some(OPAQUE_PARTITION))?;
        if let Some(field) = table_schema.iter().find(|field| field.name == path) {
            return constant(field, value.as_deref(), 1).ok().map(Values::new);
        }
        let (column, array) = constant_column(path, value.as_deref().unwrap_or_default(), 1);
        Some(if column.evidence.spelled {
            Values::spelled(array)
        } else {
            Values::new(array)
        })
    })
}
