"""Parquet and Arrow IPC: every type and codec comes through unchanged."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import gz, jsonl

import shardfeed
from formats.tables import ipc, parquet, same

ROWS = 60
NUMBERS = [None if row % 7 == 3 else row for row in range(ROWS)]


def column(kind, value=lambda number: number):
    return pa.array([None if number is None else value(number) for number in NUMBERS], kind)


def union(dense):
    tags = pa.array([row % 2 for row in range(ROWS)], pa.int8())
    parts = [column(pa.int64()), column(pa.string(), str)]
    if dense:
        return pa.UnionArray.from_dense(tags, pa.array(range(ROWS), pa.int32()), parts)
    return pa.UnionArray.from_sparse(tags, parts)


def long_text(number):
    return f"text that is too long to be inline {number}"


IN_PARQUET = {
    **{str(kind): column(kind) for kind in (pa.int8(), pa.uint16(), pa.int32(), pa.uint64(), pa.float32())},
    **{str(kind): column(kind) for kind in (pa.time32("ms"), pa.time64("us"), pa.duration("s"), pa.date32())},
    **{str(kind): column(kind, long_text) for kind in (pa.string(), pa.large_string(), pa.string_view())},
    **{str(kind): column(kind, bytes) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())},
    "null": pa.nulls(ROWS),
    "bool": column(pa.bool_(), lambda number: number % 3 == 0),
    "float16": column(pa.float16(), np.float16),
    "timestamp": column(pa.timestamp("us", "Europe/Paris")),
    "decimal128": column(pa.decimal128(9, 2), lambda number: Decimal(number) / 4),
    "decimal256": column(pa.decimal256(50, 0), Decimal),
    "fixed binary": column(pa.binary(2), lambda number: bytes([number] * 2)),
    "uuid": column(pa.binary(16), lambda number: uuid.UUID(int=number).bytes).cast(pa.uuid()),
    "dictionary": column(pa.string(), lambda number: f"class {number % 5}").dictionary_encode(),
    "list": column(pa.list_(pa.int32()), lambda number: [number] * (number % 3)),
    "large list": column(pa.large_list(pa.string()), lambda number: [None, str(number)]),
    "fixed list": pa.array([[row, -row] for row in range(ROWS)], pa.list_(pa.float32(), 2)),
    "map": column(pa.map_(pa.string(), pa.int16()), lambda number: [(f"key {number}", number)]),
    "nested": column(None, lambda number: {"a": [{"b": [number], "when": datetime.date(2020, 1, 1 + number % 9)}]}),
}
ONLY_IN_ARROW = {
    "date64": column(pa.date64(), lambda number: number * 86_400_000),
    "decimal32": column(pa.decimal32(5, 1), Decimal),
    "interval": column(pa.month_day_nano_interval(), lambda number: (number, 1, 2)),
    "list view": column(pa.list_view(pa.int32()), lambda number: [number] * (number % 3)),
    "list of dictionaries": column(pa.list_(pa.dictionary(pa.int8(), pa.string())), lambda number: [str(number % 4)]),
    "run ends": pa.RunEndEncodedArray.from_arrays(pa.array([10, 31, ROWS], pa.int32()), ["a", None, "b"]),
    "sparse union": union(dense=False),
    "dense union": union(dense=True),
    "empty struct": column(pa.struct([]), lambda _: {}),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(ROWS * 6).reshape(ROWS, 2, 3)),
}


@pytest.mark.parametrize(
    ("suffix", "name"),
    [("parquet", name) for name in IN_PARQUET] + [("arrow", name) for name in {**IN_PARQUET, **ONLY_IN_ARROW}],
)
def test_any_type_passes_through_a_shuffle(load, suffix, name):
    table = pa.table({"x": {**IN_PARQUET, **ONLY_IN_ARROW}[name]})
    write = {"parquet": parquet, "arrow": ipc}[suffix]
    files = {f"{part}.{suffix}": write(table.slice(20 * part, 20)) for part in range(3)}
    shuffled, values = load(files, shuffle=True, index=True, batch_size=16), table["x"].to_pylist()
    order = shuffled["index"].to_pylist()
    assert order != sorted(order) == list(range(ROWS))
    assert shuffled["x"].type == table["x"].type
    assert shuffled["x"].to_pylist() == [values[row] for row in order]


TABLE = pa.table({"id": range(30_000), "text": [f"row {row:80}" for row in range(30_000)]})


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_reads_under_every_codec(load, codec):
    content = parquet(TABLE, compression=codec, row_group_size=7000, data_page_version="2.0")
    assert load({"a.parquet": content}).equals(TABLE)


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_arrow_files_and_streams_read_under_every_codec(load, new_writer, codec):
    assert load({"a.arrow": ipc(TABLE, new_writer, codec)}).equals(TABLE)


def test_content_tells_the_format_whatever_the_name(load):
    assert load({"a.json": parquet(TABLE)}).equals(TABLE)
    assert load({"a.parquet": gz(ipc(TABLE), 1)}).equals(TABLE)


def test_shards_of_several_formats_and_widths_share_one_schema(load):
    narrow = pa.table({"n": pa.array([1], pa.int8()), "text": pa.array(["a"], pa.large_string())})
    wide = pa.table({"text": pa.array(["b"]).dictionary_encode(), "n": pa.array([0.5], pa.float32())})
    files = {"a.parquet": parquet(narrow), "b.parquet": parquet(TABLE[:0]), "c.parquet": ipc(wide)}
    files["d.parquet"] = jsonl([{"n": 3}])
    same(load(files), [{"n": 1.0, "text": "a"}, {"n": 0.5, "text": "b"}, {"n": 3.0, "text": None}])


def with_broken_text():
    content = bytearray(parquet(TABLE, write_page_checksum=True, use_dictionary=False))
    start = pq.read_metadata(pa.BufferReader(bytes(content))).row_group(0).column(1).data_page_offset
    content[start + 1000] ^= 1
    return {"a.parquet": bytes(content)}


def test_only_the_columns_asked_for_are_read(load, refusal):
    assert load(with_broken_text(), columns=["id"]).equals(TABLE.select(["id"]))
    assert "`a.parquet`" in refusal(with_broken_text())


def test_a_count_comes_from_the_footer(cli, folder):
    counted = cli.prefetch(folder(with_broken_text()), "--count-only")["splits"]["train"]
    decoded = cli.prefetch(folder({"a.parquet": parquet(TABLE)}))["splits"]["train"]
    assert (counted["rows"], counted["schema"]) == (len(TABLE), decoded["schema"])


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
def test_a_cut_file_is_refused_by_name(refusal, name):
    content = {"a.parquet": parquet(TABLE), "a.arrow": ipc(TABLE), "a.arrows": ipc(TABLE, pa.ipc.new_stream)}[name]
    assert f"`{name}` is cut short" in refusal({name: content[:-100]})


def test_fixed_length_numeric_lists_become_tensors(folder):
    grids = np.arange(24).reshape(4, 2, 3)
    rows = [{"grid": grid.tolist(), "ragged": [1] * at} for at, grid in enumerate(grids)]
    typed = pa.table(
        {"grid": pa.FixedShapeTensorArray.from_numpy_ndarray(grids), "ragged": [r["ragged"] for r in rows]}
    )
    for files in ({"a.jsonl": jsonl(rows)}, {"a.parquet": parquet(typed)}):
        with shardfeed.Loader(folder(files), batch_size=4, format="numpy") as loader:
            (batch,) = loader
        np.testing.assert_array_equal(batch["grid"], grids, strict=True)
        assert isinstance(batch["ragged"], list) and [len(row) for row in batch["ragged"]] == [0, 1, 2, 3]


def test_the_hubs_image_columns_keep_their_encoded_bytes(load, tmp_path):
    import datasets
    from PIL import Image

    images = [Image.new("L", (28, 28), shade) for shade in range(5)]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(num_classes=5)})
    datasets.Dataset.from_dict({"image": images, "label": range(5)}, features).to_parquet(tmp_path / "hub.parquet")
    table = load({"data/train-00000-of-00001.parquet": (tmp_path / "hub.parquet").read_bytes()}, shuffle=True)
    assert table.sort_by("label").to_pylist() == pq.read_table(tmp_path / "hub.parquet").to_pylist()
    assert table["image"][0]["bytes"].as_py().startswith(b"\x89PNG")
