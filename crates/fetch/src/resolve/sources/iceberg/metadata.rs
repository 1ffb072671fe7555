//! A table's metadata file: its current snapshot, columns and partitions.

use std::collections::HashMap;
use std::io::Read;

use serde::Deserialize;
use serde_json::Value;
use shardfeed_error::{Error, Result};
use shardfeed_manifest::TableField;

pub(super) const MAX_FILE_BYTES: u64 = 256 << 20;
const NEWEST_VERSION: u32 = 3;
const NAME_MAPPING: &str = "schema.name-mapping.default";

/// Version 1 may have just one schema and one partition spec, under other keys.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    format_version: u32,
    pub location: String,
    current_schema_id: Option<i32>,
    #[serde(default)]
    schemas: Vec<Schema>,
    schema: Option<Schema>,
    #[serde(default)]
    partition_specs: Vec<Spec>,
    #[serde(default)]
    partition_spec: Vec<Partition>,
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<Snapshot>,
    #[serde(default)]
    properties: HashMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    pub manifest_list: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Spec {
    spec_id: i64,
    fields: Vec<Partition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Partition {
    pub source_id: Option<i32>,
    pub transform: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Schema {
    schema_id: Option<i32>,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Field {
    id: i32,
    name: String,
    r#type: Type,
    initial_default: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
enum Type {
    Primitive(String),
    Struct {
        fields: Vec<Field>,
    },
    List {
        element_id: i32,
        element: Box<Type>,
    },
    Map {
        key_id: i32,
        key: Box<Type>,
        value_id: i32,
        value: Box<Type>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mapped {
    field_id: Option<i32>,
    names: Vec<String>,
    #[serde(default)]
    fields: Vec<Mapped>,
}

fn not_metadata(cause: impl std::fmt::Display) -> Error {
    Error::unreadable(format!(
        "it is not an Iceberg table's metadata: {:.300}",
        cause.to_string()
    ))
    .with_hint("name the table's current metadata file, as in iceberg+s3://BUCKET/TABLE/metadata/NAME.metadata.json")
}

impl Metadata {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let mut unpacked = Vec::new();
        let text = if bytes.starts_with(b"\x1f\x8b") {
            let mut text = flate2::read::MultiGzDecoder::new(bytes).take(MAX_FILE_BYTES);
            text.read_to_end(&mut unpacked).map_err(not_metadata)?;
            &unpacked
        } else {
            bytes
        };
        serde_json::from_slice(text).map_err(not_metadata)
    }

    pub(super) fn snapshot(&self) -> Result<&Snapshot> {
        if self.format_version > NEWEST_VERSION {
            let version = self.format_version;
            let message = format!("the table has format version {version}, and shardfeed reads up to {NEWEST_VERSION}");
            return Err(Error::unreadable(message).with_hint("upgrade shardfeed, or export the table as Parquet"));
        }
        let is_current = |snapshot: &&Snapshot| Some(snapshot.snapshot_id) == self.current_snapshot_id;
        self.snapshots.iter().find(is_current).ok_or_else(|| {
            Error::source("the table has no snapshot, and so no rows")
                .with_hint("name its newest metadata file; each commit writes another")
        })
    }

    pub(super) fn partitions(&self, spec_id: i64) -> &[Partition] {
        let spec = self.partition_specs.iter().find(|spec| spec.spec_id == spec_id);
        spec.map_or(&self.partition_spec, |spec| &spec.fields)
    }

    pub(super) fn columns(&self) -> Result<Vec<TableField>> {
        let current = self
            .schemas
            .iter()
            .find(|schema| schema.schema_id == self.current_schema_id);
        let schema = current
            .or(self.schema.as_ref())
            .filter(|schema| !schema.fields.is_empty());
        let schema = schema.ok_or_else(|| not_metadata("it has no current schema"))?;
        let mapping = self.properties.get(NAME_MAPPING).map_or("[]", String::as_str);
        let mut unvisited: Vec<Mapped> = serde_json::from_str(mapping).map_err(not_metadata)?;
        let mut names = MappedNames::default();
        while let Some(mapped) = unvisited.pop() {
            names.0.extend(mapped.field_id.map(|id| (id, mapped.names)));
            unvisited.extend(mapped.fields);
        }
        Ok(names.members(&schema.fields))
    }
}

#[derive(Default)]
struct MappedNames(HashMap<i32, Vec<String>>);

impl MappedNames {
    fn members(&self, fields: &[Field]) -> Vec<TableField> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let member = |field: &Field| TableField {
            default: field.initial_default.as_ref().map(text),
            ..self.field(field.id, &field.name, &field.r#type)
        };
        fields.iter().map(member).collect()
    }

    fn field(&self, id: i32, name: &str, of: &Type) -> TableField {
        let (kind, fields) = match of {
            Type::Primitive(kind) => (kind.as_str(), Vec::new()),
            Type::Struct { fields } => ("struct", self.members(fields)),
            Type::List { element_id, element } => ("list", vec![self.field(*element_id, "element", element)]),
            Type::Map {
                key_id,
                key,
                value_id,
                value,
            } => (
                "map",
                vec![self.field(*key_id, "key", key), self.field(*value_id, "value", value)],
            ),
        };
        TableField {
            id,
            name: name.to_owned(),
            kind: kind.to_owned(),
            fields,
            mapped_names: self.0.get(&id).cloned().unwrap_or_default(),
            default: None,
        }
    }
}
