"""The main job, on the real files."""

import shutil

import numpy as np
import pytest
import torch
from support.data import read_idx

import shardfeed


@pytest.mark.parametrize(("split", "stem"), [("train", "train"), ("test", "t10k")])
def test_every_pixel_and_label_is_the_idx_files_own(either, socket, make_origin, fashion_mnist, split, stem):
    pixels = read_idx(fashion_mnist / f"{stem}-images-idx3-ubyte.gz")[:, None]
    labels = read_idx(fashion_mnist / f"{stem}-labels-idx1-ubyte.gz")
    mirror = make_origin(fashion_mnist).url
    loader = either("fashion-mnist", mirror=mirror, split=split, batch_size=64, shuffle=True, format="torch")
    batches = list(loader)
    assert {name: (value.dtype, value.shape) for name, value in batches[0].items()} == {
        "image": (torch.uint8, (64, 1, 28, 28)),
        "label": (torch.int64, (64,)),
        "index": (torch.int64, (64,)),
    }
    image, label, index = (torch.cat([batch[name] for batch in batches]).numpy() for name in batches[0])
    assert np.array_equal(np.sort(index), np.arange(len(labels)))
    assert np.array_equal(image, pixels[index])
    assert np.array_equal(label, labels[index])
    assert loader.stats()["mode"] == ("daemon" if socket else "embedded")


def test_a_manifest_gives_the_same_batches_from_a_moved_cache_with_the_origin_stopped(
    cli, make, make_origin, fashion_mnist, tmp_path
):
    origin = make_origin(fashion_mnist)
    cli("prefetch", "fashion-mnist", "--mirror", origin.url, "--cache-dir", "first", "-o", "manifest.json")
    options = {"split": "test", "shuffle": True, "batch_size": 500, "transforms": {"image": shardfeed.Normalize()}}
    with make("fashion-mnist", mirror=origin.url, cache_dir=tmp_path / "first", **options) as online:
        expected = list(online)
    origin.stop()
    shutil.move(tmp_path / "first", tmp_path / "moved")
    offline = make(tmp_path / "manifest.json", cache_dir=tmp_path / "moved", offline=True, **options)
    assert offline.fingerprint == online.fingerprint
    np.testing.assert_equal(list(offline), expected)
