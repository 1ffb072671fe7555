//! A file of each format, with as many rows as a test asks for.

use std::io::Write;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray, Int64Array, ListArray, RecordBatch, StringArray};

pub(crate) fn json_row(row: usize) -> String {
    let tags = vec!["\"é\\n\\\"]\""; row % 3].join(",");
    let score = row as f64 / 4.0;
    format!(
        r#"{{"id":{row},"text":"row \ud83d\ude00 {row}","meta":{{"score":{score},"tags":[{tags}],"ok":true,"no":null}}}}"#
    )
}

fn tar(rows: usize) -> Vec<u8> {
    let mut archive = Vec::new();
    let mut add = |name: &str, kind: u8, body: &[u8]| {
        let mut header = [0; 512];
        header[..name.len()].copy_from_slice(name.as_bytes());
        header[124..135].copy_from_slice(format!("{:011o}", body.len()).as_bytes());
        header[156] = kind;
        header[257..262].copy_from_slice(b"ustar");
        seal_tar_header(&mut header);
        archive.extend(header.iter().chain(body));
        archive.resize(archive.len().next_multiple_of(512), 0);
    };
    for row in 0..rows {
        add("pax", b'x', format!("20 path={row:07}.jpg\n").as_bytes());
        add("short", b'0', &[row as u8; 40]);
        add("gnu", b'L', format!("{row:07}.cls\0").as_bytes());
        add("short", b'0', b"7");
    }
    archive.extend([0; 1024]);
    archive
}

pub(crate) fn seal_tar_header(header: &mut [u8; 512]) {
    header[148..156].fill(b' ');
    let sum: u32 = header.iter().map(|byte| u32::from(*byte)).sum();
    header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
}

fn batch(rows: usize) -> RecordBatch {
    let pairs = (0..rows as i32).map(|row| Some([Some(row), Some(-row)]));
    let columns: [(&str, ArrayRef); 4] = [
        (
            "id",
            Arc::new(Int64Array::from_iter(
                (0..rows as i64).map(|row| (row != 1).then_some(row - 2)),
            )),
        ),
        (
            "text",
            Arc::new(StringArray::from_iter_values((0..rows).map(|row| format!("{row:90}")))),
        ),
        (
            "pair",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(pairs)),
        ),
        (
            "kind",
            Arc::new(
                (0..rows)
                    .map(|row| ["a", "b"][row % 2])
                    .collect::<DictionaryArray<Int32Type>>(),
            ),
        ),
    ];
    RecordBatch::try_from_iter(columns).expect("the columns are equally long")
}

/// A file's name and bytes.
pub(crate) type Sample = (&'static str, Vec<u8>);

pub(crate) fn all(rows: usize) -> Vec<Sample> {
    let each = |row: fn(usize) -> String| (0..rows).map(row).collect::<Vec<_>>();
    let csv = each(|row| format!("{row};\"a \"\"{row}\"\";\nb{row:60}\";{row},5;\r\n")).concat();
    let idx = [
        &[0, 0, 8, 3][..],
        &(rows as u32).to_be_bytes(),
        &[0, 0, 0, 10, 0, 0, 0, 10],
        &vec![9; rows * 100],
    ]
    .concat();
    let mut files = vec![
        ("a.jsonl", each(json_row).join("\n").into_bytes()),
        (
            "array.json",
            format!("[\n{}\n]", each(json_row).join(",\n")).into_bytes(),
        ),
        (
            "spread.json",
            each(json_row).join("\n").replace("{\"id", "{\n \"id").into_bytes(),
        ),
        ("a.csv", format!("Title\n\nid;text;price;none\r\n{csv}").into_bytes()),
        (
            "a.tsv",
            format!(
                "id\ttext\n{}",
                each(|row| format!("{row}\t\"so\" é{row:80}\n")).concat()
            )
            .into_bytes(),
        ),
        (
            "a.txt",
            format!("\u{feff}{}", each(|row| format!("é{row:50}\r\n")).concat())
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        ("a-idx3-ubyte", idx),
        ("a.tar", tar(rows)),
    ];
    files.extend(columnar(&batch(rows)).expect("the batch can be written"));
    files
}

fn columnar(batch: &RecordBatch) -> Result<[Sample; 3], Box<dyn std::error::Error>> {
    let mut parquet = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None)?;
    let mut file = arrow_ipc::writer::FileWriter::try_new(Vec::new(), &batch.schema())?;
    let mut stream = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema())?;
    parquet.write(batch)?;
    file.write(batch)?;
    stream.write(batch)?;
    Ok([
        ("a.parquet", parquet.into_inner()?),
        ("file.arrow", file.into_inner()?),
        ("stream.arrow", stream.into_inner()?),
    ])
}

/// The bytes under each codec.
pub(crate) fn compressed(bytes: &[u8]) -> std::io::Result<[Vec<u8>; 4]> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    gzip.write_all(bytes)?;
    bzip2.write_all(bytes)?;
    Ok([
        gzip.finish()?,
        zstd::encode_all(bytes, 1)?,
        bzip2.finish()?,
        liblzma::encode_all(bytes, 0)?,
    ])
}
