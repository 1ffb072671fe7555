"""Images that are cut, damaged, missing or too large."""

import random
import struct
import zlib

import numpy as np
import pytest
from support.pictures import encode, picture

import shardfeed
from shardfeed import CenterCrop, DecodeImage, Normalize, RandomCrop, RandomResizedCrop, Resize

PHOTO = picture(200, 300)
JPEG, PROGRESSIVE, PNG, WEBP = (
    encode(PHOTO),
    encode(PHOTO, progressive=True),
    encode(PHOTO, "PNG"),
    encode(PHOTO, "WEBP"),
)
CMYK = encode(PHOTO.convert("CMYK"))


def claiming_to_be_huge(png):
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


FRAME = JPEG.index(b"\xff\xc0")
BROKEN = {
    "jpeg cut below the crop": (JPEG[:-300], "cut short"),
    "cut progressive": (PROGRESSIVE[:-1000], "cut short"),
    "cut cmyk": (CMYK[:-1000], "cut short"),
    "cut png": (PNG[:-1000], "cut short"),
    "cut webp": (WEBP[:-1000], "cut short"),
    "html": (b"<html>gone</html>", "not a JPEG, PNG, WebP"),
    "empty": (b"", "is empty"),
    "missing": (None, "is missing"),
    "huge png": (claiming_to_be_huge(PNG), "past the limit of 100000000 pixels"),
    "huge jpeg": (JPEG[: FRAME + 5] + b"\xea\x60\xea\x60" + JPEG[FRAME + 9 :], "past the limit"),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_image_is_named_by_its_shard_and_key(render, kind):
    content, cause = BROKEN[kind]
    with pytest.raises(shardfeed.UnreadableError, match=f"`key1` of `shard-0.tar` .*{cause}"):
        render([JPEG, content], DecodeImage(), CenterCrop(16), columns="jpg")


@pytest.mark.parametrize("format", ["numpy", "arrow"])
def test_replaced_images_are_black_and_flagged_and_change_no_step_count(shard, format, caplog):
    source = shard([JPEG, *(content for content, _ in BROKEN.values()), PNG])
    steps = {"jpg": [DecodeImage(on_error="replace"), Resize((8, 8)), Normalize(0.5, 0.5)]}
    flags = {}
    for rank in range(2):
        loader = shardfeed.Loader(source, batch_size=2, rank=rank, world_size=2, format=format, transforms=steps)
        batches = [batch.to_pydict() if format == "arrow" else batch for batch in loader]
        assert len(batches) == 3
        for batch in batches:
            assert [bool(np.max(image) == -1) for image in batch["jpg"]] == list(batch["jpg_broken"])
            flags |= dict(zip(batch["cls"], batch["jpg_broken"], strict=True))
    assert sorted(number for number, broken in flags.items() if not broken) == [0, 11]
    assert "`key1` of `shard-0.tar`" in caplog.text


def test_the_pixel_limit_can_be_set_and_holds_for_what_a_step_would_make(render):
    with pytest.raises(shardfeed.UnreadableError, match="is 300 high and 200 wide, past the limit of 59999"):
        render([JPEG], DecodeImage(max_pixels=59_999))
    thin = encode(picture(1, 5000), "PNG")
    with pytest.raises(shardfeed.UnreadableError, match="would become"):
        render([thin], DecodeImage(), Resize(256))
    assert render([thin], DecodeImage(), Resize(256), CenterCrop(224))[0].shape == (3, 224, 224)


def test_a_crop_larger_than_the_image_needs_padding(render):
    with pytest.raises(shardfeed.UnreadableError, match=r"`key0`.*smaller than the RandomCrop"):
        render([JPEG], DecodeImage(), RandomCrop(250))
    assert render([JPEG], DecodeImage(), RandomCrop(250, pad_if_needed=True))[0].shape == (3, 250, 250)


def test_no_damage_stops_a_loader_that_replaces(render, capfd):
    rng, small, contents = random.Random(0), picture(40, 30), []
    sound = [encode(small), encode(small, progressive=True), encode(small.convert("CMYK"))]
    sound += [encode(small, "PNG"), encode(small, "WEBP"), encode(small, "WEBP", lossless=True)]
    for _ in range(6000):
        content = bytearray(rng.choice(sound))
        for _ in range(rng.randint(1, 4)):
            content[int(len(content) * rng.random() ** 2)] = rng.randrange(256)
        contents.append(bytes(content))
    steps = [DecodeImage(on_error="replace", max_pixels=1_000_000), RandomResizedCrop(8)]
    assert len(render(contents, *steps, batch_size=100)) == 6000
    assert "panicked" not in capfd.readouterr().err
