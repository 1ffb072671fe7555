"""Several views of one image, masks that follow their image, and EXIF orientation."""

import io
import itertools
import warnings

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import data
from support.pictures import encode, picture, tar

import shardfeed
from shardfeed import DecodeImage, From, Like, RandomCrop, RandomHorizontalFlip, RandomResizedCrop

VIEW = [RandomResizedCrop(24), RandomHorizontalFlip(), shardfeed.ColorJitter(0.4, 0.4), shardfeed.GaussianBlur(5)]
# Sixteen classes in blocks. In the image, red is ten times the class.
CLASSES = np.kron(np.arange(1, 17).reshape(4, 4), np.ones((20, 30))).astype(np.uint8)
CHART = Image.fromarray(np.dstack([CLASSES * 10] * 3))


def with_palette(classes):
    image = Image.fromarray(classes).convert("P")
    image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    return image


def read(source, transforms, **options):
    options = {"batch_size": 8, "format": "numpy", **options}
    batches = list(shardfeed.Loader(source, transforms=transforms, **options))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@pytest.fixture
def pairs(tmp_path):
    def write(mask, count=40, image=CHART):
        members = {
            f"{at}.{kind}": each for at in range(count) for kind, each in [("jpg", encode(image, "PNG")), ("png", mask)]
        }
        return data.write(tmp_path / "pairs.tar", tar(members))

    return write


def test_views_draw_apart_and_do_not_depend_on_each_other(shard):
    source = shard([encode(picture(90, 70))] * 16)
    two = read(source, {"a": From("jpg", [DecodeImage(), *VIEW]), "b": From("jpg", VIEW)}, columns=["cls"])
    assert list(two) == ["cls", "a", "b"]
    assert len({image.tobytes() for image in [*two["a"], *two["b"]]}) == 32
    alone = read(source, {"b": From("jpg", VIEW)}, columns=["b"])
    assert np.array_equal(alone["b"], two["b"])


def test_a_view_has_the_pixels_that_its_steps_give_the_column_itself(shard):
    source, steps = (
        shard([encode(picture(90, 70, at)) for at in range(4)]),
        [shardfeed.Resize(30), shardfeed.CenterCrop(24)],
    )
    batch = read(
        source, {"jpg": [DecodeImage("GRAY"), *steps], "small": From("jpg", steps), "other": From("jpg", VIEW)}
    )
    assert np.array_equal(batch["small"], batch["jpg"])
    assert batch["other"].shape == (4, 1, 24, 24)


def test_views_are_the_same_after_a_resume_at_another_world_size(shard):
    source = shard([encode(picture(90, 70, at)) for at in range(24)])
    last = [shardfeed.RandAugment(), shardfeed.Normalize(), shardfeed.RandomErasing(value="random")]
    options = {
        "shuffle": True,
        "index": True,
        "format": "numpy",
        "transforms": {name: From("jpg", VIEW + last) for name in "ab"},
    }

    def pixels(batches):
        return {
            n: (a.tobytes(), b.tobytes())
            for it in batches
            for n, a, b in zip(it["index"], it["a"], it["b"], strict=True)
        }

    stopped = shardfeed.Loader(source, batch_size=6, **options)
    resumed = pixels(itertools.islice(stopped, 1))
    for rank in range(3):
        loader = shardfeed.Loader(source, batch_size=2, rank=rank, world_size=3, num_threads=3, **options)
        loader.load_state_dict(stopped.state_dict())
        resumed |= pixels(loader)
    assert resumed == pixels(shardfeed.Loader(source, batch_size=24, **options))


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (with_palette(CLASSES), {}, CLASSES),
        (with_palette(CLASSES % 4), {"bits": 2, "transparency": 0}, CLASSES % 4),
        (Image.fromarray(CLASSES), {}, CLASSES),
        (Image.fromarray(CLASSES > 8), {}, CLASSES > 8),
        (Image.fromarray(CLASSES.astype(np.uint16) * 4001), {}, CLASSES.astype(int) * 4001),
        (Image.fromarray(CLASSES).convert("RGB"), {}, CLASSES),
    ],
    ids=["palette", "two bits", "grey", "one bit", "sixteen bits", "grey saved as colour"],
)
def test_a_mask_keeps_its_class_numbers(render, image, options, expected):
    (mask,) = render([encode(image, "PNG", **options)], DecodeImage("LABEL"))
    assert mask.dtype == np.int64
    assert np.array_equal(mask, [expected])


@pytest.mark.parametrize(
    "content", [encode(Image.fromarray(CLASSES)), encode(picture(9, 9), "PNG")], ids=["jpeg", "colour"]
)
def test_a_mask_with_no_class_numbers_is_refused(render, content):
    with pytest.raises(shardfeed.UnreadableError, match=r"`key0` of `shard-0\.tar`"):
        render([content], DecodeImage("LABEL"))


@pytest.mark.parametrize(
    "image", [with_palette(CLASSES), Image.fromarray(CLASSES.astype(np.uint16))], ids=["palette", "sixteen bits"]
)
def test_a_mask_that_is_read_as_grey_brings_a_warning(render, image):
    with pytest.warns(UserWarning, match='`key0`.*mode="LABEL"'):
        render([encode(image, "PNG")], DecodeImage("GRAY"))


@pytest.mark.parametrize(
    "steps",
    [
        [RandomResizedCrop(48), RandomHorizontalFlip(), shardfeed.RandomVerticalFlip()],
        [shardfeed.RandomGrayscale(0.5), shardfeed.Resize(60), shardfeed.GaussianBlur(1), RandomCrop(48, padding=20)],
        [shardfeed.RandomApply([RandomCrop(50)]), shardfeed.RandomSolarize(255), shardfeed.Resize((48, 64), "bicubic")],
    ],
    ids=["crop", "pad", "apply"],
)
@pytest.mark.parametrize("options", [{}, {"image_size": {"jpg": 70}}], ids=str)
def test_a_mask_follows_its_image_whatever_else_that_has(pairs, steps, options):
    source = pairs(encode(with_palette(CLASSES), "PNG"))
    batch = read(
        source, {"jpg": [DecodeImage(), *steps, shardfeed.Normalize()], "png": Like("jpg", fill=255)}, **options
    )
    assert set(np.unique(batch["png"])) - {255} == set(range(1, 17))
    shown, mask = np.round(batch["jpg"][:, :1] * 25.5), np.where(batch["png"] == 255, 0, batch["png"])
    # The image blends at the blocks' edges.
    assert (shown == mask).mean((1, 2, 3)).min() > 0.8
    assert len({each.tobytes() for each in mask}) > 10


def test_a_mask_follows_a_view_and_its_warps(pairs):
    stripes = np.kron([[0, 1, 0], [1, 0, 0]], np.ones((20, 20))).astype(np.uint8)
    source = pairs(encode(Image.fromarray(stripes), "PNG"), 200, Image.fromarray(stripes * 255))
    steps = [DecodeImage("GRAY"), RandomHorizontalFlip(), shardfeed.RandAugment(1, 15, fill=77)]
    batch = read(source, {"view": From("jpg", steps), "mask": From("png", Like("view", 9))}, columns=["view"])
    assert (batch["mask"] == 9).any()
    assert np.array_equal(batch["mask"] == 9, batch["view"] == 77)
    moved = (batch["mask"] == 9).any((1, 2, 3))
    assert np.array_equal((batch["mask"] == 1)[moved], (batch["view"] == 255)[moved])


def test_a_mask_of_another_size_is_refused(pairs):
    with pytest.raises(shardfeed.UnreadableError, match="Like needs it to be 80 high and 120 wide"):
        read(
            pairs(encode(Image.fromarray(CLASSES.T.copy()), "PNG")),
            {"jpg": [DecodeImage(), RandomCrop(9)], "png": Like("jpg")},
        )


def test_columns_whose_random_steps_differ_bring_a_warning(pairs):
    source, crop = pairs(encode(Image.fromarray(CLASSES), "PNG")), RandomCrop(40)
    with pytest.warns(UserWarning, match=r"do not line up; for a mask use Like\('jpg'\)"):
        read(source, {"png": [DecodeImage("LABEL"), crop], "jpg": [DecodeImage(), RandomHorizontalFlip(), crop]})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batch = read(
            source, {"jpg": [DecodeImage(), shardfeed.RandomGrayscale(), crop], "png": [DecodeImage("LABEL"), crop]}
        )
    assert np.array_equal(np.round(batch["jpg"][:, :1] / 10), batch["png"])


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ({"png": Like("jpg")}, "no image column with steps of its own"),
        ({"a": From("nothing", VIEW)}, "no column `nothing`"),
        ({"png": From("jpg", VIEW)}, "two columns named `png`"),
        ({"jpg": DecodeImage(), "png": [RandomCrop(4), Like("jpg")]}, "Like must be the first step"),
        ({"jpg": DecodeImage(), "png": [Like("jpg"), shardfeed.Normalize()]}, "class numbers"),
    ],
)
def test_views_and_masks_that_cannot_work_say_why(pairs, transforms, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        read(pairs(encode(Image.fromarray(CLASSES), "PNG"), 1), transforms)


def turned(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(picture(64, 40), format, exif=exif, quality=95)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("options", [{}, {"image_size": {"jpg": 64}}], ids=str)
def test_exif_orientation_is_applied_as_pil_does(render, format, options):
    contents = [turned(orientation, format) for orientation in range(10)]
    steps = [DecodeImage(apply_exif_orientation=True), shardfeed.CenterCrop((30, 20)), RandomHorizontalFlip(1)]
    for content, image in zip(contents, render(contents, *steps, **options), strict=True):
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
        top, left = (upright.shape[0] - 30) // 2, (upright.shape[1] - 20) // 2
        expected = upright[top : top + 30, left : left + 20][:, ::-1]
        assert np.abs(image.transpose(1, 2, 0).astype(int) - expected).mean() < 2


def test_the_first_turned_photograph_brings_one_warning(render):
    with pytest.warns(UserWarning, match="`key1`.*apply_exif_orientation=True") as caught:
        images = render([turned(1), turned(6), turned(8)], DecodeImage(), batch_size=3)
    assert len(caught) == 1
    assert {image.shape for image in images} == {(3, 40, 64)}
