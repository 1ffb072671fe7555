"""Generated tables come back as pyarrow reads them, and shards of unlike types as it joins them."""

import datetime
import decimal
import io
import random

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from support.data import WORDS, jsonl

from formats.tables import ipc, parquet, same

EPOCH = datetime.datetime(1970, 1, 1)


def words(rng):
    return "w" + "".join(rng.choices([*WORDS, " ", ",", '"', "\n", "\t", ";", "|", "\\"], k=rng.randrange(8)))


PLAIN = {
    pa.int64(): lambda rng: rng.randrange(-(2**63), 2**63),
    pa.float64(): lambda rng: rng.uniform(-1, 1) * 10 ** rng.randrange(-9, 9),
    pa.bool_(): lambda rng: rng.random() < 0.5,
    pa.string(): words,
}
TYPED = PLAIN | {
    pa.int8(): lambda rng: rng.randrange(-128, 128),
    pa.uint64(): lambda rng: rng.randrange(2**64),
    pa.float32(): lambda rng: rng.random(),
    pa.large_string(): words,
    pa.binary(): lambda rng: rng.randbytes(rng.randrange(5)),
    pa.binary(3): lambda rng: rng.randbytes(3),
    pa.date32(): lambda rng: datetime.date.fromordinal(rng.randrange(1, 3_000_000)),
    pa.timestamp("us"): lambda rng: EPOCH + datetime.timedelta(microseconds=rng.randrange(2**57)),
    pa.decimal128(12, 3): lambda rng: decimal.Decimal(rng.randrange(-(10**11), 10**11)).scaleb(-3),
}


def column_kind(rng, leaves, depth):
    """A type, and a maker of its values."""
    shape = rng.choice(["leaf", "leaf", "list", "struct"]) if depth else "leaf"
    if shape == "leaf":
        kind, make = rng.choice(list(leaves.items()))
    elif shape == "list":
        item, make_item = column_kind(rng, leaves, depth - 1)
        kind, make = pa.list_(item), lambda rng: [make_item(rng) for _ in range(rng.randrange(4))]
    else:
        members = {name: column_kind(rng, leaves, depth - 1) for name in "xyz"[: rng.randint(1, 3)]}
        kind = pa.struct([(name, member[0]) for name, member in members.items()])
        make = lambda rng: {name: member[1](rng) for name, member in members.items()}  # noqa: E731
    # An empty cell among text is text to us, and null to pyarrow only by an option.
    is_nullable = depth or kind != pa.string()
    return kind, lambda rng: None if is_nullable and rng.random() < 0.1 else make(rng)


def generated(seed, leaves, depth):
    rng = random.Random(seed)
    kinds = {f"column_{at}": column_kind(rng, leaves, depth) for at in range(rng.randint(2, 6))}
    count = rng.randint(30, 300)
    arrays = {name: pa.array([make(rng) for _ in range(count)], kind) for name, (kind, make) in kinds.items()}
    return pa.table({"id": range(count)} | arrays)


@pytest.mark.parametrize("seed", range(15))
def test_parquet_and_arrow(load, seed):
    table = generated(seed, TYPED, depth=3)
    content = parquet(table, row_group_size=7 + seed * 9, use_dictionary=seed % 2 == 0)
    same(load({"a.parquet": content}, batch_size=64), pq.read_table(io.BytesIO(content)).to_pylist())
    same(load({"a.arrow": ipc(table)}, batch_size=64), table.to_pylist())


@pytest.mark.parametrize("seed", range(15))
def test_json(load, seed):
    content = jsonl(generated(seed, PLAIN, depth=3).to_pylist())
    same(load({"a.jsonl": content}), pa.json.read_json(io.BytesIO(content)).to_pylist())


@pytest.mark.parametrize("seed", range(15))
def test_csv(load, seed):
    delimiter, content = ",;\t"[seed % 3], io.BytesIO()
    pa.csv.write_csv(generated(seed, PLAIN, depth=0), content, pa.csv.WriteOptions(delimiter=delimiter))
    options = pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    expected = pa.csv.read_csv(io.BytesIO(content.getvalue()), parse_options=options)
    same(load({"a.csv": content.getvalue()}), expected.to_pylist())


MOMENT = datetime.datetime(2024, 5, 6, 7, 8, 9)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([-1], pa.int8()), pa.array([2**31], pa.uint32())),
        (pa.array([0.5], pa.float32()), pa.array([0.1])),
        (pa.array([3], pa.int32()), pa.array([0.1])),
        (pa.array(["a"]), pa.array(["b"], pa.large_string())),
        (pa.array([b"a"], pa.binary(1)), pa.array([b"bc"])),
        (pa.array([MOMENT], pa.timestamp("ms")), pa.array([MOMENT.replace(microsecond=1)], pa.timestamp("us"))),
        (pa.array([decimal.Decimal("1.5")]), pa.array([decimal.Decimal("123.125")])),
        (pa.array([[1]], pa.list_(pa.int16(), 1)), pa.array([[2, 2**40]])),
    ],
    ids=lambda array: str(array.type),
)
def test_shards_take_the_type_that_holds_them_all(load, first, second):
    table = load({"0.parquet": parquet(pa.table({"v": first})), "1.parquet": parquet(pa.table({"v": second}))})
    assert table["v"].to_pylist() == first.to_pylist() + second.to_pylist()


def test_int96_reaches_the_year_9999(load):
    table = pa.table({"at": pa.array([datetime.datetime(9999, 12, 31), MOMENT], pa.timestamp("us"))})
    content = parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert load({"a.parquet": content}).to_pylist() == table.to_pylist()


def test_a_footer_that_miscounts_its_rows_is_read_by_its_row_groups(load):
    content = parquet(pa.table({"n": range(50)}))
    # Thrift's compact form of `num_rows = 50`, and then the start of the row groups.
    count = content.rindex(b"\x16\x64\x19\x1c")
    miscounted = content[:count] + b"\x16\x00" + content[count + 2 :]
    assert pq.read_metadata(io.BytesIO(miscounted)).num_rows == 0
    assert load({"a.parquet": miscounted})["n"].to_pylist() == list(range(50))


def test_a_shuffled_dictionary_names_each_value_once(load):
    shard = lambda *names: parquet(pa.table({"v": pa.array(names).dictionary_encode()}))  # noqa: E731
    table = load({"0.parquet": shard("a", "b", "a"), "1.parquet": shard("b", "c")}, shuffle=True)
    assert sorted(table["v"].to_pylist()) == ["a", "a", "b", "b", "c"]
    assert sorted(table["v"].chunk(0).dictionary.to_pylist()) == ["a", "b", "c"]
