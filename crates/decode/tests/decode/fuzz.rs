//! Seeded fuzzing. Set `SHARDFEED_FUZZ_ROUNDS` for a longer run.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use fastrand::Rng;
use serde_json::{Value, json};
use shardfeed_error::Kind;
use shardfeed_manifest::{BadRows, Recipe};

use crate::{decode, samples};

const SPLINTERS: [&[u8]; 18] = [
    b"\"",
    b"\\",
    b"\n",
    b"\r",
    b",",
    b";",
    b"\t",
    b"{",
    b"}",
    b"[",
    b"]",
    b"\0",
    b"\xff\xff\xff\x7f",
    b"null",
    b"1e999",
    b"18446744073709551615",
    b"\\ud800",
    b"-0.5",
];

fn rounds() -> u64 {
    std::env::var("SHARDFEED_FUZZ_ROUNDS")
        .ok()
        .and_then(|rounds| rounds.parse().ok())
        .unwrap_or(400)
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=bytes.len());
    let end = (at + random.usize(..20)).min(bytes.len());
    let splinter = SPLINTERS[random.usize(..SPLINTERS.len())];
    let (replaced, with) = match random.u8(..12) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..end, Vec::new()),
        2 => (at..at, bytes[at..end].repeat(random.usize(..70))),
        3..=5 => (at..at, splinter.to_vec()),
        6..=8 => (at..(at + splinter.len()).min(bytes.len()), splinter.to_vec()),
        _ => (at..(at + 1).min(bytes.len()), vec![random.u8(..)]),
    };
    bytes.splice(replaced, with);
}

#[test]
fn a_mutated_file_gives_a_sound_table_or_is_refused_by_name() {
    for (name, original) in samples::all(5) {
        for seed in 0..rounds() {
            let mut random = Rng::with_seed(seed);
            let mut bytes = original.clone();
            (0..random.usize(1..4)).for_each(|_| mutate(&mut bytes, &mut random));
            if name == "a.tar" {
                // Otherwise the checksum would shield the rest of the parser.
                let headers = bytes
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .filter(|header| header[257..].starts_with(b"ustar"));
                headers.for_each(samples::seal_tar_header);
            }
            let recipe = Recipe {
                on_bad_row: random.bool().then_some(BadRows::Skip),
                ..Recipe::default()
            };
            match decode(name, &bytes, &recipe) {
                Ok((counts, blocks)) => {
                    assert_eq!(
                        blocks.iter().map(RecordBatch::num_rows).sum::<usize>() as u64,
                        counts.rows
                    );
                }
                Err(error) => {
                    assert!(
                        error.kind == Kind::Unreadable && error.message.contains(name),
                        "{name} {seed}: {error}"
                    )
                }
            }
        }
    }
}

fn random_text(random: &mut Rng) -> String {
    const LETTERS: [char; 14] = [
        'a', 'é', '😀', '"', '\\', '\n', '\r', ',', ';', '\t', ' ', '7', ']', '{',
    ];
    (0..random.usize(..8))
        .map(|_| LETTERS[random.usize(..LETTERS.len())])
        .collect()
}

/// `shape` decides the type, and `random` the value.
fn random_value(shape: u64, depth: u32, random: &mut Rng) -> Value {
    let mut kinds = Rng::with_seed(shape);
    match kinds.u8(..if depth == 0 { 4 } else { 7 }) {
        _ if random.u8(..5) == 0 => Value::Null,
        0 => random.bool().into(),
        1 => random.i64(..).into(),
        2 if random.bool() => random.i32(..).into(),
        2 => f64::from_bits(random.u64(..0x7fe << 52)).into(),
        3 => random_text(random).into(),
        4 => (0..random.usize(..3))
            .map(|_| random_value(shape ^ 0x5555, depth - 1, random))
            .collect(),
        _ => random_object(shape, depth - 1, random),
    }
}

fn random_object(shape: u64, depth: u32, random: &mut Rng) -> Value {
    let mut keys = [1, 2, 3, 4];
    random.shuffle(&mut keys);
    let member = |key: &u64| {
        (
            key.to_string(),
            random_value(shape.wrapping_mul(5) + key, depth, random),
        )
    };
    let len = keys[0] as usize;
    Value::Object(keys[..len].iter().map(member).collect())
}

/// Whether row `at` holds `value`. An absent key reads as null, and an integer among floats as a float.
fn holds(array: &dyn Array, at: usize, value: &Value) -> bool {
    match (array.data_type(), value) {
        (kind, _) if kind.is_null() || array.is_null(at) => value.is_null(),
        (DataType::Boolean, _) => value.as_bool() == Some(array.as_boolean().value(at)),
        (DataType::Int64, _) => value.as_i64() == Some(array.as_primitive::<Int64Type>().value(at)),
        (DataType::Float64, _) => value.as_f64() == Some(array.as_primitive::<Float64Type>().value(at)),
        (DataType::Utf8, _) => value.as_str() == Some(array.as_string::<i32>().value(at)),
        (DataType::List(_), Value::Array(values)) => {
            let items = array.as_list::<i32>().value(at);
            items.len() == values.len() && values.iter().enumerate().all(|(at, value)| holds(&items, at, value))
        }
        (DataType::Struct(fields), Value::Object(members)) => {
            let mut columns = fields.iter().zip(array.as_struct().columns());
            members.keys().all(|key| fields.find(key).is_some())
                && columns.all(|(field, column)| holds(column, at, &value[field.name()]))
        }
        _ => false,
    }
}

fn assert_reads_back(name: &str, text: &str, rows: &[Value]) {
    let (counts, blocks) = decode(name, text.as_bytes(), &Recipe::default()).expect("the file is sound");
    assert_eq!(counts.rows, rows.len() as u64, "{text:.999}");
    let blocks: Vec<_> = blocks.into_iter().map(arrow_array::StructArray::from).collect();
    for ((block, at), row) in blocks
        .iter()
        .flat_map(|block| (0..block.len()).map(move |at| (block, at)))
        .zip(rows)
    {
        assert!(holds(block, at, row), "{row} became {:?}", block.slice(at, 1));
    }
}

/// Mostly a few rows, and now and then enough for several chunks.
fn random_len(seed: u64, random: &mut Rng) -> usize {
    if seed.is_multiple_of(200) {
        70_000
    } else {
        random.usize(1..12)
    }
}

#[test]
fn random_json_reads_back_in_every_layout() {
    for seed in 0..rounds() {
        let mut random = Rng::with_seed(seed);
        let rows: Vec<Value> = (0..random_len(seed, &mut random))
            .map(|_| random_object(seed, 3, &mut random))
            .collect();
        assert_reads_back(
            "a.jsonl",
            &rows.iter().map(|row| format!("{row}\n")).collect::<String>(),
            &rows,
        );
        assert_reads_back(
            "a.json",
            &rows.iter().map(|row| format!("{row:#}\n")).collect::<String>(),
            &rows,
        );
        assert_reads_back("a.json", &Value::from(rows.clone()).to_string(), &rows);
    }
}

#[test]
fn random_csv_reads_back_with_every_delimiter() {
    for seed in 0..rounds() {
        let mut random = Rng::with_seed(seed);
        let delimiter = [',', ';', '\t'][random.usize(..3)];
        let end = ["\n", "\r\n"][random.usize(..2)];
        let mut text = format!("a{delimiter}n{delimiter}b{end}");
        let mut rows = Vec::new();
        for _ in 0..random_len(seed, &mut random) {
            let a = random_text(&mut random) + "x";
            let n = random.i64(..);
            let b = "y".to_owned() + &random_text(&mut random);
            let cell = |cell: &str| match cell.contains([delimiter, '"', '\n', '\r']) {
                true => format!("\"{}\"", cell.replace('"', "\"\"")),
                false => cell.to_owned(),
            };
            text += &format!("{}{delimiter}{n}{delimiter}{}{end}", cell(&a), cell(&b));
            rows.push(json!({"a": a, "n": n, "b": b}));
        }
        assert_reads_back("a.csv", &text, &rows);
    }
}
