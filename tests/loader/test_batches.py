"""What a batch holds, in each format, and whose it is."""

import datetime
import decimal
import gc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import data
from torchvision import transforms

import shardfeed
from loader.streams import indices

NUMBERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
NUMBERS += ["float16", "float32", "float64"]


def parquet(folder, table, shards=1):
    folder.mkdir(exist_ok=True)
    size = -(-len(table) // shards)
    for at in range(shards):
        pq.write_table(table.slice(at * size, size), folder / f"{at}.parquet")
    return folder


def many_types(rows):
    def column(value, kind=None):
        return pa.array([None if row % 5 == 3 else value(row) for row in range(rows)], kind)

    return pa.table(
        {
            "text": column(lambda row: "é" * row),
            "large_text": column(str, pa.large_string()),
            "view": column(lambda row: "x" * row, pa.string_view()),
            "bytes": column(lambda row: bytes([row]) * 3),
            "digest": column(lambda row: bytes([row]) * 4, pa.binary(4)),
            "category": column(lambda row: "abc"[row % 3]).dictionary_encode(),
            "ragged": column(lambda row: [row / 2, None][: row % 3]),
            "nested": column(lambda row: [["a"] * (row % 3)] * (row % 2)),
            "record": column(lambda row: {"n": row, "inner": {"ok": row > 4, "tags": ["t"] * (row % 2)}}),
            "pairs": column(lambda row: [("k", row)], pa.map_(pa.string(), pa.int32())),
            "day": column(lambda row: datetime.date(2020, 1, 1) + datetime.timedelta(row)),
            "moment": column(lambda row: row * 10**6, pa.timestamp("us", "UTC")),
            "span": column(int, pa.duration("ms")),
            "price": column(lambda row: decimal.Decimal(row) / 4, pa.decimal128(9, 2)),
            "nothing": pa.nulls(rows),
        }
    )


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("format", ["numpy", "arrow"])
def test_any_arrow_type_passes_through(either, tmp_path, format, shuffle):
    table = many_types(150)
    expected = table.to_pydict()
    batches = list(either(parquet(tmp_path / "data", table, 3), batch_size=64, format=format, shuffle=shuffle))
    assert sorted(indices(batches)) == list(range(150))
    for batch in batches:
        if format == "arrow":
            batch.validate(full=True)
            assert batch.schema.types[:-1] == table.schema.types
        found = batch.to_pydict() if format == "arrow" else batch
        for name, values in expected.items():
            assert found[name] == [values[row] for row in found["index"]], name


@pytest.mark.parametrize("format", ["numpy", "torch"])
def test_numbers_and_fixed_length_lists_of_them_are_tensors(make, tmp_path, format):
    values = {kind: (np.arange(40 * 6).reshape(40, 2, 3) % 7).astype(kind) for kind in NUMBERS}
    scalars = {kind: array[:, 0, 0] for kind, array in values.items()}
    vectors = {f"{kind}[6]": array.reshape(40, 6) for kind, array in values.items()}
    columns = scalars | {name: pa.FixedSizeListArray.from_arrays(rows.ravel(), 6) for name, rows in vectors.items()}
    table = pa.table(columns | {"grid": values["int64"].tolist()})
    for batch in make(parquet(tmp_path / "data", table, 2), batch_size=16, format=format, shuffle=True):
        for name, expected in (scalars | vectors | {"grid": values["int64"]}).items():
            found = batch[name].numpy() if format == "torch" else batch[name]
            np.testing.assert_array_equal(found, expected[indices([batch])], name, strict=True)


def test_numbers_keep_their_arrow_types_through_a_shuffle(make, tmp_path):
    scalars = {kind: pa.array(np.arange(40).astype(kind)) for kind in NUMBERS}
    pairs = {f"{kind}[2]": pa.FixedSizeListArray.from_arrays(np.arange(80).astype(kind), 2) for kind in NUMBERS}
    table = pa.table(scalars | pairs | {"holes": [1, None] * 20})
    for batch in make(parquet(tmp_path / "data", table, 2), batch_size=16, format="arrow", shuffle=True):
        assert pa.table(batch).drop_columns("index").equals(table.take(batch["index"]))


def test_shards_whose_types_differ_give_the_splits_type(make, tmp_path):
    first, second = [{"x": 1, "note": None, "big": 2**70}], [{"x": 0.5, "note": "hi", "big": -1, "late": {"a": 1}}]
    data.write_all(tmp_path / "data", {"a.jsonl": data.jsonl(first), "b.jsonl": data.jsonl(second)})
    (batch,) = make(tmp_path / "data", index=False)
    np.testing.assert_array_equal(batch.pop("x"), np.array([1.0, 0.5]), strict=True)
    assert batch == {"note": [None, "hi"], "big": [2**70, -1], "late": [None, {"a": 1}]}


def test_a_numeric_column_with_nulls_is_an_error_that_names_it(make, tmp_path):
    source = data.write(tmp_path / "a.jsonl", data.jsonl([{"id": 0, "score": 1}, {"id": 1, "score": None}]))
    with pytest.raises(shardfeed.UnreadableError, match="`score` has nulls"):
        make(source)
    assert next(iter(make(source, format="arrow")))["score"].to_pylist() == [1, None]
    assert next(iter(make(source, columns=["id"])))["id"].tolist() == [0, 1]


def test_a_clash_fails_only_a_loader_that_reads_the_column(either, tmp_path):
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table({"id": [0], "x": [1]}), tmp_path / "data/a.parquet")
    pq.write_table(pa.table({"id": [1], "x": [[2]]}), tmp_path / "data/b.parquet")
    with pytest.raises(shardfeed.UnreadableError, match=r"`x`.*a\.parquet.*b\.parquet"):
        either(tmp_path / "data")
    assert indices(either(tmp_path / "data", columns="id")) == [0, 1]


def test_columns_come_in_the_order_asked_for(either, numbered):
    assert list(next(iter(either(numbered(4), columns=["text", "id"])))) == ["text", "id", "index"]


def test_the_datas_own_index_column_is_never_replaced(make, tmp_path):
    source = data.write(tmp_path / "a.jsonl", '{"index": 7}\n')
    assert indices(make(source, index=False)) == [7]
    with pytest.raises(shardfeed.UsageError, match="two columns named `index`"):
        make(source)


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.286, 0.353), ([0.485, 0.456, 0.406], [0.229, 1, 0.225])])
@pytest.mark.parametrize("shuffle", [False, True])
def test_normalize_gives_torchvisions_very_bits(make, tmp_path, mean, std, shuffle):
    pixels = (np.arange(40 * 3 * 5 * 7) % 256).astype(np.uint8).reshape(40, 3, 5, 7)
    source = parquet(tmp_path / "data", pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(pixels)}))
    expected = transforms.Normalize(mean, std)(torch.from_numpy(pixels).float().div(255))
    options = {"batch_size": 16, "shuffle": shuffle, "transforms": {"image": [shardfeed.Normalize(mean, std)]}}
    loaders = (make(source, format=format, **options) for format in ("torch", "arrow"))
    for batch, record in zip(*loaders, strict=True):
        torch.testing.assert_close(batch["image"], expected[batch["index"]], rtol=0, atol=0)
        assert np.array_equal(record["image"].to_numpy_ndarray(), batch["image"].numpy())


@pytest.mark.parametrize("format", ["numpy", "torch"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_is_the_users_to_keep_and_to_change(either, images, format, shuffle):
    source, pixels, _ = images
    loader, kept = either(source, batch_size=16, format=format, shuffle=shuffle), []
    for _ in range(2):
        for step, batch in enumerate(loader):
            assert np.array_equal(np.asarray(batch["image"]), pixels[indices([batch])])
            if step % 5:
                batch["image"][:] = 0
            else:
                kept.append((batch["image"][3:], indices([batch])[3:]))
    loader.close()
    gc.collect()
    assert all(np.array_equal(np.asarray(view), pixels[rows]) for view, rows in kept)


def shared_ranges():
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    return [range(*(int(end, 16) for end in fields[0].split("-"))) for fields in lines if fields[1] == "r--s"]


def test_unshuffled_arrow_is_a_view_of_the_shared_pages_that_outlives_the_loader(either, images):
    source, pixels, _ = images
    with either(source, format="arrow", batch_size=100) as loader:
        batches = list(loader)
    ranges = shared_ranges()
    views = [any(batch["image"].buffers()[-1].address in mapped for mapped in ranges) for batch in batches]
    # The others straddle two blocks.
    assert sum(views) >= len(batches) - 3
    assert np.array_equal(np.concatenate([batch["image"].to_numpy_ndarray() for batch in batches]), pixels)


JAX = """
import sys, jax, shardfeed
for batch in shardfeed.Loader(sys.argv[1], batch_size=2, format="jax"):
    print(isinstance(batch["n"], jax.Array), batch["n"].dtype, batch["n"].tolist(), batch["text"])
"""


def test_jax_gets_its_own_arrays_and_never_a_wrapped_integer(cli, tmp_path):
    data.write(tmp_path / "small.jsonl", data.jsonl({"n": n, "text": "a"} for n in range(3)))
    data.write(tmp_path / "large.jsonl", data.jsonl([{"n": 2**40, "text": "a"}]))
    cpu = {"JAX_PLATFORMS": "cpu"}
    lines = cli.python(JAX, "small.jsonl", env=cpu).stdout.splitlines()
    assert lines == ["True int32 [0, 1] ['a', 'a']", "True int32 [2] ['a']"]
    assert f"`n` holds {2**40}" in cli.python(JAX, "large.jsonl", env=cpu, code=1).stderr
    assert f"int64 [{2**40}]" in cli.python(JAX, "large.jsonl", env=cpu | {"JAX_ENABLE_X64": "1"}).stdout
