"""Slices of a split, `indices`, and what a Loader says of its columns."""

import datasets
import numpy as np
import pytest
from support import data, pictures

import shardfeed


def epoch(loader, column="id"):
    return [value for batch in loader for value in batch[column][: loader.valid_rows].tolist()]


@pytest.mark.parametrize(
    "bounds", [":7", "7:", "3:21", "-4:", ":-4", "90%:", ":25%", "-10%:", "10:50%", "1_0:999", "9:3", ":", "10:20"]
)
def test_a_slice_means_what_it_does_in_datasets(numbered, ids, bounds):
    instruction = datasets.arrow_reader.ReadInstruction.from_spec
    (expected,) = (
        [(9, 3)]
        if bounds == "9:3"
        else [(each.from_, each.to) for each in instruction(f"train[{bounds}]").to_absolute({"train": 30})]
    )
    assert ids(numbered(10, 0, 10, 10), split=f"train[{bounds}]") == list(range(*expected))


@pytest.mark.parametrize("shuffle", [True, shardfeed.Windowed(2)])
def test_a_slice_is_shuffled_and_resumed_like_any_split(numbered, either, shuffle):
    source, options = numbered(10, 10, 10, 10), {"split": "train[13:33]", "shuffle": shuffle}
    whole = epoch(either(source, **options))
    assert sorted(whole) == list(range(13, 33))
    first, second = either(source, **options), either(source, batch_size=3, **options)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert epoch(second) == whole[4:]
    with pytest.raises(shardfeed.UsageError, match="fingerprint"):
        either(source, split="train[14:34]", shuffle=shuffle).load_state_dict(first.state_dict())


@pytest.mark.parametrize("limit", [None, "100MB"])
def test_a_slice_comes_before_packing(either, make, tokenizer, tmp_path, limit):
    rows = data.documents(30_000)
    whole = data.write_all(
        tmp_path / "all", {"0.jsonl": data.jsonl(rows[:20_000]), "1.jsonl": data.jsonl(rows[20_000:])}
    )
    part = {"0.jsonl": data.jsonl(rows[15_001:20_000]), "1.jsonl": data.jsonl(rows[20_000:20_033])}
    options = {"tokenizer": tokenizer, "seq_len": 50, "position_ids": True, "batch_size": 10_000}
    (expected,) = make(data.write_all(tmp_path / "part", part), **options)
    (found,) = either(whole, split="train[15001:20033]", cache_limit=limit, **options)
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("split", ["train[:5]+train[7:]", "train[0.5:]", "train[:101%]", "train[::2]"])
def test_other_slices_are_refused(numbered, make, split):
    with pytest.raises(shardfeed.UsageError, match=r"split="):
        make(numbered(10), split=split)


def test_indices_are_the_epoch(numbered, either):
    source, indices = numbered(10, 10), [19, 3, 3, 0, 12, 3, 7]
    assert epoch(either(source, indices=indices)) == epoch(either(source, indices=iter(indices)), "index") == indices
    loader = either(source, indices=np.array(indices, np.int16), shuffle=True)
    first, second = epoch(loader), epoch(loader)
    assert (loader.num_samples, sorted(first), sorted(second)) == (7, sorted(indices), sorted(indices))
    assert first != second
    ranks = [either(source, indices=indices, shuffle=True, batch_size=1, rank=at, world_size=2) for at in (0, 1)]
    assert [epoch(rank) for rank in ranks] == [first[::2], first[1::2]]


def test_the_state_holds_their_hash(numbered, make):
    source = numbered(4)
    state = make(source, indices=[3, 2, 1, 0]).state_dict()
    make(source, indices=range(3, -1, -1)).load_state_dict(state)
    for other in ([0, 1, 2, 3], None):
        with pytest.raises(shardfeed.UsageError, match="indices is"):
            make(source, indices=other).load_state_dict(state)


def test_repeats_draw_differently_and_stay_resident(make, tmp_path):
    files, pixels, _ = data.idx_pair(20)
    source, steps = data.write_all(tmp_path / "idx", files), {"image": shardfeed.RandomResizedCrop(9)}
    (batch,) = make(source, indices=[5, 5, 5], transforms=steps)
    assert len({image.tobytes() for image in batch["image"]}) == 3
    np.testing.assert_equal(batch["image"][0], next(iter(make(source, transforms=steps, batch_size=6)))["image"][5])
    (batch,) = make(source, indices=[19, 2], resident=True, format="torch")
    np.testing.assert_equal(batch["image"][:, 0].numpy(), pixels[[19, 2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"indices": [10]}, "indices has 10, and the split has 10 samples"),
        ({"indices": [-1]}, "counted from 0"),
        ({"indices": [0.5]}, "sample numbers"),
        ({"indices": []}, "one or more"),
        ({"indices": 3}, "sample numbers"),
        ({"indices": [True, False]}, "flatnonzero"),
        ({"indices": [1], "shuffle": shardfeed.Windowed()}, "neither a Mix nor Windowed"),
    ],
)
def test_bad_indices(numbered, make, options, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        make(numbered(10), **options)


def test_columns_schema_and_classes(make, tmp_path):
    image = pictures.encode(pictures.picture(8, 8))
    folder = data.write_all(tmp_path / "pets", {"dog/a.jpg": image, "cat/a.jpg": image})
    steps = [shardfeed.DecodeImage(), shardfeed.Resize((4, 6)), shardfeed.Normalize()]
    loader = make(folder, transforms={"image": steps, "size": shardfeed.From("image", len)})
    assert loader.schema == {"image": "float32 [3, 4, 6]", "label": "int64", "size": "object", "index": "int64"}
    assert loader.columns == list(next(iter(loader)))
    assert loader.classes == shardfeed.Dataset(folder).classes == {"label": ["cat", "dog"]}
    assert make(folder, columns="image").classes == {}


def test_classes_of_datasets_files_cards_and_presets(make, hub, cli, fashion_mnist, tmp_path):
    features = datasets.Features({"y": datasets.ClassLabel(names=["neg", "pos"])})
    rows = datasets.Dataset.from_dict({"y": [1, 0]}, features)
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.save_to_disk(tmp_path / "saved")
    cli("prefetch", "rows.parquet", "-o", "m.json")
    feature = "  - name: y\n    dtype:\n      class_label:\n        names:\n          '0': neg\n          '1': pos\n"
    card = f"---\nconfigs:\n- data_files: rows.csv\ndataset_info:\n  features:\n{feature}---\n"
    hub.upload("org/rows", {"README.md": card.encode(), "rows.csv": b"y\n1\n0\n"})
    for source in [*(tmp_path / name for name in ("rows.parquet", "saved", "m.json")), "hf://datasets/org/rows"]:
        assert make(source).classes == {"y": ["neg", "pos"]}, source
    assert make("fashion-mnist", split="test", mirror=fashion_mnist).classes["label"][9] == "Ankle boot"
