"""Stack, and XGBoost on top of it."""

import pickle
import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from support import REPO

import shardfeed
from shardfeed import Loader, Stack
from shardfeed.integrations.xgboost import DataIter

NAN = float("nan")


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


@pytest.fixture
def people(tmp_path):
    """No file has all cities, and `test` has one of its own."""
    for name, age, city in [
        ("train-0", [30, None], ["Oslo", "Rome"]),
        ("train-1", [50, 60], [None, "Bern"]),
        ("test-0", [70, 80], ["Rome", "Agra"]),
    ]:
        write(tmp_path / f"people/{name}.parquet", age=age, city=city, owns=[True, False], label=[1, 0])
    return tmp_path / "people"


def read(source, stack, split="train", **options):
    options = {"batch_size": 8, "format": "numpy", "transforms": {"x": stack}, **options}
    with Loader(source, split, **options) as loader:
        return next(iter(loader)), loader.classes


def test_columns_become_one_tensor_with_nulls_filled(people):
    batch, classes = read(people, Stack(["age", "city", "owns"]), columns=["label"])
    assert (list(batch), batch["x"].dtype) == (["label", "x"], np.float32)
    np.testing.assert_array_equal(batch["x"], [[30, 1, 1], [NAN, 2, 0], [50, NAN, 1], [60, 0, 0]])
    assert classes == {"city": ["Bern", "Oslo", "Rome"]}
    assert read(people, Stack(["age", "city"], fill=-1))[0]["x"][1:3].tolist() == [[-1, 2], [50, -1]]


def test_a_column_with_nulls_comes_only_in_its_stack(people):
    assert list(read(people, Stack(["age", "owns"]))[0]) == ["city", "owns", "label", "x"]
    assert list(read(people, Stack(["age"]), columns=["x", "label"])[0]) == ["x", "label"]
    with pytest.raises(shardfeed.UnreadableError, match=r"(?s)`age` has nulls.*Stack"):
        read(people, Stack(["age"]), columns=["age"])


def test_codes_hold_for_every_rank_slice_and_split(people):
    def codes(**options):
        return read(people, Stack(["city"]), columns=["x"], **options)[0]["x"][:, 0].tolist()

    assert codes(split="train[:2]") == [1, 2]
    assert codes(indices=[3]) == [0]
    assert codes(batch_size=1, rank=1, world_size=2) == [2]
    assert codes(split="test") == [2, 3]
    with shardfeed.Dataset(people, "test", transforms={"x": Stack(["city"])}) as test:
        assert test.classes == {"city": ["Bern", "Oslo", "Rome", "Agra"]}
        assert pickle.loads(pickle.dumps(test))[0]["x"].tolist() == [2]
        assert test["label"].tolist() == [1, 0]


def test_a_dataset_without_train_has_its_own_codes(tmp_path):
    write(tmp_path / "only/test.parquet", city=["b", "a"])
    assert read(tmp_path / "only", Stack(["city"]), "test")[0]["x"].tolist() == [[1], [0]]


def test_dictionaries_and_the_sources_of_a_mix_share_codes(tmp_path):
    paths = [
        write(tmp_path / f"{at}.parquet", size=pa.array(values).dictionary_encode())
        for at, values in enumerate([["s", "m"], ["l", "s"]])
    ]
    batch, classes = read(shardfeed.Mix(dict.fromkeys(paths, 1)), Stack(["size"]), shuffle=True)
    assert classes == {"size": ["l", "m", "s"]}
    assert [classes["size"][int(code)] for code in batch["x"][:, 0]] == batch["size"]


@pytest.mark.parametrize("shuffle", [shardfeed.Streamed(shards=2), shardfeed.Windowed()], ids=str)
def test_windows_need_the_classes_named(people, shuffle):
    options = {"shuffle": shuffle, "columns": ["city"], "batch_size": 4}
    with pytest.raises(shardfeed.UsageError, match=r"(?s)categories of `city`.*classes="):
        read(people, Stack(["city"]), **options)
    with pytest.warns(UserWarning, match="`Bern`, which is not among"):
        batch, classes = read(people, Stack(["city"], -1, classes={"city": ["Rome", "Oslo"]}), **options)
    assert dict(zip(batch["city"], batch["x"][:, 0], strict=True)) == {"Rome": 0, "Oslo": 1, "Bern": -1, None: -1}
    assert classes == {"city": ["Rome", "Oslo"]}


def test_it_goes_with_arrow_callables_and_resident(people):
    stack, rows = Stack(["age", "city"], 0), [[30, 1], [0, 2], [50, 0], [60, 0]]
    assert read(people, stack, format="arrow")[0]["x"].to_pylist() == rows
    assert read(people, [stack, np.sum])[0]["x"].tolist() == [31, 2, 50, 60]
    assert read(people, stack, columns=["x"], format="torch", resident=True)[0]["x"].tolist() == rows


def test_what_cannot_be_stacked_is_named(tmp_path):
    source = write(tmp_path / "odd.parquet", tags=[["a"], []], mass=[1.0, 1e300], x=[1, 2])
    for steps, error, reason in [
        (Stack(["tags"]), shardfeed.UsageError, "`tags` holds List"),
        (Stack(["maas"]), shardfeed.UsageError, "no column `maas`"),
        (Stack(["mass"]), shardfeed.UnreadableError, "`mass` is 1e300 in row 1 of `odd.parquet`"),
        ([Stack(["mass"]), shardfeed.Normalize()], shardfeed.UsageError, "only callables may follow"),
    ]:
        with pytest.raises(error, match=reason):
            read(source, steps, columns=["x"])
    with pytest.raises(shardfeed.UsageError, match="two columns named `x`"):
        read(source, Stack(["mass"]))
    for arguments in [([],), (["a", "a"],), ([1],), (["a"], "0"), (["a"], 1e300)]:
        with pytest.raises(shardfeed.UsageError, match="Stack: "):
            Stack(*arguments)


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"format": "numpy", "transforms": {"x": Stack(["age", "city", "owns"])}}, None),
        ({"format": "arrow", "transforms": {"x": Stack(["age", "city"])}}, ["x", "owns"]),
        ({"format": "arrow"}, ["age", "city", "owns"]),
    ],
)
def test_xgboost_gets_names_categories_and_nulls(people, options, features):
    with Loader(people, batch_size=3, **options) as loader:
        rows = DataIter(loader, features=features)
        matrix = xgboost.QuantileDMatrix(rows, enable_categorical=True)
    assert (matrix.feature_names, matrix.feature_types) == (["age", "city", "owns"], ["q", "c", "q"])
    assert (matrix.num_row(), matrix.num_nonmissing()) == (4, 10)
    assert matrix.get_data().toarray()[[0, 1, 3], 1].tolist() == [1, 2, 0]
    assert rows.classes == {"city": ["Bern", "Oslo", "Rome"]}


def test_xgboost_takes_a_dictionary_as_categories(tmp_path):
    source = write(tmp_path / "a.parquet", size=pa.array(["s", None, "l"]).dictionary_encode(), label=[0, 1, 1])
    for format in ("numpy", "arrow"):
        with Loader(source, batch_size=2, format=format) as loader:
            matrix = xgboost.QuantileDMatrix(DataIter(loader), enable_categorical=True)
        assert (matrix.feature_types, matrix.num_nonmissing()) == (["c"], 2)


def test_the_example_learns_from_partitioned_parquet(cli, tmp_path):
    random = np.random.default_rng(0)
    for region in ("north", "south", "west"):
        price = random.uniform(0, 100, 200)
        sold = (region == "south") | (price < 20)
        columns = {"price": pa.array(price, mask=price > 90), "sold": sold.astype(int)}
        write(tmp_path / f"sales/region={region}/part-0.parquet", **columns)
    arguments = ["sales", "--label=sold", "--features", "price", "region"]
    script = REPO / "examples/frameworks/xgboost_from_parquet.py"
    output = cli.spawn(sys.executable, script, *arguments).finish(timeout=200).stdout
    assert float(re.findall(r"validation-error:([\d.]+)", output)[-1]) < 0.05
    assert output.split()[-2:] == ["region", "price"]
