"""Image folders, and the Hub's Parquet image columns."""

import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torchvision
from PIL import Image
from support import cache, data
from support.pictures import encode, picture

import shardfeed

NAMES = ["cat/9.jpg", "cat/10.JPG", "cat/a/z.png", "cat/a-b/y.webp", "cat/b.c.jpeg", "Dog/x.png", "_none/1.jpg"]
NAMES += ["cat 2/train.jpg", "10/1.jpg", "9/1.jpg", "émeu/1.jpg"]


def write_images(folder, names):
    return data.write_all(folder, {name: encode(picture(9, 7, seed), "PNG") for seed, name in enumerate(names)})


def test_classes_and_samples_are_numbered_as_torchvision_does(cli, tmp_path, cache_dir):
    folder = write_images(tmp_path / "pets", NAMES)
    expected = torchvision.datasets.ImageFolder(folder).samples
    data.write_all(folder, {"README.md": "pets", "labels.csv": "a,b\n", "cat/._9.jpg": "x", ".git/a/1.jpg": "x"})
    rows = data.read_rows(folder)
    assert rows == [{"image": open(path, "rb").read(), "label": label} for path, label in expected]  # noqa: SIM115
    assert len(cache.tables(cache_dir)) == 1
    inspected = cli("inspect", folder)
    assert "label" in inspected.stdout and "leaving out `labels.csv`" in inspected.stderr


def test_split_folders_share_one_numbering(tmp_path):
    folder = write_images(tmp_path / "pets", ["train/cat/1.jpg", "train/dog/1.jpg", "val/dog/1.jpg", "test/1.jpg"])
    data.write(folder / "annotations/boxes/a.txt", "no image")
    assert [row["label"] for row in data.read_rows(folder)] == [0, 1]
    assert [row["label"] for row in data.read_rows(folder, split="validation")] == [1]
    assert [list(row) for row in data.read_rows(folder, split="test")] == [["image"]]


def test_a_changed_folder_is_packed_again_and_a_manifest_keeps_its_bytes(cli, tmp_path, cache_dir):
    folder = write_images(tmp_path / "pets", NAMES)
    cli("prefetch", folder, "-o", "manifest.json")
    assert cli("prefetch", folder, "--json").json()["tables_built"] == 0
    before = data.read_rows(folder)
    assert data.read_rows(tmp_path / "manifest.json", cache_dir=tmp_path / "second", offline=True) == before

    cache.flip_byte(folder / NAMES[0])
    assert data.read_rows(folder) != before
    assert "not those of the manifest" in cli("prefetch", "manifest.json", "--cache-dir", "third", code=4).stderr
    shutil.rmtree(folder)
    assert data.read_rows(tmp_path / "manifest.json") == before
    cli("verify", "manifest.json")


def test_options_that_name_files_are_refused(cli, tmp_path):
    write_images(tmp_path / "pets", NAMES)
    assert "--ignore does not apply" in cli("prefetch", "pets", "--ignore", "cat/*", code=2).stderr
    assert "no files to --export" in cli("prefetch", "pets", "--export", "out", code=2).stderr


def test_a_broken_file_is_named_by_its_path(tmp_path):
    folder = data.write_all(write_images(tmp_path / "pets", NAMES), {"cat/bad.jpg": "oops"})
    with pytest.raises(shardfeed.UnreadableError, match=r"`cat/bad\.jpg` of `train/000000\.images`"):
        data.read_rows(folder, columns="image", transforms={"image": shardfeed.DecodeImage()})


def test_the_hubs_parquet_images(hub):
    _, pixels, labels = data.idx_pair(30)
    images = [{"bytes": encode(Image.fromarray(image), "PNG"), "path": None} for image in pixels]
    buffer = io.BytesIO()
    pq.write_table(pa.table({"image": images, "label": labels}), buffer)
    hub.upload("org/fashion", {"data/train-00000-of-00001.parquet": buffer.getvalue()})
    steps = {"image": shardfeed.DecodeImage("L")}
    loader = shardfeed.Loader("hf://datasets/org/fashion", batch_size=8, shuffle=True, index=True, transforms=steps)
    for batch in loader:
        assert np.array_equal(batch["image"], pixels[batch["index"].numpy(), None])
        assert np.array_equal(batch["label"], labels[batch["index"].numpy()])
