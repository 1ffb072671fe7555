"""A media folder under the options that were made for tables."""

import numpy as np
import pytest
from PIL import Image
from support import data
from support.pictures import encode

import shardfeed

from .layouts import files, read

NAMES = [f"{kind}/{at:02}.jpg" for kind in ("cat", "dog") for at in range(50)]


@pytest.fixture
def pets(tmp_path):
    return data.write_all(tmp_path / "pets", files(*NAMES))


def in_order(rows):
    return sorted(rows, key=lambda row: row["image"])


def test_a_holdout_parts_the_files_and_keeps_their_labels(pets):
    train, held = (read(pets, split=split, holdout={"validation": 0.3}) for split in ("train", "validation"))
    assert 10 < len(held) < 50
    assert in_order(train + held) == read(pets)


@pytest.mark.parametrize("order", [shardfeed.Windowed(shards=1), shardfeed.Streamed(shards=1)], ids=str)
def test_an_order_for_large_data_gives_each_file_once(pets, order):
    with shardfeed.Loader(pets, batch_size=len(NAMES), format="numpy", shuffle=order) as loader:
        batch = next(iter(loader))
    found = [(image.decode(), label) for image, label in zip(batch["image"], batch["label"], strict=True)]
    assert found != sorted(found) == [(f"bytes of {name}", name.startswith("dog")) for name in NAMES]


def test_a_paired_mask_follows_its_image(tmp_path):
    members = {"metadata.csv": "file_name,mask_file_name\n" + "".join(f"a/{at}.png,b/{at}.png\n" for at in range(8))}
    for at, classes in enumerate(np.random.default_rng(0).integers(0, 9, (8, 12, 16), np.uint8)):
        members[f"a/{at}.png"] = encode(Image.fromarray(classes * 20), "PNG")
        members[f"b/{at}.png"] = encode(Image.fromarray(classes), "PNG")
    transforms = {
        "image": [shardfeed.DecodeImage("GRAY"), shardfeed.RandomCrop(8), shardfeed.RandomHorizontalFlip()],
        "mask": [shardfeed.DecodeImage("LABEL"), shardfeed.Like("image")],
    }
    rows = read(data.write_all(tmp_path / "set", members), transforms=transforms)
    images, masks = (np.array([row[name] for row in rows]) for name in ("image", "mask"))
    assert images.shape == (8, 1, 8, 8)
    assert np.array_equal(images, masks * 20)
