"""`shardfeed.Dataset` gives random access, in any process."""

import pickle

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import data
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import shardfeed
from shardfeed import Dataset


def test_indexing(numbered, socket):
    rows = data.documents(150, words=3)
    with Dataset(numbered(100, 0, 50), socket=socket) as dataset:
        assert (len(dataset), dataset.schema) == (150, {"id": "int64", "text": "string"})
        assert dataset[117] == dataset[-33] == dataset[np.int8(117)] == dataset[torch.tensor(117)] == rows[117]
        assert list(dataset) == rows
        assert dataset.__getitems__([140, 2, 140]) == [rows[140], rows[2], rows[140]]
        assert dataset[98:103:2]["id"].tolist() == dataset[[98, 100, 102]]["id"].tolist() == [98, 100, 102]
        assert (dataset["id"].tolist(), dataset[5:5]) == (list(range(150)), {"id": [], "text": []})
        for key, kind in [(150, IndexError), ([0, -151], IndexError), ("nope", KeyError), (0.5, TypeError)]:
            with pytest.raises(kind):
                dataset[key]
    assert dataset[3] == rows[3]


def test_it_takes_the_loaders_data_arguments(numbered, make, tokenizer):
    options = {"split": "train[2:]", "where": "id % 2 = 0", "tokenizer": tokenizer, "seq_len": 4, "indices": [3, 0, 3]}
    dataset = Dataset(numbered(20), format="numpy", index=True, **options)
    loader = make(numbered(20), **options)
    np.testing.assert_equal([dataset[:]], list(loader))
    assert dataset.fingerprint == loader.fingerprint
    with pytest.raises(shardfeed.UsageError, match="a Dataset gives single samples"):
        Dataset(numbered(20), batch_size=4)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers_draw_anew_in_each_epoch(photos, start):
    steps = [shardfeed.DecodeImage(), shardfeed.RandomResizedCrop(16), v2.RandomVerticalFlip()]
    dataset = Dataset(photos, transforms={"image": steps}, index=True)
    dataset[0]
    loader = DataLoader(dataset, 3, num_workers=2, multiprocessing_context=start, persistent_workers=start == "spawn")
    first, second = list(loader), list(loader)
    assert torch.cat([batch["index"] for batch in first]).tolist() == list(range(12))
    assert len({image.numpy().tobytes() for batch in first + second for image in batch["image"]}) == 24


def test_the_global_seed_repeats_its_draws_and_sizes_may_differ(photos):
    dataset = Dataset(photos, transforms={"image": [shardfeed.DecodeImage(), shardfeed.RandomResizedCrop(16)]})
    draws = [(torch.manual_seed(seed), dataset[[1, 1]]["image"])[1] for seed in (0, 0, 1)]
    assert (torch.equal(*draws[:2]), torch.equal(*draws[1:]), torch.equal(*draws[0])) == (True, False, False)
    samples = Dataset(photos, transforms={"image": shardfeed.DecodeImage()}).__getitems__([0, 11])
    assert [sample["image"].shape for sample in samples] == [(3, 36, 40), (3, 36, 51)]
    with pytest.raises(ZeroDivisionError, match=r"on `b/07.png`, row 7 of"):
        Dataset(photos, transforms={"label": lambda _: 1 // 0})[7]


def test_it_pickles_small_and_notices_changed_data(numbered):
    folder = numbered(*[20] * 50)
    pickled = pickle.dumps(Dataset(folder))
    assert len(pickled) < 2000
    assert pickle.loads(pickled)[999]["id"] == 999
    data.write(folder / "000.jsonl", data.jsonl(data.documents(20, 5000)))
    with pytest.raises(shardfeed.IntegrityError, match="has changed"):
        pickle.loads(pickled)[0]


def test_to_datasets_copies_nothing(tmp_path, cache_dir):
    rows = data.bulky_rows(5 << 20)
    dataset = Dataset(data.write(tmp_path / "a.jsonl", data.jsonl(rows)), split="train[3:]")
    converted = dataset.to_datasets()
    dataset.close()
    with open("/proc/self/maps") as maps:
        mapped = [
            range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in maps if str(cache_dir) in line
        ]
    buffers = [chunk.buffers()[-1] for column in converted.data.columns for chunk in column.chunks]
    assert len(buffers) > 4
    assert all(any(buffer.address in span for span in mapped) for buffer in buffers)
    assert converted.to_list() == rows[3:]
    assert list(converted.map(lambda row: {"n": row["id"] + 1}, num_proc=2)["n"]) == list(range(4, len(rows) + 1))


def test_to_datasets_keeps_values_and_classes(photos, tmp_path):
    converted = Dataset(photos, indices=[11, 0]).to_datasets()
    assert (converted.features["label"], list(converted["label"])) == (datasets.ClassLabel(names=["a", "b"]), [1, 0])
    rows = [{"meta": {"a": 1}, "chat": [{"role": "user"}]}, {"meta": {"b": "x"}, "chat": []}]
    path = data.write(tmp_path / "a.jsonl", data.jsonl(rows))
    assert list(Dataset(path, json_columns="meta").to_datasets()) == rows
    grid = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2))
    pq.write_table(pa.table({"grid": grid, "kind": pa.array(["x", "y"]).dictionary_encode()}), tmp_path / "a.parquet")
    assert Dataset(tmp_path / "a.parquet").to_datasets()[1] == {"grid": [4, 5, 6, 7], "kind": "y"}
    assert len(Dataset(path, split="train[:0]").to_datasets()) == 0
    with pytest.raises(shardfeed.UsageError, match="transforms would be lost"):
        Dataset(photos, transforms={"label": int}).to_datasets()


def test_a_subclass_gets_each_sample(numbered):
    class Pairs(Dataset):
        def __getitem__(self, key):
            return super().__getitem__(key)["id"], 1

    assert list(Pairs(numbered(2))) == [(0, 1), (1, 1)]
    assert [part.tolist() for part in next(iter(DataLoader(Pairs(numbered(2)), batch_size=2)))] == [[0, 1], [1, 1]]


def test_one_column_runs_no_steps_of_the_others(photos):
    steps = {"image": [shardfeed.DecodeImage(), lambda _: 1 / 0], "copy": shardfeed.From("image", [len])}
    assert Dataset(photos, columns=["image", "label", "copy"], transforms=steps)["label"].tolist() == [0] * 6 + [1] * 6


def test_it_opens_again_from_another_folder(tmp_path, monkeypatch):
    data.write(tmp_path / "rows.jsonl", data.jsonl([{"id": 7}]))
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(Dataset("rows.jsonl"))
    monkeypatch.chdir("/")
    assert pickle.loads(pickled)[0] == {"id": 7}
