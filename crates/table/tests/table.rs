//! The table format and the type names, through the crate's interface.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray};
use arrow_schema::{DataType, Field};
use shardfeed_error::{Kind, Result};
use shardfeed_manifest::{Counts, Digest};
use shardfeed_table::{
    Footer, Table, TableWriter, arrow_field, column_of, conform, describe, measure, memory_file, seal,
};

fn batch(rows: std::ops::Range<i64>) -> RecordBatch {
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(rows.clone().map(|row| row.to_string())));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(rows));
    RecordBatch::try_from_iter([("text", texts), ("n", numbers)]).expect("the columns are equally long")
}

fn key() -> Digest {
    Digest::of(b"key")
}

/// Rows 0 to 9, with the later block written first.
fn written() -> Result<File> {
    let file = memory_file()?;
    let writer = TableWriter::new(&file, "table")?;
    let second = writer.write(&batch(3..10), 70)?;
    let first = writer.write(&batch(0..3), 30)?;
    writer.finish(
        key(),
        &[first, second],
        &Counts {
            rows: 10,
            ..Counts::default()
        },
    )?;
    Ok(file)
}

fn read_all(file: &File) -> Result<Vec<RecordBatch>> {
    let table = Table::map(file, key())?;
    (0..table.block_sizes().len()).map(|at| table.block(at)).collect()
}

fn lists(rows: &[Option<&[Option<i64>]>]) -> ArrayRef {
    Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
        rows.iter().map(|row| row.map(<[_]>::to_vec)),
    ))
}

#[test]
fn blocks_come_back_in_row_order_as_aligned_views() {
    let table = Table::map(&written().unwrap(), key()).unwrap();
    assert_eq!(table.block_sizes().collect::<Vec<_>>(), [(3, 30), (7, 70)]);
    assert_eq!(
        (table.block(0).unwrap(), table.block(1).unwrap()),
        (batch(0..3), batch(3..10))
    );
    let views = [table.block(0).unwrap(), table.block(0).unwrap()];
    let [first, again] = views
        .each_ref()
        .map(|view| view["n"].as_primitive::<Int64Type>().values().as_ptr() as usize);
    assert_eq!((first % 64, first), (0, again));
}

#[test]
fn no_flipped_byte_changes_a_row() {
    let file = written().unwrap();
    let mut caught = 0;
    let len = file.metadata().unwrap().len();
    for at in 0..len {
        let mut byte = [0];
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ 1], at).unwrap();
        let checked = Footer::read(&file, key()).and_then(|footer| footer.check_blocks(&file));
        match read_all(&file) {
            // The padding between blocks has no checksum.
            Ok(blocks) => assert_eq!((blocks, checked), (vec![batch(0..3), batch(3..10)], Ok(()))),
            Err(error) => caught += u64::from(error.kind == Kind::Integrity && checked.is_err()),
        }
        file.write_all_at(&byte, at).unwrap();
    }
    assert!(caught > len - 2 * 64, "{caught} of {len}");
}

#[test]
fn a_cut_table_or_another_key_is_damage() {
    let file = written().unwrap();
    assert_eq!(
        Table::map(&file, Digest::of(b"other")).unwrap_err().kind,
        Kind::Integrity
    );
    for len in (0..file.metadata().unwrap().len()).rev() {
        file.set_len(len).unwrap();
        assert_eq!(read_all(&file).unwrap_err().kind, Kind::Integrity);
    }
}

#[test]
fn a_sealed_table_can_be_read_but_not_changed() {
    let mut file = written().unwrap();
    assert_eq!(read_all(&seal(&file).unwrap()).unwrap().len(), 2);
    assert!(file.write_all(b"x").is_err() && file.set_len(0).is_err());
}

#[test]
fn every_type_comes_back_from_its_name() {
    for kind in [
        "Float16",
        "Utf8View",
        "Date64",
        "Time32(s)",
        "Time64(ns)",
        "Duration(ms)",
        "Interval(MonthDayNano)",
        "Timestamp(ns)",
        "Timestamp(s, \"+01:00\")",
        "Decimal32(5, 1)",
        "Decimal128(9, -2)",
        "Decimal256(50, 3)",
        "FixedSizeBinary(3)",
        "FixedSizeList(2 x List(UInt8))",
        "LargeList(non-null Int8)",
        "ListView(Int32)",
        "Dictionary(Int8, Utf8)",
        "Struct(\"a, (b)\": Boolean)",
    ] {
        let field = Field::new("x", kind.parse().unwrap(), false);
        assert_eq!(arrow_field(&column_of(&field)).unwrap(), field);
    }
}

#[test]
fn conforming_widens_and_fills_nested_members() {
    let narrow: ArrayRef = Arc::new(StructArray::try_from(vec![("a", lists(&[Some(&[Some(1)]), None]))]).unwrap());
    let wide = conform(
        Some(&narrow),
        &r#"Struct("b": Utf8, "a": List(Float64))"#.parse().unwrap(),
        2,
    )
    .unwrap();
    let floats = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(1.0)]), None]);
    assert_eq!(wide.as_struct().column(1).as_list::<i32>(), &floats);
    assert_eq!(wide.as_struct().column(0).null_count(), 2);
    assert_eq!(
        conform(None, &DataType::Float64, 1).unwrap().as_ref(),
        &Float64Array::from(vec![None])
    );
}

#[test]
fn only_equally_long_lists_without_holes_are_tensors() {
    let pair: &[_] = &[Some(1), Some(2)];
    for (second, shape) in [
        (Some(pair), Some(vec![2])),
        (Some(&[Some(1)]), None),
        (Some(&[Some(1), None]), None),
        (None, None),
    ] {
        let batch = RecordBatch::try_from_iter([("x", lists(&[Some(pair), second]))]).unwrap();
        let mut column = describe(&batch).remove(0);
        measure(&mut column, &batch["x"]);
        assert_eq!(column.shape, shape);
    }
}
