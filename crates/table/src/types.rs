//! Between a manifest's type names and Arrow's types. The names are stored, so they never change.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use shardfeed_error::{Error, Result};
use shardfeed_manifest::Column;

const EXTENSION_NAME: &str = "ARROW:extension:name";
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";
const TENSOR: &str = "arrow.fixed_shape_tensor";
const UNITS: [(&str, TimeUnit); 4] = [
    ("s", TimeUnit::Second),
    ("ms", TimeUnit::Millisecond),
    ("us", TimeUnit::Microsecond),
    ("ns", TimeUnit::Nanosecond),
];
const PLAIN: [(&str, DataType); 21] = [
    ("null", DataType::Null),
    ("bool", DataType::Boolean),
    ("int8", DataType::Int8),
    ("int16", DataType::Int16),
    ("int32", DataType::Int32),
    ("int64", DataType::Int64),
    ("uint8", DataType::UInt8),
    ("uint16", DataType::UInt16),
    ("uint32", DataType::UInt32),
    ("uint64", DataType::UInt64),
    ("float16", DataType::Float16),
    ("float32", DataType::Float32),
    ("float64", DataType::Float64),
    ("string", DataType::Utf8),
    ("large_string", DataType::LargeUtf8),
    ("string_view", DataType::Utf8View),
    ("binary", DataType::Binary),
    ("large_binary", DataType::LargeBinary),
    ("binary_view", DataType::BinaryView),
    ("date32", DataType::Date32),
    ("date64", DataType::Date64),
];

/// Marks a fixed-size list as Arrow's canonical tensor type.
pub fn tensor_metadata(shape: &[usize]) -> BTreeMap<String, String> {
    let shape = serde_json::json!({ "shape": shape }).to_string();
    BTreeMap::from([
        (EXTENSION_NAME.to_owned(), TENSOR.to_owned()),
        (EXTENSION_METADATA.to_owned(), shape),
    ])
}

/// The shape that a tensor column declares.
pub(crate) fn declared_shape(column: &Column) -> Option<Vec<usize>> {
    column.metadata.get(EXTENSION_NAME).filter(|name| *name == TENSOR)?;
    let metadata: serde_json::Value = serde_json::from_str(column.metadata.get(EXTENSION_METADATA)?).ok()?;
    serde_json::from_value(metadata.get("shape")?.clone()).ok()
}

pub fn column_of(field: &Field) -> Column {
    let unit = |unit: &TimeUnit| {
        UNITS
            .iter()
            .find(|(_, known)| known == unit)
            .map_or("", |(name, _)| name)
    };
    let (kind, fields) = match field.data_type() {
        DataType::List(item) => ("list".to_owned(), vec![column_of(item)]),
        DataType::LargeList(item) => ("large_list".to_owned(), vec![column_of(item)]),
        DataType::FixedSizeList(item, len) => (format!("fixed_size_list({len})"), vec![column_of(item)]),
        DataType::Struct(members) => (
            "struct".to_owned(),
            members.iter().map(|member| column_of(member)).collect(),
        ),
        DataType::Map(entries, sorted) => (
            if *sorted { "sorted_map" } else { "map" }.to_owned(),
            vec![column_of(entries)],
        ),
        DataType::Dictionary(keys, values) => {
            let part = |name, kind: &DataType| column_of(&Field::new(name, kind.clone(), true));
            (
                "dictionary".to_owned(),
                vec![part("keys", keys), part("values", values)],
            )
        }
        DataType::FixedSizeBinary(len) => (format!("fixed_size_binary({len})"), vec![]),
        DataType::Decimal128(precision, scale) => (format!("decimal128({precision}, {scale})"), vec![]),
        DataType::Timestamp(time, None) => (format!("timestamp({})", unit(time)), vec![]),
        DataType::Timestamp(time, Some(zone)) => (format!("timestamp({}, {zone})", unit(time)), vec![]),
        // Rarer types go by Arrow's own name for them.
        other => (
            PLAIN
                .iter()
                .find(|(_, known)| known == other)
                .map_or_else(|| other.to_string(), |(name, _)| (*name).to_owned()),
            vec![],
        ),
    };
    let extension = field
        .metadata()
        .iter()
        .filter(|(key, _)| key.starts_with("ARROW:extension:"));
    let metadata = extension.map(|(key, value)| (key.clone(), value.clone())).collect();
    Column {
        fields,
        required: !field.is_nullable(),
        metadata,
        ..Column::new(field.name(), kind)
    }
}

pub fn arrow_field(column: &Column) -> Result<Field> {
    let kind = data_type(column).ok_or_else(|| {
        Error::unreadable(format!(
            "column `{}` has the unknown type `{}`",
            column.name, column.kind
        ))
        .with_hint("upgrade shardfeed")
    })?;
    let mut metadata: std::collections::HashMap<_, _> = column.metadata.clone().into_iter().collect();
    if column.kind == Column::JSON {
        metadata.extend([
            (EXTENSION_NAME.into(), "arrow.json".into()),
            (EXTENSION_METADATA.into(), String::new()),
        ]);
    }
    Ok(Field::new(&column.name, kind, !column.required).with_metadata(metadata))
}

pub fn arrow_schema(columns: &[Column]) -> Result<Schema> {
    columns
        .iter()
        .map(arrow_field)
        .collect::<Result<Vec<_>>>()
        .map(Schema::new)
}

fn data_type(column: &Column) -> Option<DataType> {
    let child = |at: usize| arrow_field(column.fields.get(at)?).ok().map(Arc::new);
    let unit = |name: &str| UNITS.iter().find(|(known, _)| *known == name).map(|(_, unit)| *unit);
    let (name, arguments) = column
        .kind
        .strip_suffix(')')
        .and_then(|kind| kind.split_once('('))
        .unwrap_or((&column.kind, ""));
    let length = || arguments.parse().ok().filter(|len: &i32| *len >= 0);
    Some(match (name, arguments.split_once(", ")) {
        (Column::JSON, _) => DataType::Utf8,
        ("list", _) => DataType::List(child(0)?),
        ("large_list", _) => DataType::LargeList(child(0)?),
        ("fixed_size_list", _) => DataType::FixedSizeList(child(0)?, length()?),
        ("struct", _) => DataType::Struct((0..column.fields.len()).map(child).collect::<Option<_>>()?),
        ("map" | "sorted_map", _) => DataType::Map(child(0)?, name == "sorted_map"),
        ("dictionary", _) => DataType::Dictionary(
            child(0)?.data_type().clone().into(),
            child(1)?.data_type().clone().into(),
        ),
        ("fixed_size_binary", _) => DataType::FixedSizeBinary(length()?),
        ("decimal128", Some((precision, scale))) => DataType::Decimal128(precision.parse().ok()?, scale.parse().ok()?),
        ("timestamp", Some((time, zone))) => DataType::Timestamp(unit(time)?, Some(zone.into())),
        ("timestamp", None) => DataType::Timestamp(unit(arguments)?, None),
        _ => match PLAIN.iter().find(|(known, _)| *known == column.kind) {
            Some((_, plain)) => plain.clone(),
            None => column.kind.parse().ok()?,
        },
    })
}
