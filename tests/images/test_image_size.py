"""`image_size`: images are decoded once a node, into a table of pixels."""

import io
import json

import numpy as np
import pytest
from daemon.conftest import Daemon
from PIL import Image
from support import data
from support.pictures import encode, picture
from torchvision.transforms import v2

import shardfeed
from shardfeed import DecodeImage

CONTENTS = [
    encode(picture(200, 90), quality=92),
    encode(picture(70, 130).convert("L")),
    encode(picture(100, 100), "PNG"),
    encode(picture(30, 20), "WEBP", lossless=True),
    encode(picture(99, 77), progressive=True),
]
STEPS = {"jpg": [shardfeed.RandomResizedCrop(16), shardfeed.RandomHorizontalFlip()]}


def epoch(source, **options):
    with shardfeed.Loader(source, batch_size=5, format="numpy", transforms=STEPS, **options) as loader:
        return next(iter(loader))["jpg"].tobytes(), loader.fingerprint


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_shorter_side_is_at_most_the_size(render, mode):
    images = render(CONTENTS, DecodeImage(mode), image_size={"jpg": 48})
    for content, image in zip(CONTENTS, images, strict=True):
        whole = Image.open(io.BytesIO(content)).convert(mode)
        expected = v2.functional.pil_to_tensor(v2.Resize(48)(whole) if min(whole.size) > 48 else whole).numpy()
        assert image.shape == expected.shape
        assert np.abs(image.astype(int) - expected).mean() < 2


def test_it_is_a_flag_and_a_variable_and_a_manifest_pins_it(cli, shard, tmp_path):
    source = shard(CONTENTS)
    embedded = epoch(source, image_size={"jpg": 48})
    manifest = cli.prefetch(source, "--image-size", "jpg=48")
    assert (manifest["version"], cli.prefetch(source)["version"]) == (2, 1)
    assert cli.prefetch(env={"SHARDFEED_SOURCE": source, "SHARDFEED_IMAGE_SIZE": "jpg=48"}) == manifest
    path = data.write(tmp_path / "manifest.json", json.dumps(manifest).encode())
    assert epoch(path, offline=True) == epoch(path, offline=True, image_size={"jpg": 48}) == embedded
    assert epoch(source, image_size={"jpg": 47})[1] != embedded[1]
    with pytest.raises(shardfeed.UsageError, match=r"image[_-]size"):
        epoch(path, image_size={"jpg": 47})


def test_a_sidecar_serves_it(cli, shard, tmp_path):
    source = shard(CONTENTS)
    daemon = Daemon(cli, tmp_path / "socket", source, "--image-size", "jpg=48")
    assert epoch(None, socket=daemon.socket) == epoch(source, image_size={"jpg": 48})
    with pytest.raises(shardfeed.UsageError, match=r"image[_-]size"):
        epoch(None, socket=daemon.socket, image_size={"jpg": 47})


def test_a_folder_of_images_takes_it(tmp_path):
    folder = data.write_all(tmp_path / "pets", {f"cat/{at}.jpg": each for at, each in enumerate(CONTENTS[:2])})
    batches = shardfeed.Loader(folder, batch_size=1, image_size={"image": 35})
    assert [tuple(batch["image"].shape) for batch in batches] == [(1, 3, 35, 77), (1, 3, 65, 35)]


@pytest.mark.parametrize("broken", [CONTENTS[0][:700], b"<html>", None], ids=["cut", "text", "missing"])
def test_a_broken_image_is_named_or_replaced_as_without_it(shard, broken):
    source, options = shard([CONTENTS[0], broken]), {"batch_size": 2, "image_size": {"jpg": 48}}
    with pytest.raises(shardfeed.UnreadableError, match=r"`key1` of `shard-0\.tar`"):
        list(shardfeed.Loader(source, transforms=STEPS, **options))
    (batch,) = shardfeed.Loader(source, transforms={"jpg": [DecodeImage(on_error="replace"), *STEPS["jpg"]]}, **options)
    assert batch["jpg_broken"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("size", "steps", "message"),
    [
        ({"png": 48}, [], "`png`"),
        ({"cls": 48}, [], "`cls`"),
        ({"jpg": 0}, [], "from 1 to"),
        (48, [], "give a column and a side"),
        ({"jpg": 48}, [DecodeImage("LABEL")], "would blend its class numbers"),
    ],
)
def test_a_size_that_cannot_work_says_why(render, size, steps, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        render(CONTENTS, *steps, image_size=size)
