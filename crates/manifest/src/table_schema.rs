//! The columns of an Iceberg table. Its files were written under older names and types, and are matched by id.

use serde::{Deserialize, Serialize};

/// How Hive names the folder of a null.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// Stands in a file's name for a partition's value that has no short text.
pub const OPAQUE_PARTITION: &str = "__OPAQUE_PARTITION__";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableField {
    pub id: i32,
    pub name: String,
    /// Iceberg's name for it, such as `long`, `decimal(9, 2)` or `struct`.
    #[serde(rename = "type")]
    pub kind: String,
    /// A struct's members, a list's element, or a map's key and value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<TableField>,
    /// What it is called in files that have no ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mapped_names: Vec<String>,
    /// Its value in files that are older than it. Absent means null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}
