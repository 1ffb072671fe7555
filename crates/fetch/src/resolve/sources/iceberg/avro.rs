//! A snapshot's Avro files: its list of manifests, and each manifest's data files.

use apache_avro::types::Value;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::OPAQUE_PARTITION;

const DELETED: i64 = 2;
/// A longer value would not fit in a file's name.
const MAX_PARTITION_BYTES: usize = 60;

pub(super) struct ManifestFile {
    pub path: String,
    pub spec_id: i64,
    sequence: i64,
}

pub(super) struct DataFile {
    pub path: String,
    pub format: String,
    pub size: u64,
    /// Else it lists rows that are deleted.
    pub holds_rows: bool,
    /// Later commits have larger ones.
    pub sequence: i64,
    /// In the order of its manifest's spec. A null is absent.
    pub partition: Vec<Option<String>>,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::unreadable(format!(
        "it is cut short or is not one of Iceberg's Avro files: {:.300}",
        cause.to_string()
    ))
    .with_hint("check that the table is whole")
}

fn records(bytes: &[u8]) -> Result<impl Iterator<Item = Result<Value>>> {
    Ok(apache_avro::Reader::new(bytes)
        .map_err(damaged)?
        .map(|record| record.map_err(damaged)))
}

fn plain(value: &Value) -> &Value {
    if let Value::Union(_, inner) = value {
        inner
    } else {
        value
    }
}

fn members(record: &Value) -> &[(String, Value)] {
    if let Value::Record(members) = record {
        members
    } else {
        &[]
    }
}

fn member<'a>(record: &'a Value, name: &str) -> &'a Value {
    let found = members(record).iter().find(|(own, _)| own == name);
    found.map_or(&Value::Null, |(_, value)| plain(value))
}

fn number(record: &Value, name: &str) -> Option<i64> {
    match member(record, name) {
        Value::Int(number) => Some((*number).into()),
        Value::Long(number) => Some(*number),
        _ => None,
    }
}

fn text(record: &Value, name: &str) -> Result<String> {
    match member(record, name) {
        Value::String(text) => Ok(text.clone()),
        _ => Err(damaged(format_args!("a record has no {name}"))),
    }
}

/// With the size of each.
pub(super) fn manifest_files(bytes: &[u8]) -> Result<Vec<(ManifestFile, Option<i64>)>> {
    let manifest = |record: Value| {
        let file = ManifestFile {
            path: text(&record, "manifest_path")?,
            spec_id: number(&record, "partition_spec_id").unwrap_or(0),
            sequence: number(&record, "sequence_number").unwrap_or(0),
        };
        Ok((file, number(&record, "manifest_length")))
    };
    records(bytes)?.map(|record| manifest(record?)).collect()
}

/// Those that the snapshot still has. Avro does not show a cut between its blocks, so `size` must.
pub(super) fn data_files(bytes: &[u8], manifest: &ManifestFile, size: Option<i64>) -> Result<Vec<DataFile>> {
    if let Some(size) = size.filter(|size| *size > bytes.len() as i64) {
        return Err(damaged(format_args!(
            "its list promises {size} bytes, and it has {}",
            bytes.len()
        )));
    }
    let mut files = Vec::new();
    for entry in records(bytes)? {
        let entry = entry?;
        if number(&entry, "status") == Some(DELETED) {
            continue;
        }
        let file = member(&entry, "data_file");
        let size = number(file, "file_size_in_bytes").and_then(|size| size.try_into().ok());
        files.push(DataFile {
            path: text(file, "file_path")?,
            format: text(file, "file_format")?,
            size: size.ok_or_else(|| damaged("a record has no file_size_in_bytes"))?,
            holds_rows: number(file, "content").unwrap_or(0) == 0,
            sequence: number(&entry, "sequence_number").unwrap_or(manifest.sequence),
            partition: members(member(file, "partition"))
                .iter()
                .map(|(_, value)| spell(plain(value)))
                .collect(),
        });
    }
    Ok(files)
}

/// A time is the number of its units.
fn spell(value: &Value) -> Option<String> {
    let text = match value {
        Value::Null => return None,
        Value::Boolean(value) => Some(value.to_string()),
        Value::Int(number) => Some(number.to_string()),
        Value::Date(days) => {
            chrono::DateTime::from_timestamp(i64::from(*days) * 86_400, 0).map(|time| time.date_naive().to_string())
        }
        Value::Long(number)
        | Value::TimeMicros(number)
        | Value::TimestampMicros(number)
        | Value::TimestampNanos(number) => Some(number.to_string()),
        Value::Float(number) => Some(f64::from(*number).to_string()),
        Value::Double(number) => Some(number.to_string()),
        Value::String(text) if text != shardfeed_manifest::NULL_PARTITION => Some(text.clone()),
        _ => None,
    };
    let short = text.filter(|text| text.len() <= MAX_PARTITION_BYTES);
    Some(short.unwrap_or_else(|| OPAQUE_PARTITION.to_owned()))
}
