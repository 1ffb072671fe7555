"""Iceberg tables give the rows that pyiceberg's own scan does."""

import datetime
import decimal
import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType
from support import iceberg
from support.iceberg import rows_of, source

import shardfeed
from formats.tables import read_table


@pytest.fixture
def catalog(tmp_path):
    with iceberg.catalog(tmp_path) as catalog:
        yield catalog


@pytest.fixture
def plain(catalog):
    table = catalog.create_table("db.plain", pa.schema({"id": pa.int64()}))
    iceberg.append(table, [{"id": 1}, {"id": 2}])
    return table


def read(source, **options):
    return sorted(read_table(source, **options).to_pylist(), key=lambda row: row["id"])


def local(url):
    return Path(url.removeprefix("file://"))


def test_renamed_added_dropped_and_widened_columns_are_matched_by_id(catalog, cli, tmp_path):
    table = iceberg.evolved(catalog)
    expected = rows_of(table)
    assert expected[0].items() >= {"a": "b0", "b": "a0", "gone": None}.items()
    assert read(source(table)) == expected
    assert read(source(table), columns=["id", "gone"]) == [{"id": row["id"], "gone": row["gone"]} for row in expected]
    assert read(source(table), where="a = 'b1'") == expected[1:2]

    cli("prefetch", source(table), "-o", "m.json")
    manifest = json.loads((tmp_path / "m.json").read_text())
    assert (list(manifest["splits"]), manifest["revision"]) == (["train"], str(table.current_snapshot().snapshot_id))
    iceberg.append(table, [{"id": 99}])
    assert read(tmp_path / "m.json", offline=True) == expected


def test_where_skips_partitions_by_their_present_name_and_type(catalog, cli):
    table = iceberg.evolved(catalog)
    assert [row["id"] for row in read(source(table), where="part = '007'")] == [1, 7, 9, 10, 11]
    assert len(cli.prefetch(source(table), "--where", "part = '007'")["splits"]["train"]["files"]) == 2
    assert [row["id"] for row in read(source(table), where="part IS NULL")] == [2, 5, 8]
    with pytest.raises(shardfeed.UsageError, match="split"):
        read(source(table), where="split = 'test'")


def test_every_type_keeps_its_values_also_as_a_partition(catalog):
    row = {
        "id": 1,
        "flag": True,
        "ratio": 0.1,
        "day": datetime.date(1969, 2, 28),
        "at": datetime.datetime(2024, 1, 2, 3, 4, 5, 6, datetime.UTC),
        "local": datetime.datetime(2024, 1, 2, 3, 4, 5, 6),
        "time": datetime.time(1, 2, 3),
        "price": decimal.Decimal("12.30"),
        "raw": b"\0\xff",
        "ids": [1, 2],
    }
    schema = pa.Table.from_pylist([row]).schema.append(pa.field("counts", pa.map_(pa.string(), pa.int32())))
    table = catalog.create_table("db.types", schema)
    with table.update_spec() as spec:
        for name in ["flag", "day", "at", "price"]:
            spec.add_identity(name)
    iceberg.append(table, [row | {"counts": {"a": 1}}, {"id": 2}])
    assert read(source(table)) == rows_of(table)
    where = "flag AND day < '1970-01-01' AND \"at\" > '2024-01-02 03:04:05' AND price > 12"
    assert read(source(table), where=where) == rows_of(table)[:1]


@pytest.mark.parametrize("version", ["1", "2"])
def test_added_files_are_matched_by_name_and_older_ones_take_a_default(catalog, tmp_path, version):
    table = catalog.create_table(
        "db.added", pa.schema({"id": pa.int64(), "old": pa.string()}), properties={"format-version": version}
    )
    paths = [tmp_path / name / "part-0.parquet" for name in ("k=x", "k=y")]
    for at, path in enumerate(paths):
        path.parent.mkdir()
        pq.write_table(pa.table({"id": [at], "old": ["text"]}), path)
    table.add_files([str(path) for path in paths])
    with table.update_schema() as schema:
        schema.rename_column("old", "new")
        schema.add_column("weight", LongType(), default_value=3)
    assert read(source(table)) == rows_of(table) == [{"id": at, "new": "text", "weight": 3} for at in (0, 1)]


def test_a_copied_table_is_read_where_it_lies(plain, origin, tmp_path, monkeypatch):
    metadata = local(plain.metadata_location)
    copy = Path(shutil.move(metadata.parent.parent, tmp_path / "copy"))
    (copy / "metadata/v1.gz.metadata.json").write_bytes(gzip.compress((copy / "metadata" / metadata.name).read_bytes()))
    monkeypatch.chdir(copy)
    assert read("iceberg+metadata/v1.gz.metadata.json") == [{"id": 1}, {"id": 2}]
    urls = {path.name: origin.put(f"t/{path.relative_to(copy)}", path.read_bytes()) for path in copy.glob("*/*")}
    assert read(f"iceberg+{urls[metadata.name]}") == [{"id": 1}, {"id": 2}]


def test_a_table_on_a_server_cannot_name_local_files(plain, origin):
    url = origin.put("v1.metadata.json", local(plain.metadata_location).read_bytes())
    with pytest.raises(shardfeed.UnreadableError, match="which a table in its place may not"):
        read(f"iceberg+{url}")


@pytest.mark.parametrize(
    ("content", "file_format", "cause"),
    [
        (DataFileContent.POSITION_DELETES, FileFormat.PARQUET, "delete file `/somewhere/odd`"),
        (DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET, "delete file `/somewhere/odd`"),
        (DataFileContent.DATA, FileFormat.ORC, "`/somewhere/odd` is ORC"),
    ],
)
def test_delete_files_and_other_formats_are_refused_by_name(plain, content, file_format, cause):
    fields = {"file_path": "/somewhere/odd", "partition": Record(), "record_count": 1, "file_size_in_bytes": 9}
    with plain.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(DataFile.from_args(content=content, file_format=file_format, **fields))
    with pytest.raises(shardfeed.UnreadableError, match=f"{cause}.*\n.*hint"):
        read(source(plain))


@pytest.mark.parametrize("pattern", ["metadata/00001-*.json", "metadata/snap-*.avro", "metadata/*-m0.avro", "data/*"])
def test_a_cut_or_missing_file_is_named(plain, pattern):
    [path] = local(plain.location()).glob(pattern)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(shardfeed.Error, match=path.name):
        read(source(plain))
    path.unlink()
    with pytest.raises(shardfeed.Error, match=path.name):
        read(source(plain))


def test_an_empty_table_and_a_folder_say_what_to_name(catalog):
    table = catalog.create_table("db.empty", pa.schema({"id": pa.int64()}))
    with pytest.raises(shardfeed.SourceError, match="has no snapshot"):
        read(source(table))
    with pytest.raises(shardfeed.SourceError, match=r"NAME\.metadata\.json"):
        read(f"iceberg+{table.location()}")
