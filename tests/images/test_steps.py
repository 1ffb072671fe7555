"""Image steps, beside torchvision on PIL images."""

import io
import itertools
import os

import numpy as np
import pytest
import torch
from PIL import Image
from support import WITH_SUPPORT, data
from support.pictures import encode, picture
from torchvision.transforms import InterpolationMode, v2

import shardfeed
from shardfeed import DecodeImage, Normalize, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize

PHOTO = picture(331, 217)
KINDS = {
    "jpeg 4:2:0": encode(PHOTO, quality=90),
    "jpeg 4:2:2": encode(PHOTO, quality=90, subsampling=1),
    "jpeg 4:4:4": encode(PHOTO, quality=90, subsampling=0),
    "jpeg tall": encode(picture(120, 415, 1)),
    "jpeg with restarts": encode(PHOTO, restart_marker_blocks=5),
    "jpeg with a trailer": encode(PHOTO) + b"\0trailing",
    "jpeg with stray bytes": encode(PHOTO)[:20] + bytes(4) + encode(PHOTO)[20:],
    "progressive": encode(PHOTO, progressive=True),
    "grey": encode(PHOTO.convert("L")),
    "grey progressive": encode(PHOTO.convert("L"), progressive=True),
    "rgb jpeg": encode(PHOTO, keep_rgb=True),
    "cmyk": encode(Image.merge("CMYK", [*PHOTO.split(), picture(331, 217, 2).convert("L")])),
    "png": encode(PHOTO, "PNG"),
    "palette": encode(PHOTO.quantize(60), "PNG", transparency=3),
    "alpha": encode(Image.merge("RGBA", [*PHOTO.split(), PHOTO.convert("L")]), "PNG"),
    "grey alpha": encode(PHOTO.convert("LA"), "PNG"),
    "one bit": encode(PHOTO.convert("1"), "PNG"),
    "webp": encode(PHOTO, "WEBP"),
    "lossless webp": encode(Image.merge("RGBA", [*PHOTO.split(), PHOTO.convert("L")]), "WEBP", lossless=True),
    "one pixel": encode(picture(1, 1)),
}
CHAINS = [
    [],
    [("Resize", 96)],
    [("Resize", (224, 500))],
    [("Resize", 150, InterpolationMode.BICUBIC, 160)],
    [("Resize", None, InterpolationMode.BILINEAR, 100)],
    [("Resize", (70, 90), InterpolationMode.NEAREST)],
    [("RandomHorizontalFlip", 1), ("Resize", (70, 60), InterpolationMode.NEAREST), ("CenterCrop", (50, 41))],
    [("Resize", 64, InterpolationMode.LANCZOS)],
    [("Resize", 128), ("CenterCrop", 111)],
    [("CenterCrop", (100, 50))],
    [("CenterCrop", (250, 200))],
    [("CenterCrop", 100), ("Resize", 37), ("Resize", (50, 20))],
    [("RandomHorizontalFlip", 1), ("CenterCrop", (80, 340)), ("Resize", 40)],
]


def as_array(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(int)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("chain", CHAINS, ids=str)
def test_deterministic_steps_match_torchvision(render, chain, mode):
    ours = render(KINDS.values(), DecodeImage(mode), *(getattr(shardfeed, name)(*args) for name, *args in chain))
    theirs = v2.Compose([v2.Identity(), *(getattr(v2, name)(*args) for name, *args in chain)])
    for (kind, content), image in zip(KINDS.items(), ours, strict=True):
        expected = as_array(theirs(Image.open(io.BytesIO(content)).convert(mode)))
        assert (image.shape, image.dtype) == (expected.shape, np.uint8), kind
        assert np.abs(image - expected).mean() < 2, kind


def test_baseline_jpegs_of_any_size_and_coding_match_libjpeg(render):
    rng, contents = np.random.default_rng(0), []
    for _ in range(400):
        # Below five pixels across, libjpeg stops smoothing the colour.
        noise = Image.fromarray(rng.integers(256, size=(rng.integers(1, 50), rng.integers(5, 50), 3), dtype=np.uint8))
        choices = {"quality": [1, 30, 75, 100], "subsampling": [0, 1, 2], "optimize": [0, 1]}
        choices["restart_marker_blocks"] = [0, 1, 3]
        options = {name: int(rng.choice(values)) for name, values in choices.items()}
        contents.append(encode(noise if rng.random() < 0.5 else picture(*noise.size), **options))
    for content, image in zip(contents, render(contents, DecodeImage()), strict=True):
        assert np.abs(image - as_array(Image.open(io.BytesIO(content)))).max() <= 5


def test_sixteen_bits_keep_their_high_byte(render):
    wide = np.random.default_rng(0).integers(65536, size=(9, 11), dtype=np.uint16)
    (image,) = render([encode(Image.fromarray(wide), "PNG")], DecodeImage())
    assert np.array_equal(image, [wide >> 8] * 3)


def test_normalize_is_for_each_channel(render):
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    (image,) = render([KINDS["png"]], DecodeImage(), Normalize(mean, std))
    assert np.array_equal(image, v2.functional.normalize(torch.tensor(as_array(PHOTO)) / 255, mean, std))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_random_crops_are_torchvisions_padded_image_at_every_offset(render, mode):
    small, padding = picture(6, 5), (1, 2, 3, 0)
    padded = as_array(v2.Pad(padding, fill=(9, 8, 7), padding_mode=mode)(small))
    expected = {padded[:, top : top + 4, left : left + 8].tobytes() for top in range(4) for left in range(3)}
    step = RandomCrop((4, 8), padding, fill=(9, 8, 7), padding_mode=mode)
    assert {
        image.astype(int).tobytes() for image in render([encode(small, "PNG")] * 200, DecodeImage(), step)
    } == expected


@pytest.mark.parametrize("kind", ["jpeg 4:2:0", "jpeg 4:2:2", "jpeg with restarts", "progressive", "grey"])
def test_a_random_crop_of_a_jpeg_is_exactly_a_part_of_the_whole(render, kind):
    (whole,) = render([KINDS[kind]], DecodeImage())
    parts = np.lib.stride_tricks.sliding_window_view(whole, (3, 13, 21))[0]
    for crop in render([KINDS[kind]] * 200, DecodeImage(), RandomCrop((13, 21))):
        assert (parts[parts[..., 0, 0, 0] == crop[0, 0, 0]] == crop).all(axis=(1, 2, 3)).any()


def test_random_resized_crops_are_spread_as_torchvisions_are(render):
    # Red is the column and green the row, so a result's corners tell its crop.
    columns, rows = np.meshgrid(np.arange(250), np.arange(200))
    chart = Image.fromarray(np.dstack([columns, rows, rows]).astype(np.uint8))

    def describe(images):
        corners = np.array(
            [[image[0, 0, 0], image[0, 0, -1], image[1, 0, 0], image[1, -1, 0]] for image in images], float
        )
        measures = np.c_[corners, corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 2]]
        return np.r_[measures.mean(0), measures.std(0)]

    torch.manual_seed(0)
    theirs = v2.Compose([v2.RandomResizedCrop(16), v2.RandomHorizontalFlip(0.25)])
    ours = render([encode(chart, "PNG")] * 3000, DecodeImage(), RandomResizedCrop(16), RandomHorizontalFlip(0.25))
    assert np.abs(describe(ours) - describe([as_array(theirs(chart)) for _ in range(3000)])).max() < 8


def test_random_steps_give_the_same_pixels_after_a_resume_at_another_world_size(shard):
    source = shard([encode(picture(90, 70, seed)) for seed in range(24)])
    steps = {"jpg": [DecodeImage(), RandomResizedCrop(32), RandomHorizontalFlip()]}

    def make(batch_size, **options):
        options |= {"shuffle": True, "format": "numpy", "index": True, "transforms": steps}
        return shardfeed.Loader(source, batch_size=batch_size, **options)

    def pixels(batches):
        return {n: image.tobytes() for batch in batches for n, image in zip(batch["index"], batch["jpg"], strict=True)}

    whole = make(6, num_threads=1)
    first, second = pixels(whole), pixels(whole)
    assert all(first[number] != second[number] for number in range(24))
    assert not set(pixels(make(6, seed=1)).values()) & set(first.values())
    whole.set_epoch(1)
    resumed = pixels(itertools.islice(whole, 1))
    for rank in range(3):
        loader = make(2, rank=rank, world_size=3, num_threads=3)
        loader.load_state_dict(whole.state_dict())
        resumed |= pixels(loader)
    assert resumed == second


@pytest.mark.parametrize("options", [{}, {"format": "arrow"}, {"resident": True}], ids=str)
def test_steps_work_on_raw_images(tmp_path, options):
    files, pixels, _ = data.idx_pair(5)
    steps = {"image": [Resize(40), shardfeed.CenterCrop(32), Normalize(0.5, 0.5)]}
    loader = shardfeed.Loader(data.write_all(tmp_path, files), batch_size=5, transforms=steps, **options)
    (images,) = (batch["image"] for batch in loader)
    images = images.to_numpy_ndarray() if options.get("format") else images.numpy()
    expected = np.array([as_array(v2.CenterCrop(32)(v2.Resize(40)(Image.fromarray(image)))) for image in pixels])
    assert images.shape == (5, 1, 32, 32)
    assert np.abs((images * 0.5 + 0.5) * 255 - expected).max() < 1.01


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda: [Resize(8)], "begin with DecodeImage"),
        (lambda: [Resize(8), DecodeImage()], "DecodeImage must be the first step"),
        (lambda: [DecodeImage(), Normalize(), Resize(8)], "Normalize must be the last step"),
        (lambda: [DecodeImage(), Normalize([0, 0])], "2 channels"),
        (lambda: [DecodeImage("CMYK")], "mode must be one of"),
        (lambda: [DecodeImage(max_pixels=10**6), Resize((1000, 1001))], "past the limit of 1000000 pixels"),
        (lambda: [DecodeImage(), Resize(0)], "at least 1"),
        (lambda: [DecodeImage(), Resize(8, max_size=8)], "max_size"),
        (lambda: [DecodeImage(), Resize(8, "cubic")], "interpolation"),
        (lambda: [DecodeImage(), RandomResizedCrop(8, scale=(1, 0.5))], "scale"),
        (lambda: [DecodeImage(), RandomHorizontalFlip(2)], "from 0 to 1"),
        (lambda: [DecodeImage()], "`key1` of `shard-0.tar` is 415 high and 120 wide, and others"),
    ],
)
def test_steps_that_cannot_work_say_why(render, steps, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        render([KINDS["png"], KINDS["jpeg tall"]], *steps(), batch_size=2)


THREADS = """
import sys, shardfeed, support
loader = shardfeed.Loader(sys.argv[1], batch_size=1, format="numpy", transforms={"jpg": shardfeed.DecodeImage()})
list(loader)
support.wait_until_other_threads_sleep()
print(list(support.of_threads("comm").values()).count("sf-gather\\n"))
"""


def threads(cli, source, **variables):
    return int(cli.python(THREADS, source, env=variables | WITH_SUPPORT).stdout)


def test_eight_ranks_share_a_nodes_cores(cli, shard):
    source = shard([KINDS["png"]] * 40)
    alone, one_of_eight = (threads(cli, source, LOCAL_WORLD_SIZE=n) for n in (1, 8))
    cores = len(os.sched_getaffinity(0))
    assert min(cores, 2) <= alone <= cores
    assert 1 <= one_of_eight <= max(cores // 8, 1)


def test_a_slurm_task_that_is_bound_to_its_own_cpus_uses_them_all(cli, shard):
    source, cores = shard([KINDS["png"]] * 4), len(os.sched_getaffinity(0))

    def in_a_step(cpus_on_node):
        return threads(cli, source, SLURM_STEP_TASKS_PER_NODE="8(x2)", SLURM_CPUS_ON_NODE=cpus_on_node)

    assert in_a_step(8 * cores) == threads(cli, source)
    assert in_a_step(cores) <= max(cores // 8, 1)
